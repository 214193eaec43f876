"""An agent with async hooks. It serves stdio, or HTTP with --http [PORT].

It keeps no list of its tool calls: the server reports those that `@tracebus.tool` has recorded.
"""

import argparse
import asyncio

import ecp
import tracebus

STOCK = {"A-1": 12, "B-2": 0}


@tracebus.tool
async def check_stock(sku: str) -> int:
    await asyncio.sleep(0.01)
    return STOCK.get(sku, 0)


@ecp.agent(
    name="AsyncAgent", capabilities={"tool_calls": {}, "evaluation_context": {}, "multi_turn": {}}
)
class AsyncAgent:
    def __init__(self) -> None:
        self.questions = 0

    @ecp.on_step
    async def step(self, user_input: str) -> ecp.Result:
        self.questions += 1
        skus = [sku for sku in STOCK if sku in user_input]
        counts = await asyncio.gather(*map(check_stock, skus))
        found = [f"{sku}: {count} in stock" for sku, count in zip(skus, counts, strict=True)]
        return ecp.Result(
            public_output="; ".join(found) or "Which part do you mean?",
            evaluation_context=f"Question {self.questions} of this conversation.",
        )

    @ecp.on_reset
    async def reset(self) -> None:
        self.questions = 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--http", nargs="?", type=int, const=8765, metavar="PORT")
    port = parser.parse_args().http
    if port is None:
        ecp.serve(AsyncAgent())
    else:
        ecp.serve_http(AsyncAgent(), port=port, reset_on_initialize=True)
