from pathlib import Path

import acp

Path("tests.yaml").write_text("tests: [{name: quick, assertions: [{type: no_failures}]}]")


def agent(request):
    for query in ("open tonight", "near the station"):
        acp.tool("search")(str)(query)
    acp.tool("book")(lambda guests: "booked")(guests=2)
