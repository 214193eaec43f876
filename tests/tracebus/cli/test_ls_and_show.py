import contextlib
import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from recorded import cli
from sample_agents import command

import acp
from tracebus.store import RunFolderError, find_run

USAGE = {
    "prompt_tokens": 1200,
    "completion_tokens": 5,
    "prompt_tokens_details": {"cached_tokens": 9},
}


@pytest.fixture
def runs():
    with acp.session("old") as old:
        pass
    with acp.session("v2", "gpt") as new:
        with acp.step("act", name="plan"):
            with acp.step("observe"):
                acp.llm_wrapper("ask")(lambda: {"model": "m", "choices": [], "usage": USAGE})()
            with contextlib.suppress(ValueError):
                acp.tool("parse\x1b]0;title\x07", retry_policy=1)(int)("é")
        acp.tool(abs)(1)
    return old, new


def without_times(text):
    return re.sub(r"  \d{4}-\S+ \S+|  +[\d.]+ m?s", "", text).splitlines()


def test_show_prints_the_latest_run_as_a_tree(runs):
    error = "ValueError: invalid literal for int() with base 10: 'é'"
    shown = cli("show").stdout
    assert without_times(shown) == [
        f"{runs[1].id}  success  v2  gpt",
        "6 steps  1,200 tokens in (9 cached), 5 out",
        "├─ #1 act plan",
        "│  ├─ #2 observe",
        "│  │  └─ #3 reason ask  m  1,200 tokens in (9 cached), 5 out",
        rf"│  ├─ #4 retry parse\x1b]0;title\x07  {error}",
        rf"│  └─ #5 tool parse\x1b]0;title\x07  failure  {error}",
        "└─ #6 tool abs",
    ]
    assert re.search(r"act plan  [\d.]+ m?s", shown)
    assert r"\xe9" in cli("show", env={"PYTHONIOENCODING": "ascii"}).stdout


def test_show_as_json_is_the_whole_tree(runs):
    run = json.loads(cli("show", runs[1].path, "--json").stdout)
    plan, last = run["steps"]
    assert (run["run_id"], run["usage"]["input_tokens"]) == (runs[1].id, 1200)
    assert [child["status"] for child in plan["children"]] == ["success", "retry", "failure"]
    assert plan["children"][0]["children"][0]["model"] == "m"
    assert (last["input"], last["output"], last["children"]) == ({"x": 1}, 1, [])
    assert json.loads(cli("show", runs[0].id, "--json").stdout)["steps"] == []


def test_a_very_deep_run_is_shown_and_a_closed_pipe_is_no_error():
    with acp.session(), contextlib.ExitStack() as stack:
        for _ in range(3000):
            stack.enter_context(acp.step("act"))
    assert cli("show").stdout.count("act") == cli("show", "--json").stdout.count("children") == 3000
    command = [sys.executable, "-m", "tracebus", "show"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_ls_lists_the_latest_first_and_a_damaged_run_hides_no_other(runs):
    old, new = runs
    Path("traces/run_broken").mkdir()
    os.utime("traces/run_broken", (0, 0))  # A new, empty folder may be a run that is starting.
    Path("traces/notes.txt").touch()
    listed = cli("ls")
    assert [line.split() for line in without_times(listed.stdout)][1:] == [
        [new.id, "success", "6", "1,205", "unknown", "v2"],
        [old.id, "success", "0", "old"],
        ["run_broken", "damaged"],
    ]
    assert "has no meta.json" in listed.stderr
    records = json.loads(cli("ls", "traces", "--json").stdout)
    assert [record["run_id"] for record in records] == [new.id, old.id, "run_broken"]


def test_unreadable_steps_of_a_live_run_hide_no_other(runs, capsys):
    old, new = runs
    (old.path / "meta.json").write_text(json.dumps({"run_id": old.id, "status": "active"}))
    (old.path / "steps.jsonl").unlink()
    (old.path / "steps.jsonl").mkdir()
    listed = json.loads(command(capsys, "ls", "--json").out)
    assert [(run["run_id"], run["status"]) for run in listed] == [
        (new.id, "success"),
        (old.id, "damaged"),
    ]


def test_one_run_may_stand_for_the_folder_of_runs(runs, capsys):
    old, _ = runs
    Path("traces/meta.json").write_text("{}")  # Some other program's.
    for arguments in (["ls", old.path], ["ls", old.id[4:]], ["ls", old.id, "--dir", "traces"]):
        listed = json.loads(command(capsys, *arguments, "--json").out)
        assert [run["run_id"] for run in listed] == [old.id]
    assert command(capsys, "show", "--dir", old.path).out.startswith(old.id)
    assert f"{old.id}  ended  success" in command(capsys, "tail", old.id).out


def test_the_version(capsys):
    assert command(capsys, "--version").out == f"tracebus {version('tracebus')}\n"


def test_a_run_is_found_by_path_or_by_the_start_of_its_id(runs):
    old, new = runs
    traces = Path("traces")
    old.path.rename(traces / "run_ab12")
    new.path.rename(traces / "run_ab123")
    for reference in ("traces/run_ab12", "traces/run_ab12/", "run_ab12", "AB12"):
        assert find_run(reference, traces).id == old.id
    with pytest.raises(RunFolderError, match=r"2 runs .*run_ab12, run_ab123.*Give more"):
        find_run("ab", traces)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show"], "no runs in"),
        (["show", "zz"], "starts with 'zz'"),
        (["show", "."], "not a run folder"),
        (["ls", "missing"], "does not exist"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_code_2(arguments, message):
    done = cli(*arguments, exit_code=2)
    assert message in done.stderr and done.stderr.count("\n") == 1 and done.stdout == ""


def test_gaps_in_a_run_are_pointed_out(runs):
    with (runs[1].path / "steps.jsonl").open("a") as file:
        file.write("damaged\n")
    done = cli("show", env={"TRACEBUS_DIR": str(runs[1].path.parent)})
    assert re.search(r"skipped unreadable lines of .*steps.jsonl: 7$", done.stderr)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("no_colour", ["", "1"])
def test_a_terminal_gets_colour_unless_refused(runs, no_colour):
    screen, terminal = os.openpty()
    env = os.environ | {"NO_COLOR": no_colour, "TERM": "xterm"}
    subprocess.run([sys.executable, "-m", "tracebus", "ls"], stdout=terminal, env=env, check=True)
    shown = os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    assert (b"\x1b[" in shown) == (not no_colour)
