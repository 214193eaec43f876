import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from sample_agents import DAMAGE, calls, command

TESTS = """\
tests:
  - name: Searches
    assertions:
      - {type: tool_called, params: {tool: search}}
  - name: Is brief
    assertions:
      - {type: max_steps, params: {count: 1}}
"""


@pytest.fixture(autouse=True)
def tests_file(scratch_directory):
    Path("tests.yaml").write_text(TESTS)


def test_passing_exits_0_and_the_run_defaults_to_the_latest(capsys):
    calls("other")
    run = calls("search")
    assert command(capsys, "check", "tests.yaml").out.endswith(f"{run.id}: 2 passed, 0 failed\n")


def test_a_failure_exits_1_and_writes_junit(capsys):
    run = calls("search", "book")
    printed = command(capsys, "check", run.id, "tests.yaml", "--junit", "out/j.xml", exit_code=1)
    assert printed.out.splitlines() == [
        "PASS  Searches",
        "FAIL  Is brief",
        "      tests.yaml:7: expected at most 1 step, but found 2",
        "",
        f"{run.id}: 1 passed, 1 failed",
    ]
    assert ElementTree.parse("out/j.xml").getroot().get("failures") == "1"


def test_json_for_several_files(capsys):
    run = calls("book")
    printed = command(capsys, "check", run.path, "tests.yaml", "tests.yaml", "--json", exit_code=1)
    result = json.loads(printed.out)
    assert result["passed"] is False
    assert [test["passed"] for test in result["tests"]] == [False, True] * 2
    assert result["tests"][1]["assertions"] == [
        {"type": "max_steps", "line": 7, "passed": True, "message": None}
    ]


def test_an_incomplete_run_fails_or_warns(capsys):
    arguments = "check", DAMAGE["truncated"](calls("search")).path, "tests.yaml"
    assert "FAIL  The recording is complete" in command(capsys, *arguments, exit_code=1).out
    assert "is truncated" in command(capsys, *arguments, "--allow-incomplete").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["typo.yaml"], 'error: typo.yaml:7: "max_stops" is not a known assertion type.'),
        (["absent.yaml"], "absent.yaml cannot be read"),
        (["a1b2"], "Name a YAML file"),
        (["", "tests.yaml"], "is empty"),
        (["zzz", "tests.yaml"], "No run in"),
        (["tests.yaml", "--dir", "nowhere"], "no runs in"),
        (["tests.yaml", "--junit", "traces"], "traces cannot be written"),
        (["tests.yaml", "--junit", "./tests.yaml"], "would overwrite"),
    ],
)
def test_a_mistake_exits_2(capsys, arguments, message):
    calls("search")
    Path("typo.yaml").write_text(TESTS.replace("max_steps", "max_stops"))
    printed = command(capsys, "check", *arguments, exit_code=2)
    assert (printed.out, message in printed.err) == ("", True)
