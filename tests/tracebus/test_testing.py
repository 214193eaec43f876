import sys
from datetime import date
from pathlib import Path

import pytest
from recorded import run_command
from sample_agents import Boom, ask, call, record

import acp
from tracebus.analysis._checks.assertions import ASSERTIONS
from tracebus.testing import CheckFileError, expect


def booking():
    ask()
    call("search")
    call("book", seats=(1, 2), day=date(2026, 1, 31), tool="fork")
    acp.update_memory({"seats": (1, 2)})


# For each assertion: a call that holds for `booking`, and one that does not.
CALLS = {
    "tool_called": (["book"], ["book", 2]),
    "tool_not_called": (["pay"], ["book"]),
    "tool_order": (["search", "book"], ["book", "search"]),
    "max_steps": ([3], [2]),
    "min_steps": ([3], [4]),
    "step_type_count": (["tool", 1, "gt"], ["tool", 1]),
    "state_contains": (["seats", (1, 2)], ["seats", (2, 1)]),
    "state_not_contains": (["seats", (2, 1)], ["seats", (1, 2)]),
    "max_tokens": ([1100], [1099]),
    "max_cost": ([1], [0.001]),
    "max_duration": ([3600], [0]),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_assertion_holds_or_raises(name):
    expectations = expect(record(booking))
    holds, fails = CALLS[name]
    assert getattr(expectations, name)(*holds) is expectations
    with pytest.raises(AssertionError, match=r"^expected "):
        getattr(expectations, name)(*fails)


def test_python_has_every_assertion_of_the_file_format():
    assert {*CALLS, "no_failures", "tool_called_with"} == set(ASSERTIONS)


def test_arguments_are_compared_as_they_were_recorded():
    expectations = expect(record(booking)).no_failures()
    expectations.tool_called_with("book", seats=(1, 2), day=date(2026, 1, 31), tool="fork")
    with pytest.raises(AssertionError, match='day: "2026-02-01" -> "2026-01-31"'):
        expectations.tool_called_with("book", day=date(2026, 2, 1))


def test_a_session_or_a_path_will_do():
    with pytest.raises(Boom), acp.session() as session:
        call("pay", Boom("declined"))
    for run in (session, session.path, str(session.path)):
        with pytest.raises(AssertionError, match="#1 tool pay: Boom: declined"):
            expect(run).no_failures()
    with pytest.raises(TypeError, match="not a NoneType"):
        expect(None)


def test_a_run_that_has_not_ended_is_refused_unless_that_is_allowed():
    with acp.session() as session:
        call("search")
        acp.flush()
        with pytest.raises(AssertionError, match="after the session's block"):
            expect(session)
        expect(session, allow_incomplete=True).tool_called("search")


def test_an_argument_that_makes_no_sense_is_an_error_and_not_a_pass():
    expectations = expect(record(booking))
    with pytest.raises(ValueError, match="one or more names"):
        expectations.tool_order()
    with pytest.raises(ValueError, match="not 'tools'"):
        expectations.step_type_count("tools", 0)


def test_a_whole_file():
    expectations = expect(record(booking))
    text = "tests:\n- name: Brief\n  assertions:\n  - {type: max_steps, params: {count: %s}}"
    Path("tests.yaml").write_text(text % 3)
    expectations.passes("tests.yaml")
    Path("tests.yaml").write_text(text % 2)
    with pytest.raises(AssertionError, match=r"FAIL Brief\ntests\.yaml:4: expected at most 2"):
        expectations.passes("tests.yaml")
    with pytest.raises(CheckFileError, match=r"absent\.yaml cannot be read"):
        expectations.passes("absent.yaml")


def test_pytest_shows_the_users_line_and_none_of_ours():
    run = record(booking)
    Path("test_mine.py").write_text(
        "from tracebus.testing import expect\n"
        f"def test_pays():\n    expect({str(run.path)!r}).tool_called('pay')\n"
    )
    command = [sys.executable, "-m", "pytest", "-q"]
    output = run_command(command, exit_code=1, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).stdout
    assert "E       AssertionError: expected at least 1 call of 'pay', but the run" in output
    assert f"tracebus show {run.path}" in output
    assert "testing.py" not in output


@pytest.mark.parametrize("decorator", [acp.tool("search"), acp.boundary("tool", name="search")])
@pytest.mark.parametrize(
    "function", [lambda query, **kwargs: 1, lambda query, **options: 1, lambda *a, **k: 1]
)
def test_keyword_arguments_are_seen_whatever_their_parameter_is_called(decorator, function):
    with acp.session() as run:
        decorator(function)("otters", limit=5)
    expect(run).tool_called_with("search", limit=5)
    with pytest.raises(AssertionError, match="limit"):
        expect(run).tool_called_with("search", limit=6)


def test_the_members_of_an_ordinary_dict_are_no_arguments():
    with acp.session() as run:
        acp.tool("search")(lambda options: 1)({"limit": 5})
    with pytest.raises(AssertionError, match="limit: missing"):
        expect(run).tool_called_with("search", limit=5)
