"""pydantic-ai, in the ways that its manual shows. The argument chooses one."""

import asyncio
import sys
from dataclasses import dataclass, field

from pydantic_ai import Agent, ModelRetry, RunContext
from side_effects import effect

MODEL = "openai:gpt-4o-mini"


@dataclass
class Customer:
    password: str = "open sesame"
    seen: list[str] = field(default_factory=list)


def lookup_order(ctx: RunContext[Customer], order_id: str) -> dict:
    """Look an order up."""
    effect(f"lookup_order {order_id}")
    ctx.deps.seen.append(order_id)
    return {"order_id": order_id, "total": 42.5}


async def refund(ctx: RunContext[Customer], order_id: str) -> str:
    """Refund an order."""
    effect(f"refund {order_id}")
    if not ctx.retry:
        raise ModelRetry("The bank is busy: call refund again.")
    return "refunded"


def charge(order_id: str) -> str:
    """Charge an order's card."""
    effect(f"charge {order_id}")
    raise ValueError(f"the card of {order_id} has expired")


async def ask_finder(ctx: RunContext[Customer], order_id: str) -> str:
    """Ask a colleague."""
    finder = Agent(MODEL, name="finder", tools=[lookup_order])
    return (await finder.run(order_id, deps=ctx.deps, usage=ctx.usage)).output


async def streamed(agent, customer):
    async with agent.run_stream("PARALLEL Refund order A-17", deps=customer) as result:
        print(await result.get_output(), customer.seen)


customer = Customer()
match sys.argv[1]:
    case "streamed":
        asyncio.run(streamed(Agent(MODEL, name="support", tools=[lookup_order, refund]), customer))
    case "delegation":
        result = Agent(MODEL, name="support", tools=[ask_finder]).run_sync("A-17", deps=customer)
        print(result.output, result.usage.requests, result.usage.tool_calls, customer.seen)
    case "crash":
        Agent(MODEL, name="support", tools=[charge]).run_sync("Charge order A-17")
