"""LlamaIndex's agents, in the ways that its manual shows. The argument chooses one."""

import asyncio
import sys

from llama_index.core.agent.workflow import AgentStream, AgentWorkflow, FunctionAgent
from llama_index.core.workflow import Context
from llama_index.llms.openai import OpenAI
from side_effects import effect

llm = OpenAI("gpt-4o-mini", max_retries=0)


async def lookup_order(ctx: Context, order_id: str) -> dict:
    """Look an order up."""
    effect(f"lookup_order {order_id}")
    await ctx.store.set("order", order_id)
    return {"order_id": order_id, "total": 42.5}


def charge(order_id: str) -> str:
    """Charge an order's card."""
    effect(f"charge {order_id}")
    raise ValueError(f"the card of {order_id} has expired")


def refund(order_id: str) -> str:
    """Refund an order."""
    effect(f"refund {order_id}")
    return "refunded"


async def converse(workflow, question):
    context = Context(workflow)
    handler = workflow.run(question, ctx=context)
    events = [event async for event in handler.stream_events()]
    print("".join(event.delta for event in events if isinstance(event, AgentStream)))
    print(await handler, await context.store.get("order", None))


def agent(name, *tools, **options):
    return FunctionAgent(name=name, description=name, tools=list(tools), llm=llm, **options)


match sys.argv[1]:
    case "parallel":
        asyncio.run(converse(agent("support", lookup_order, charge), "PARALLEL Charge A-17"))
    case "whole replies":
        asyncio.run(converse(agent("support", refund, streaming=False), "Refund A-17"))
    case "hand-off":
        # The scripted model fills each text argument with the order's id, so an agent bears it.
        team = [agent("triage", lookup_order), agent("A-17", refund, can_handoff_to=[])]
        asyncio.run(converse(AgentWorkflow(team, root_agent="triage"), "Refund A-17"))
