"""smolagents ToolCallingAgent with two tools."""

from side_effects import effect
from smolagents import OpenAIServerModel, ToolCallingAgent, tool


@tool
def lookup_order(order_id: str) -> dict:
    """Look an order up.

    Args:
        order_id: The order.
    """
    effect(f"lookup_order {order_id}")
    return {"order_id": order_id, "total": 42.5}


@tool
def refund(order_id: str, amount: float) -> str:
    """Refund an order.

    Args:
        order_id: The order.
        amount: How much.
    """
    effect(f"refund {order_id}")
    return f"refunded {amount}"


model = OpenAIServerModel(model_id="gpt-4o-mini", client_kwargs={"max_retries": 0})


def main(question: str = "Refund order A-17") -> str:
    return ToolCallingAgent(
        tools=[lookup_order, refund], model=model, max_steps=5, verbosity_level=-1
    ).run(question)


if __name__ == "__main__":
    print(main())
