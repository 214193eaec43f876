"""langchain.agents.create_agent with ChatOpenAI and two tools."""

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from side_effects import effect


@tool
def lookup_order(order_id: str) -> dict:
    """Look an order up."""
    effect(f"lookup_order {order_id}")
    return {"order_id": order_id, "total": 42.5}


@tool
def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    effect(f"refund {order_id}")
    return f"refunded {amount}"


model = ChatOpenAI(model="gpt-4o-mini", max_retries=0)
agent = create_agent(
    model, tools=[lookup_order, refund], system_prompt="You are a polite support agent."
)


def main(question: str = "Refund order A-17") -> str:
    result = agent.invoke({"messages": [{"role": "user", "content": question}]})
    return result["messages"][-1].content


if __name__ == "__main__":
    print(main())
