"""Unchanged programs on CrewAI, and on the version of MCP that it installs."""

import pytest
from unchanged import outline

pytestmark = pytest.mark.frameworks

ENVIRONMENT = "frameworks"
PRELOAD = "crewai, crewai.llms.providers.openai.completion"


def test_parallel_tools_of_which_one_raises(programs):
    recorded = programs.reproduce("crewai_support.py", "parallel")
    assert recorded.tool_calls == ["charge failure", "lookup_order"]
    assert recorded.step("lookup_order").input == {"order_id": "A-17"}


def test_streamed_and_async(programs):
    recorded = programs.reproduce("crewai_support.py", "streamed")
    assert recorded.tool_calls == ["lookup_order"]


def test_a_flow_under_the_commands(programs):
    recorded = programs.reproduce("crewai_support.py", "flow", commands=True)
    assert recorded.tree == outline("""
        act Desk
          act receive
          act answer
            act crew
              act task
                act clerk
                  reason openai.chat
                  tool lookup_order
                  reason openai.chat
    """)


def test_version_1_of_mcp(programs):
    recorded = programs.reproduce("mcp_version_1.py")
    assert recorded.tool_calls == ["refund", "refund failure"]
