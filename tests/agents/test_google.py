"""Unchanged programs on Google ADK and google-genai."""

import pytest
from unchanged import outline

pytestmark = pytest.mark.frameworks

ENVIRONMENT = "agents"
PRELOAD = "google.adk.runners, google.genai"


def test_a_streamed_transfer_under_the_commands(programs):
    recorded = programs.reproduce("adk_support.py", "transfer", commands=True)
    assert recorded.tree == outline("""
        act triage
          reason gemini.generate_content
          tool lookup_order
          reason gemini.generate_content
          act transfer_to_agent
        act billing
          reason gemini.generate_content
          tool refund
    """)
    assert recorded.step("lookup_order").input == {"order_id": "A-17"}
    assert "'order': 'A-17'" in recorded.stdout and "receipt.txt" in recorded.stdout


def test_parallel_agents(programs):
    recorded = programs.reproduce("adk_support.py", "parallel")
    assert recorded.tool_calls == ["archive", "lookup_order", "refund"]


def test_an_agent_as_a_tool_on_a_thread(programs):
    recorded = programs.reproduce("adk_support.py", "agent as tool")
    assert recorded.tool_calls == ["lookup_order"]


def test_a_workflow(programs):
    recorded = programs.reproduce("adk_support.py", "workflow")
    assert [node.name for node in recorded.step("steps").children] == ["greet", "clerk"]


def test_a_crash(programs):
    recorded = programs.reproduce("adk_support.py", "crash", exits=1)
    assert recorded.tool_calls == ["charge failure"]


def test_function_calling_in_a_chat(programs):
    recorded = programs.reproduce("genai_chat.py")
    assert recorded.tool_calls == ["lookup_order", "refund"]


def test_parallel_async_functions(programs):
    recorded = programs.reproduce("genai_functions.py", "async")
    assert recorded.tool_calls == ["lookup_order", "lookup_order", "send_mail", "send_mail"]


def test_a_function_that_raises_in_a_stream(programs):
    recorded = programs.reproduce("genai_functions.py", "streamed")
    assert recorded.tool_calls == ["charge failure", "lookup_order"]
