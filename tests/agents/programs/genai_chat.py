"""google-genai with automatic function calling."""

from google import genai
from google.genai import types
from side_effects import effect


def lookup_order(order_id: str) -> dict:
    """Look an order up."""
    effect(f"lookup_order {order_id}")
    return {"order_id": order_id, "total": 42.5}


def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    effect(f"refund {order_id}")
    return f"refunded {amount}"


client = genai.Client()


def main(question: str = "Refund order A-17") -> str:
    config = types.GenerateContentConfig(
        system_instruction="You are a polite support agent.", tools=[lookup_order, refund]
    )
    return client.chats.create(model="gemini-2.5-flash", config=config).send_message(question).text


if __name__ == "__main__":
    print(main())
