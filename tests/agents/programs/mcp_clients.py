"""MCP clients on each transport, alone and under frameworks. The argument chooses one."""

import asyncio
import os
import sys

import trio
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client

SERVER = StdioServerParameters(
    command=sys.executable,
    args=["orders_server.py", "--more"],
    env={"SIDE_EFFECTS": os.environ["SIDE_EFFECTS"]},
)


async def use(server):
    async def call(name):
        results[name] = await client.call_tool(name, {"order_id": "A-17"}, progress_callback=note)

    async def note(progress, total, message):
        pass

    results = {}
    async with Client(server) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        if "trio" in sys.argv:
            async with trio.open_nursery() as nursery:
                for name in ("lookup_order", "charge"):
                    nursery.start_soon(call, name)
        else:
            await asyncio.gather(call("lookup_order"), call("charge"))
        print(names, sorted((name, r.is_error, r.content[0].text) for name, r in results.items()))
        print((await client.read_resource("orders://policy")).contents[0].text)
        try:
            await client.read_resource("orders://nothing")
        except MCPError as error:
            print(error.code, error)


async def under_the_agents_sdk():
    from agents import Agent, Runner
    from agents.mcp import MCPServerStdio

    async with MCPServerStdio(SERVER.model_dump(), client_session_timeout_seconds=60) as server:
        agent = Agent(name="support", model="gpt-4o-mini", mcp_servers=[server])
        print((await Runner.run(agent, "PARALLEL Refund order A-17")).final_output)


match sys.argv[1]:
    case "trio":
        trio.run(use, stdio_client(SERVER))
    case "http":
        asyncio.run(use(sys.argv[2]))
    case "sse":
        asyncio.run(use(sse_client(sys.argv[2])))
    case "agents":
        asyncio.run(under_the_agents_sdk())
