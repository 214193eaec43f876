"""A purchasing agent, recorded from end to end. It needs no API key and no network.

Run it, then look at the recording with `tracebus show`.
"""

import asyncio
from pathlib import Path

import tracebus
from agent_runtime import Runtime

BUNDLE = Path(__file__).with_name("quote.agent")

rt = Runtime()
supplier_outages = [ConnectionError("the supplier's API timed out")]


@tracebus.llm_wrapper
async def ask_model(messages: list[dict], model: str = "scripted-1") -> dict:
    """Stands in for a model client, and answers in the shape of an OpenAI reply."""
    await asyncio.sleep(0.12)
    answer = "Check stock and supplier." if len(messages) == 1 else "Order 40 of A-1."
    return {
        "model": model,
        "choices": [{"message": {"role": "assistant", "content": answer}}],
        "usage": {"prompt_tokens": 24 * len(messages), "completion_tokens": len(answer) // 4},
    }


@tracebus.tool
async def check_stock(sku: str) -> dict:
    await asyncio.sleep(0.08)
    return {"sku": sku, "in_stock": 10}


@tracebus.tool(retry_policy=2)
async def find_supplier(sku: str, api_key: str) -> dict:
    await asyncio.sleep(0.03)
    if supplier_outages:
        raise supplier_outages.pop()
    return {"supplier": "north-depot", "lead_days": 3}


@rt.tool("pricing.get_quote", version="v1")
def get_quote(sku: str, quantity: int) -> dict:
    with tracebus.step("observe", {"sku": sku}, name="read price list") as step:
        unit_price = 8.99 if quantity >= 100 else 9.99
        step.set_output("unit_price", unit_price)
    return {"unit_price": unit_price, "currency": "USD"}


def print_live(event: tracebus.Event) -> None:
    """A custom sink is any callable that takes one event."""
    if isinstance(event, tracebus.StepFinished):
        print(f"live: {event.status:<8} {event.phase:<8} {event.name}")


async def restock(sku: str, wanted: int) -> str:
    messages = [{"role": "user", "content": f"We need {wanted} of {sku}. What should we order?"}]
    tracebus.update_memory(messages)
    messages.append((await ask_model(messages))["choices"][0]["message"])

    async with tracebus.step("act", name="gather facts"):
        stock, supplier = await asyncio.gather(
            check_stock(sku), find_supplier(sku, api_key="never-reaches-the-trace")
        )
    quote = await rt.arun(BUNDLE, inputs={"sku": sku, "quantity": wanted - stock["in_stock"]})

    messages.append({"role": "user", "content": f"Facts: {stock | supplier | quote}"})
    tracebus.update_memory(messages)
    return (await ask_model(messages))["choices"][0]["message"]["content"]


async def main() -> None:
    async with tracebus.session(agent_version="v1", llm="scripted-1", sinks=[print_live]) as run:
        answer = await restock("A-1", wanted=50)
    print(f"\n{answer}\nRecorded as {run.id}\n")


if __name__ == "__main__":
    asyncio.run(main())
