"""Unchanged programs on smolagents."""

import pytest
from unchanged import outline

pytestmark = pytest.mark.frameworks

ENVIRONMENT = "agents"
PRELOAD = "smolagents, openai.resources.chat"


def test_parallel_tools(programs):
    recorded = programs.reproduce("smolagents_team.py", "parallel")
    assert recorded.tool_calls == ["lookup_order", "refund"]
    assert recorded.step("lookup_order").input == {"order_id": "A-17"}


def test_a_code_agent_under_the_commands(programs):
    recorded = programs.reproduce("smolagents_team.py", "code", commands=True)
    assert recorded.tool_calls == ["charge failure", "lookup_order"]


def test_a_streamed_managed_agent(programs):
    recorded = programs.reproduce("smolagents_team.py", "managed")
    assert recorded.tree == outline("""
        act support
          reason openai.chat
          act billing
            reason openai.chat
            tool refund
            reason openai.chat
          reason openai.chat
    """)
