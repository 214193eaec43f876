"""The harness passes a program that reproduces, and fails one that does not."""

import pytest
from unchanged import check_replay, outline

pytestmark = pytest.mark.frameworks

ENVIRONMENT = "agents"
PRELOAD = ""


def test_a_program_that_reproduces_passes(programs):
    recorded = programs.reproduce("harness_probe.py")
    assert recorded.effects == ["refund A-17"]
    assert recorded.tree == outline("""
        act support
          tool refund
    """)


def test_a_side_effect_with_no_step_fails(programs):
    with pytest.raises(AssertionError, match=r"No tool step for \['email'\]"):
        programs.reproduce("harness_probe.py", "unrecorded")


def test_a_side_effect_in_the_replay_fails(programs):
    recorded = programs.run("record", "harness_probe.py")
    replayed = programs.run("replay", "harness_probe.py", "unrecorded", origin=recorded)
    with pytest.raises(AssertionError, match="ran a tool"):
        check_replay(replayed, recorded)


def test_other_output_in_the_replay_fails(programs):
    with pytest.raises(AssertionError, match="stdout"):
        programs.reproduce("harness_probe.py", "varies", varies=True)
