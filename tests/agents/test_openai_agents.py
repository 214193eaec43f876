"""Unchanged programs on the OpenAI Agents SDK."""

import pytest
from recorded import Folder
from unchanged import outline

pytestmark = pytest.mark.frameworks

ENVIRONMENT = "agents"
PRELOAD = "agents, openai.resources.responses"


def test_a_streamed_hand_off_under_the_commands(programs):
    recorded = programs.reproduce("openai_agents_handoff.py", commands=True)
    assert recorded.tree == outline("""
        act triage
          reason openai.responses
          tool lookup_order
          reason openai.responses
          act transfer_to_billing
        act billing
          reason openai.responses
          tool refund
          reason openai.responses
    """)


def test_parallel_tools_and_a_context(programs):
    recorded = programs.reproduce("openai_agents_support.py", "parallel")
    assert recorded.tool_calls == ["archive", "charge failure", "lookup_order"]
    assert recorded.step("lookup_order").input == {"order_id": "A-17"}
    assert recorded.stdout.startswith(recorded.step("support").output["output"])
    assert "open sesame" not in Folder(recorded.run.path).everything()


def test_runs_on_threads(programs):
    recorded = programs.reproduce("openai_agents_support.py", "threads")
    assert recorded.tool_calls == ["lookup_order", "lookup_order", "lookup_order"]


def test_a_crash(programs):
    recorded = programs.reproduce("openai_agents_support.py", "crash", exits=1)
    assert recorded.tool_calls == ["charge failure"]


def test_a_crash_in_a_stream(programs):
    recorded = programs.reproduce("openai_agents_support.py", "streamed crash", exits=1)
    assert recorded.step("support").status == "failure"


def test_a_stream_that_runs_out_of_turns_has_failed_unless_a_handler_answers(programs):
    failed = programs.reproduce("openai_agents_support.py", "streamed out of turns", exits=1)
    agent = failed.step("support")
    assert (agent.status, agent.error.type) == ("failure", "MaxTurnsExceeded")
    assert agent.input == {"input": "Charge order A-17"}
    agent = programs.reproduce("openai_agents_support.py", "streamed and handled").step("support")
    assert (agent.status, agent.output) == ("success", {"output": "Sorry."})


@pytest.mark.parametrize("error", ["ValueError", "InputGuardrailTripwireTriggered"])
def test_a_guardrail_that_ends_a_stream_late_fails_its_agent(programs, error):
    recorded = programs.run("record", "openai_agents_support.py", "streamed guardrail", error)
    agent = recorded.step("support")
    assert (recorded.code, agent.status, agent.error.type) == (1, "failure", error)


def test_an_approval_inside_an_agent_that_is_a_tool(programs):
    recorded = programs.reproduce("openai_agents_support.py", "approval")
    assert recorded.tool_calls == ["refund"]


def test_parallel_tools_of_an_mcp_server(programs):
    recorded = programs.reproduce("mcp_clients.py", "agents")
    assert recorded.tool_calls == ["charge failure", "lookup_order", "refund"]
