"""pydantic-ai: tools, deps and structured output."""

import sqlite3
from dataclasses import dataclass

from pydantic import BaseModel
from pydantic_ai import Agent, RunContext
from side_effects import effect


@dataclass
class Deps:
    customer_id: int
    db: sqlite3.Connection
    service_key: str


class Outcome(BaseModel):
    order_id: str
    refunded: bool


agent = Agent(
    "openai:gpt-4o-mini",
    deps_type=Deps,
    output_type=Outcome,
    instructions="You are a polite support agent.",
)


@agent.tool
async def lookup_order(ctx: RunContext[Deps], order_id: str) -> dict:
    """Look an order up."""
    effect(f"lookup_order {order_id}")
    return {"order_id": order_id, "customer": ctx.deps.customer_id, "total": 42.5}


@agent.tool_plain
def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    effect(f"refund {order_id}")
    return f"refunded {amount}"


def main(question: str = "Refund order A-17") -> Outcome:
    return agent.run_sync(
        question, deps=Deps(7, sqlite3.connect(":memory:"), "dummy-service-value")
    ).output


if __name__ == "__main__":
    print(main())
