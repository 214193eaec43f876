"""DSPy, with its usual cache. The argument chooses the program."""

import asyncio
import os
import sys

import dspy
from side_effects import effect


def lookup_order(order_id: str) -> dict:
    """Look an order up."""
    effect(f"lookup_order {order_id}")
    return {"order_id": order_id, "total": 42.5}


def charge(order_id: str) -> str:
    """Charge an order's card."""
    effect(f"charge {order_id}")
    raise ValueError(f"the card of {order_id} has expired")


async def send_mail(order_id: str) -> str:
    """Write to the customer."""
    effect(f"send_mail {order_id}")
    return "sent"


async def streamed(program):
    listener = dspy.streaming.StreamListener("answer")
    async for item in dspy.streamify(program, stream_listeners=[listener])(question="A-17"):
        print(getattr(item, "chunk", None) or getattr(item, "answer", ""))


dspy.configure_cache(disk_cache_dir=os.path.abspath("cache"))
model = dspy.LM("openai/gpt-4o-mini", num_retries=0, cache=sys.argv[1] == "cached")
dspy.configure(lm=model, adapter=dspy.ChatAdapter(use_native_function_calling=True))

match sys.argv[1]:
    case "raising":
        result = dspy.ReAct("question -> answer", [lookup_order, charge])(question="Refund A-17")
        print(result.answer, "Traceback" in str(model.history[-1]["messages"]))
        print(result.history.messages[1]["tool_calls"].tool_call_results.tool_call_results[0].value)
    case "async":
        agent = dspy.ReAct("question -> answer", [lookup_order, send_mail])
        print(asyncio.run(agent.acall(question="PARALLEL Refund A-17")).answer)
    case "threads":
        agent = dspy.ReAct("question -> answer", [lookup_order])
        examples = [dspy.Example(question=f"A-{n}").with_inputs("question") for n in range(3)]
        print([each.answer for each in agent.batch(examples, disable_progress_bar=True)])
    case "streamed":
        asyncio.run(streamed(dspy.Predict("question -> answer")))
    case "cached":
        print(dspy.Predict("question -> answer")(question="A-17").answer)
