"""A support agent on the real openai client: streaming, parallel tools and one flow.

Record it once, with OPENAI_API_KEY set. From then on it replays with no key and no network:

    python examples/support_agent.py
    tracebus replay RUN -- python examples/support_agent.py
"""

import asyncio
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import openai

import tracebus
from agent_runtime import Runtime

MODEL = "gpt-4o-mini"
SYSTEM = "You are a purchasing assistant. Look up the facts, then answer in one short sentence."
BUNDLE = Path(__file__).with_name("quote.agent")

rt = Runtime()


@dataclass
class Stock:
    sku: str
    units: int


@tracebus.tool
async def check_stock(sku: str) -> Stock:
    await asyncio.sleep(0.02)
    return Stock(sku, units=0)


@tracebus.tool
async def count_open_orders(sku: str) -> int:
    await asyncio.sleep(0.01)
    return 40


@rt.tool("pricing.get_quote")
def get_quote(sku: str, quantity: int) -> dict:
    return {"unit_price": 9.99, "currency": "USD"}


TOOLS = {tool.__name__: tool for tool in (check_stock, count_open_orders)}
PARAMETERS = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
OFFERS = [{"type": "function", "function": {"name": n, "parameters": PARAMETERS}} for n in TOOLS]


async def gather_facts(client: openai.AsyncOpenAI, messages: list) -> dict:
    reply = await client.chat.completions.create(model=MODEL, messages=messages, tools=OFFERS)
    calls = [call.function for call in reply.choices[0].message.tool_calls or []]
    results = await asyncio.gather(*(TOOLS[c.name](**json.loads(c.arguments)) for c in calls))
    return {call.name: result for call, result in zip(calls, results, strict=True)}


async def answer(client: openai.AsyncOpenAI, question: str) -> str:
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    facts = await gather_facts(client, messages)
    stock, ordered = facts.get("check_stock"), facts.get("count_open_orders", 0)
    if stock and stock.units >= ordered:
        return f"{stock.sku} is in stock."
    if stock:
        facts["quote"] = await rt.arun(BUNDLE, {"sku": stock.sku, "quantity": ordered})

    messages.append({"role": "user", "content": f"Facts: {json.dumps(facts, default=asdict)}"})
    stream = await client.chat.completions.create(
        model=MODEL, messages=messages, stream=True, stream_options={"include_usage": True}
    )
    return "".join(
        [chunk.choices[0].delta.content or "" async for chunk in stream if chunk.choices]
    )


async def main() -> None:
    async with tracebus.instrument(openai.AsyncOpenAI()) as client, tracebus.session("v1", MODEL):
        print(await answer(client, "Can we fill the open orders for A-1?"))


if __name__ == "__main__":
    asyncio.run(main())
