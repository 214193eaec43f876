"""Unchanged programs on pydantic-ai."""

import pytest
from unchanged import outline

pytestmark = pytest.mark.frameworks

ENVIRONMENT = "agents"
PRELOAD = "pydantic_ai.models.openai"


def test_deps_and_structured_output_under_the_commands(programs):
    recorded = programs.reproduce("pydantic_ai_deps.py", commands=True)
    assert recorded.tool_calls == ["lookup_order", "refund"]
    assert recorded.step("lookup_order").input == {"order_id": "A-17"}


def test_streamed_parallel_tools_and_a_retry(programs):
    recorded = programs.reproduce("pydantic_ai_support.py", "streamed")
    assert recorded.tool_calls == ["lookup_order", "refund", "refund cancelled"]
    assert recorded.stdout == "Order A-17 is handled. ['A-17']\n"


def test_an_agent_inside_a_tool(programs):
    recorded = programs.reproduce("pydantic_ai_support.py", "delegation")
    assert recorded.tree == outline("""
        act support
          reason openai.responses
          tool ask_finder
            act finder
              reason openai.responses
              tool lookup_order
              reason openai.responses
          reason openai.responses
    """)


def test_a_crash(programs):
    recorded = programs.reproduce("pydantic_ai_support.py", "crash", exits=1)
    assert recorded.tool_calls == ["charge failure"]
