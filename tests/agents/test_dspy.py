"""Unchanged programs on DSPy."""

import shutil

import pytest
from unchanged import check_replay, outline

pytestmark = pytest.mark.frameworks

ENVIRONMENT = "agents"
PRELOAD = "dspy"


def test_a_tool_that_raises_under_the_commands(programs):
    recorded = programs.reproduce("dspy_react.py", "raising", commands=True)
    assert recorded.tool_calls == ["charge failure", "lookup_order"]
    assert recorded.step("lookup_order").input == {"order_id": "A-17"}


def test_parallel_async_tools(programs):
    recorded = programs.reproduce("dspy_react.py", "async")
    assert recorded.tool_calls == ["lookup_order", "send_mail"]


def test_a_batch_on_threads(programs):
    recorded = programs.reproduce("dspy_react.py", "threads")
    assert recorded.tool_calls == ["lookup_order", "lookup_order", "lookup_order"]


def test_streamed(programs):
    recorded = programs.reproduce("dspy_react.py", "streamed")
    assert recorded.tree == outline("""
        act Predict
          reason openai.responses
    """)


def test_an_answer_from_the_cache_replays_without_the_cache(programs):
    programs.run("bare", "dspy_react.py", "cached")
    recorded = programs.run("record", "dspy_react.py", "cached")
    assert not recorded.requests and recorded.step("dspy.cache")
    shutil.rmtree("cache")
    check_replay(programs.run("replay", "dspy_react.py", "cached", origin=recorded), recorded)
