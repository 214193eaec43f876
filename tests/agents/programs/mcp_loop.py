"""A plain loop on the anthropic client, with tools from a real MCP stdio server."""

import asyncio
import os
import sys
from pathlib import Path

from anthropic import AsyncAnthropic
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

SERVER = str(Path(__file__).with_name("orders_server.py"))


async def main(question: str = "Refund order A-17") -> str:
    client = AsyncAnthropic(max_retries=0)
    server = StdioServerParameters(
        command=sys.executable, args=[SERVER], env={"SIDE_EFFECTS": os.environ["SIDE_EFFECTS"]}
    )
    async with stdio_client(server) as (read, write), ClientSession(read, write) as session:
        await session.initialize()
        listed = await session.list_tools()
        tools = [
            {"name": t.name, "description": t.description, "input_schema": t.input_schema}
            for t in listed.tools
        ]
        messages = [{"role": "user", "content": question}]
        for _ in range(6):
            reply = await client.messages.create(
                model="claude-sonnet-4-5",
                max_tokens=500,
                system="You are a polite support agent.",
                messages=messages,
                tools=tools,
            )
            if reply.stop_reason != "tool_use":
                return reply.content[0].text
            results = []
            for block in reply.content:
                if block.type == "tool_use":
                    result = await session.call_tool(block.name, block.input)
                    results.append(
                        {
                            "type": "tool_result",
                            "tool_use_id": block.id,
                            "content": result.content[0].text,
                        }
                    )
            messages += [
                {"role": "assistant", "content": reply.content},
                {"role": "user", "content": results},
            ]
    raise RuntimeError("too many turns")


if __name__ == "__main__":
    print(asyncio.run(main()))
