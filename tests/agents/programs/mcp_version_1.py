"""A client and, with --serve, its server, both on version 1 of the mcp package."""

import asyncio
import os
import sys

from mcp import ClientSession, StdioServerParameters, stdio_client
from side_effects import effect


def serve():
    from mcp.server.fastmcp import FastMCP

    server = FastMCP("orders", log_level="CRITICAL")

    @server.tool()
    def refund(order_id: str) -> str:
        effect(f"refund {order_id}")
        if order_id == "A-2":
            raise ValueError("it was refunded before")
        return "refunded"

    server.run()


async def main():
    env = {"SIDE_EFFECTS": os.environ["SIDE_EFFECTS"]}
    server = StdioServerParameters(command=sys.executable, args=[__file__, "--serve"], env=env)
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        print((await session.initialize()).serverInfo.name)
        for order_id in ("A-1", "A-2"):
            result = await session.call_tool("refund", {"order_id": order_id})
            print(result.isError, result.content[0].text)


serve() if "--serve" in sys.argv else asyncio.run(main())
