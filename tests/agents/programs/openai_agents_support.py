"""The OpenAI Agents SDK, in the ways that its manual shows. The argument chooses one."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from agents import (
    Agent,
    FunctionTool,
    GuardrailFunctionOutput,
    RunContextWrapper,
    Runner,
    function_tool,
    input_guardrail,
)
from pydantic import BaseModel
from side_effects import effect


@dataclass
class Customer:
    password: str = "open sesame"
    seen: list[str] = field(default_factory=list)


class Order(BaseModel):
    order_id: str
    total: float


@function_tool
def lookup_order(context: RunContextWrapper[Customer], order_id: str) -> Order:
    effect(f"lookup_order {order_id}")
    if context.context:
        context.context.seen.append(order_id)
    return Order(order_id=order_id, total=42.5)


async def charge(order_id: str) -> str:
    effect(f"charge {order_id}")
    raise ValueError(f"the card of {order_id} has expired")


@function_tool(needs_approval=True)
async def refund(order_id: str) -> str:
    effect(f"refund {order_id}")
    return "refunded"


async def run_archive(context: RunContextWrapper, arguments: str) -> str:
    effect(f"archive {json.loads(arguments)['order_id']}")
    return "archived"


archive = FunctionTool(
    name="archive",
    description="Archive an order.",
    params_json_schema={"type": "object", "properties": {"order_id": {"type": "string"}}},
    on_invoke_tool=run_archive,
)


def support(*tools, name="support"):
    def instructions(context, agent):
        return f"Orders seen so far: {context.context and context.context.seen}"

    return Agent(name=name, instructions=instructions, model="gpt-4o-mini", tools=list(tools))


@input_guardrail
async def slow_guardrail(context, agent, input):
    await asyncio.sleep(1)
    if sys.argv[2] == "ValueError":
        raise ValueError("the checker is down")
    return GuardrailFunctionOutput(None, tripwire_triggered=True)


async def approved():
    billing = support(refund, name="billing")
    agent = support(billing.as_tool("ask_billing", "Makes refunds."))
    result = await Runner.run(agent, "Refund order A-17")
    state = result.to_state()
    for interruption in result.interruptions:
        print("approving", interruption.name)
        state.approve(interruption)
    result = await Runner.run(agent, state)
    print(result.final_output, result.context_wrapper.usage.requests)


async def streamed(agent, **options):
    async for _ in Runner.run_streamed(agent, "Charge order A-17", **options).stream_events():
        pass


match sys.argv[1]:
    case "parallel":
        customer, agent = Customer(), support(lookup_order, function_tool(charge), archive)
        result = Runner.run_sync(agent, "PARALLEL Refund order A-17", context=customer)
        print(result.final_output, customer.seen)
    case "threads":
        with ThreadPoolExecutor() as pool:
            runs = [Runner.run(support(lookup_order), f"Find A-{number}") for number in range(3)]
            print([result.final_output for result in pool.map(asyncio.run, runs)])
    case "crash":
        Runner.run_sync(support(function_tool(charge, failure_error_function=None)), "A-17")
    case "streamed crash":
        asyncio.run(streamed(support(function_tool(charge, failure_error_function=None))))
    case "streamed out of turns":
        asyncio.run(streamed(support(lookup_order), max_turns=1))
    case "streamed and handled":
        handlers = {"max_turns": lambda _: "Sorry."}
        asyncio.run(streamed(support(lookup_order), max_turns=1, error_handlers=handlers))
    case "streamed guardrail":
        agent = support(lookup_order)
        agent.input_guardrails = [slow_guardrail]
        asyncio.run(streamed(agent))
    case "approval":
        asyncio.run(approved())
