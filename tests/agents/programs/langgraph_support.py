"""LangChain and LangGraph, in the ways that their manuals show. The argument chooses one."""

import asyncio
import sys

from langchain.agents import AgentState, create_agent
from langchain.messages import ToolMessage
from langchain.tools import ToolRuntime, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from side_effects import effect

model = ChatOpenAI(model="gpt-4o-mini", max_retries=0, stream_usage=True)


class State(AgentState):
    total: float


@tool
def lookup_order(order_id: str, runtime: ToolRuntime) -> Command:
    """Look an order up."""
    effect(f"lookup_order {order_id}")
    runtime.stream_writer(f"looking for {order_id}")
    if runtime.store:
        runtime.store.put(("orders",), order_id, {"seen": True})
    message = ToolMessage("found", tool_call_id=runtime.tool_call_id)
    return Command(update={"total": 42.5, "messages": [message]})


@tool
def charge(order_id: str) -> str:
    """Charge an order's card."""
    effect(f"charge {order_id}")
    raise ValueError(f"the card of {order_id} has expired")


@tool
async def send_mail(order_id: str) -> str:
    """Write to the customer."""
    effect(f"send_mail {order_id}")
    return "sent"


@tool
def refund(order_id: str) -> str:
    """Refund an order, once a person has agreed."""
    answer = interrupt(f"Refund {order_id}?")
    effect(f"refund {order_id}")
    return f"refunded: {answer}"


@tool
def archive(order_id: str) -> str:
    """Archive an order."""
    effect(f"archive {order_id}")
    return "archived"


async def streamed():
    store = InMemoryStore()
    agent = create_agent(model, [lookup_order, send_mail], state_schema=State, store=store)
    question = {"messages": ["PARALLEL Refund order A-17"]}
    async for mode, item in agent.astream(question, stream_mode=["custom", "messages", "values"]):
        if mode == "custom":
            print(item)
        elif mode == "values":
            state = item
    print(state["total"], state["messages"][-1].text, store.get(("orders",), "A-17").value)


def graph_of(*tools):
    def think(state):
        return {"messages": model.bind_tools(tools).invoke(state["messages"])}

    graph = StateGraph(MessagesState).add_node(think)
    graph.add_node("tools", ToolNode(tools, handle_tool_errors=True))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition)
    return graph.add_edge("tools", "think").compile(name="desk")


match sys.argv[1]:
    case "streamed":
        asyncio.run(streamed())
    case "graph":
        state = graph_of(archive, charge).invoke({"messages": ["PARALLEL Close A-17"]})
        print([message.text for message in state["messages"]])
    case "batch":
        questions = [{"messages": [f"Close A-{number}"]} for number in range(3)]
        print([state["messages"][-1].text for state in graph_of(archive).batch(questions)])
    case "crash":
        create_agent(model, [charge]).invoke({"messages": ["Charge A-17"]})
    case "approval":
        agent = create_agent(model, [refund], checkpointer=InMemorySaver())
        thread = {"configurable": {"thread_id": "1"}}
        print(agent.invoke({"messages": ["Refund A-17"]}, thread)["__interrupt__"][0].value)
        print(agent.invoke(Command(resume="yes"), thread)["messages"][-2].text)
