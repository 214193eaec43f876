"""Unchanged programs on LangChain and LangGraph."""

import pytest
from unchanged import outline

pytestmark = pytest.mark.frameworks

ENVIRONMENT = "agents"
PRELOAD = "langchain.agents, langchain_openai, openai.resources.chat"


def test_an_agent_under_the_commands(programs):
    recorded = programs.reproduce("langgraph_refund.py", commands=True)
    assert recorded.tool_calls == ["lookup_order", "refund"]
    assert recorded.step("lookup_order").input == {"order_id": "A-17"}


def test_streamed_tools_change_the_state_and_the_store(programs):
    recorded = programs.reproduce("langgraph_support.py", "streamed")
    assert recorded.tool_calls == ["lookup_order", "send_mail"]
    assert recorded.step("lookup_order").input == {"order_id": "A-17"}
    assert recorded.stdout == "looking for A-17\n42.5 Order A-17 is handled. {'seen': True}\n"


def test_parallel_tools_in_a_graph(programs):
    recorded = programs.reproduce("langgraph_support.py", "graph")
    assert recorded.tool_calls == ["archive", "charge failure"]
    assert [node.name for node in recorded.step("desk").children] == ["think", "tools", "think"]


def test_a_batch_on_threads(programs):
    recorded = programs.reproduce("langgraph_support.py", "batch")
    assert recorded.tool_calls == ["archive", "archive", "archive"]
    assert len(recorded.run.tree()) == 3


def test_a_crash(programs):
    recorded = programs.reproduce("langgraph_support.py", "crash", exits=1)
    assert recorded.tree == outline("""
        act LangGraph failure
          act model
            reason openai.chat
          act tools failure
            tool charge failure
    """)


def test_an_interrupt_and_its_answer(programs):
    recorded = programs.reproduce("langgraph_support.py", "approval")
    assert recorded.tool_calls == ["refund", "refund cancelled"]
