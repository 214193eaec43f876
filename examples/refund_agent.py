"""A LangChain agent with a bug, and with no line of tracebus. It needs no API key.

    tracebus record -- python examples/refund_agent.py
    tracebus replay
    tracebus keep --name refund_twice

One customer has written twice, so the agent refunds an order twice, and the bank refuses.
"""

from langchain.agents import create_agent
from langchain.messages import AIMessage, ToolMessage
from langchain.tools import tool
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult

TICKETS = ["A-17", "B-42", "a-17"]

refunded = set()


@tool
def refund(order_id: str) -> str:
    """Pay an order back."""
    if order_id in refunded:
        raise RuntimeError(f"{order_id} was refunded twice")
    refunded.add(order_id)
    print(f"  bank: paid {order_id} back")
    return f"{order_id} is refunded."


class StandInModel(BaseChatModel):
    """With a key and langchain-openai, use "openai:gpt-4o-mini" in its place."""

    @property
    def _llm_type(self):
        return "stand-in"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, **options):
        last = messages[-1]
        if isinstance(last, ToolMessage):
            reply = AIMessage(last.text)
        else:
            arguments = {"order_id": last.text.split()[-1].upper()}
            reply = AIMessage("", tool_calls=[{"id": "1", "name": "refund", "args": arguments}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


agent = create_agent(StandInModel(), tools=[refund], name="support")

for order_id in dict.fromkeys(TICKETS):  # The fix: dict.fromkeys(map(str.upper, TICKETS))
    state = agent.invoke({"messages": [f"Please refund order {order_id}"]})
    print(state["messages"][-1].text)
