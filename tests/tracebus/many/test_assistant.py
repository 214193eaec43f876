"""`tracebus mcp`, through the official client."""

import json
import os
import re
import sys

import anyio
from many_runs import order
from mcp import ClientSession, StdioServerParameters, stdio_client
from sample_agent import files_of

import tracebus


def test_an_assistant_finds_reads_compares_and_queries_runs():
    good, bad, outside = order(), order(fails=True), order(trace_dir="elsewhere")
    with tracebus.session() as large:
        text = tracebus.tool("read")(lambda: "word " * 10_000)()
    before = files_of("traces")
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "tracebus", "mcp"], env=dict(os.environ)
    )

    async def converse():
        with open("errors", "w") as errors:
            async with stdio_client(server, errors) as streams, ClientSession(*streams) as session:
                await session.initialize()
                await ask_everything(session)

    async def ask_everything(session):
        async def call(name, *, fails=False, **arguments):
            result = await session.call_tool(name, arguments)
            assert result.is_error == fails, result
            return result.content[0].text

        tools = (await session.list_tools()).tools
        assert len(tools) == 6 and all(tool.annotations.read_only_hint for tool in tools)
        assert json.loads(await call("find_runs", status="failure"))["run_id"] == bad.id
        assert "#4 tool reserve" in await call("show_run", run=bad.id[4:], failures_only=True)
        assert "failure began at #4" in await call("analyze_run", run=bad.id)
        assert "#4 tool reserve added" in await call("diff_runs", a=good.id, b=bad.id)
        assert await call("query", sql="SELECT count(*) AS n FROM runs") == '{"n": 3}'
        pages = [
            await call("read_step", run=large.id, step=1, field="output", page=n)
            for n in range(1, 6)
        ]
        assert max(map(len, pages)) < 12_100
        assert json.loads("".join(re.sub(r"\n\[Page.*", "", page) for page in pages)) == text
        assert "only read" in await call("query", sql="DELETE FROM run_rows", fails=True)
        assert "0 runs" in await call("show_run", run=str(outside.path), fails=True)

    anyio.run(converse)
    assert files_of("traces") == before
