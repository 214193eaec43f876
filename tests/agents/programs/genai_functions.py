"""google-genai's automatic function calling, streamed or async. The argument chooses which."""

import asyncio
import sys

from google import genai
from google.genai import types
from side_effects import effect


def lookup_order(order_id: str, copies: int = 1) -> dict:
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


client = genai.Client()


def request(order_id, *tools):
    config = types.GenerateContentConfig(tools=list(tools))
    return {"model": "gemini-2.5-flash", "contents": f"PARALLEL {order_id}", "config": config}


async def at_once():
    requests = [request(order_id, lookup_order, send_mail) for order_id in ("A-1", "A-2")]
    replies = await asyncio.gather(*(client.aio.models.generate_content(**r) for r in requests))
    print([reply.text for reply in replies])
    await client.aio.aclose()


if sys.argv[1] == "async":
    asyncio.run(at_once())
else:
    for chunk in client.models.generate_content_stream(**request("A-17", lookup_order, charge)):
        print([part.text for part in chunk.parts or []])
