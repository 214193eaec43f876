"""OpenAI Agents SDK: function tools, a hand-off and streaming."""

import asyncio

from agents import Agent, Runner, function_tool
from openai.types.responses import ResponseTextDeltaEvent
from side_effects import effect


@function_tool
def lookup_order(order_id: str) -> dict:
    """Look an order up."""
    effect(f"lookup_order {order_id}")
    return {"order_id": order_id, "total": 42.5}


@function_tool
async def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    effect(f"refund {order_id}")
    return f"refunded {amount}"


billing = Agent(
    name="billing", instructions="You make refunds.", model="gpt-4o-mini", tools=[refund]
)
triage = Agent(
    name="triage",
    instructions="You are a polite support agent.",
    model="gpt-4o-mini",
    tools=[lookup_order],
    handoffs=[billing],
)


async def main(question: str = "Refund order A-17") -> str:
    result = Runner.run_streamed(triage, question)
    text = ""
    async for event in result.stream_events():
        if event.type == "raw_response_event" and isinstance(event.data, ResponseTextDeltaEvent):
            text += event.data.delta
    return f"{result.last_agent.name}: {text}"


if __name__ == "__main__":
    print(asyncio.run(main()))
