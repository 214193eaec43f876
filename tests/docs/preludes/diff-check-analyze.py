from pathlib import Path

import tracebus

Path("tests.yaml").write_text("tests: [{name: quick, assertions: [{type: no_failures}]}]")


def agent(request):
    for query in ("open tonight", "near the station"):
        tracebus.tool("search")(str)(query)
    tracebus.tool("book")(lambda guests: "booked")(guests=2)
