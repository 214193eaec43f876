from pathlib import Path

from serving import serve

import acp
from agent_runtime import Runtime
from ecp.adaptors import ECPFlowAdapter

runtime = Runtime()


@acp.tool
def read_price_list(sku):
    return 4.5


@runtime.tool("pricing.get_quote")
def get_quote(sku, quantity):
    return {"unit_price": read_price_list(sku), "currency": "EUR"}


bundle = Path(__file__).parents[3] / "examples" / "quote.agent"
order = lambda text: {"sku": text, "quantity": 3}  # noqa: E731
serve(ECPFlowAdapter(runtime, bundle, input_mapper=order, output_key="currency"))
