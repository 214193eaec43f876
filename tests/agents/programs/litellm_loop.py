"""A tool loop on litellm.completion."""

import json

import litellm
from side_effects import effect


def lookup_order(order_id: str) -> dict:
    """Look an order up."""
    effect(f"lookup_order {order_id}")
    return {"order_id": order_id, "total": 42.5}


def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    effect(f"refund {order_id}")
    return f"refunded {amount}"


def spec(name: str, **properties: str) -> dict:
    parameters = {"type": "object", "properties": {k: {"type": v} for k, v in properties.items()}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


FUNCTIONS = {"lookup_order": lookup_order, "refund": refund}
TOOLS = [
    spec("lookup_order", order_id="string"),
    spec("refund", order_id="string", amount="number"),
]


def main(question: str = "Refund order A-17") -> str:
    messages = [
        {"role": "system", "content": "You are a polite support agent."},
        {"role": "user", "content": question},
    ]
    for _ in range(6):
        message = (
            litellm.completion(
                model="openai/gpt-4o-mini", messages=messages, tools=TOOLS, max_retries=0
            )
            .choices[0]
            .message
        )
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
            )
    raise RuntimeError("too many turns")


if __name__ == "__main__":
    print(main())
