"""Unchanged programs on LangChain and LangGraph."""

import shutil
from pathlib import Path

import environments
import pytest
from recorded import run_command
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


def test_the_example_goes_from_a_crash_to_a_green_test(programs):
    shutil.copy(Path(__file__).parents[2] / "examples" / "refund_agent.py", "agent.py")
    recorded = programs.run("record", "agent.py", commands=True)
    assert recorded.error == "RuntimeError: A-17 was refunded twice" and "bank" in recorded.stdout
    replayed = programs.run("replay", origin=recorded, commands=True)
    assert replayed.error == recorded.error and "bank" not in replayed.stdout
    assert "The output and the exit code are as recorded." in replayed.stderr

    python = environments.program(ENVIRONMENT)
    offline = {"env": environments.OFFLINE | {"XDG_STATE_HOME": str(Path.cwd() / ".local/state")}}
    run_command([python, "-m", "tracebus", "keep", "--dir=runs", "--name=refund_twice"], **offline)
    tests = [python, "-m", "pytest", "-p", "tracebus.pytest_plugin", "tests"]
    assert "was refunded twice" in run_command(tests, exit_code=1, **offline).stdout
    source = Path("agent.py").read_text()
    Path("agent.py").write_text(source.replace("(TICKETS):", "(map(str.upper, TICKETS)):"))
    run_command(tests, **offline)
