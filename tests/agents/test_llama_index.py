"""Unchanged programs on LlamaIndex, with openai 2."""

import pytest
from unchanged import outline

pytestmark = pytest.mark.frameworks

ENVIRONMENT = "frameworks"
PRELOAD = "llama_index.core.agent.workflow, llama_index.llms.openai"


def test_whole_replies_under_the_commands(programs):
    recorded = programs.reproduce("llama_index_support.py", "whole replies", commands=True)
    assert recorded.tool_calls == ["refund"]


def test_parallel_tools_of_which_one_raises(programs):
    recorded = programs.reproduce("llama_index_support.py", "parallel")
    assert recorded.tool_calls == ["charge failure", "lookup_order"]
    assert recorded.step("lookup_order").input == {"order_id": "A-17"}
    assert recorded.stdout.endswith("handled. A-17\n")


def test_a_hand_off(programs):
    recorded = programs.reproduce("llama_index_support.py", "hand-off")
    assert recorded.tree == outline("""
        act AgentWorkflow
          act triage
            reason openai.chat
            tool lookup_order
            reason openai.chat
            tool handoff
          act A-17
            reason openai.chat
            tool refund
            reason openai.chat
    """)
