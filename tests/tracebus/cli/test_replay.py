"""`tracebus replay` on a program that knows nothing of it."""

import json
import sys
from pathlib import Path

import pytest
from recorded import cli, folders, only_folder, program, run_command, run_program

AGENT = """
    import dataclasses, pathlib, sys, time, acp

    @dataclasses.dataclass
    class Stock:
        count: int

    @acp.tool
    def check(sku, now):
        pathlib.Path("side-effect").touch()
        return Stock(3)

    @acp.tool
    def order(sku):
        return "ordered"

    acp.init()
    sku = sys.argv[1] if sys.argv[1:] else "A-1"
    try:
        if sku != "none":
            print("enough" if check(sku, time.time()).count else order(sku))
    except Exception:
        print("carried on")
    sys.exit(7 if "--fail" in sys.argv else 0)
"""


@pytest.fixture
def replay():
    run_program(AGENT)
    Path("side-effect").unlink()
    origin = only_folder().path.name

    def run(*options, arguments=(), exit_code=0):
        command = ["--", sys.executable, "program.py", *arguments]
        return cli("replay", origin, "--ignore", "now", *options, *command, exit_code=exit_code)

    return run


def test_the_program_gives_the_same_answer_with_no_side_effect(replay):
    done = replay()
    origin, copy = folders()
    assert done.stdout == "enough\n" and not Path("side-effect").exists()
    assert (copy.meta["metadata"], copy.meta["status"]) == (
        {"replay_of": origin.path.name},
        "success",
    )
    assert f"tracebus diff {origin.path.name} {copy.path.name}" in done.stderr
    cli("diff", origin.path, copy.path, "--ignore", "now")


def test_a_divergence_fails_the_command_even_if_the_program_hides_it(replay):
    done = replay(arguments=["B-2"], exit_code=1)
    assert done.stdout == "carried on\n" and not Path("side-effect").exists()
    assert "diverged: The tool call check has no recording" in done.stderr and "B-2" in done.stderr


def test_a_fork_takes_the_other_branch_and_json_gets_the_recorded_type(replay):
    assert replay("--override", '1={"count": 0}', "--on-miss", "LIVE").stdout == "ordered\n"
    assert not Path("side-effect").exists()
    assert replay("--live-from", "1").stdout == "enough\n" and Path("side-effect").exists()


def test_json_reports_unused_calls_and_the_programs_exit_code(replay):
    report = json.loads(replay("--json", arguments=["none", "--fail"], exit_code=7).stdout)
    assert (report["diverged"], report["exit_code"]) == (False, 7)
    assert report["unused"] == [{"step_id": 1, "name": "check"}]
    assert [Path(path).name for path in report["runs"]] == [folders()[1].path.name]


def test_mistakes_name_their_cause(replay):
    origin = only_folder().path
    for arguments, message in [
        (["--override", "1=yes", "--", "x"], "needs its quotes"),
        (["--live-from", "9", "--", "x"], "no step 9"),
        (["--", "no-such-program"], "cannot be started"),
        (["--", sys.executable, "-c", "pass"], "without importing tracebus"),
    ]:
        assert message in cli("replay", origin, *arguments, exit_code=2).stderr


THREADED = """
    import os, sys, threading, tracebus
    from concurrent.futures import ThreadPoolExecutor

    @tracebus.tool
    def pay(number):
        print("paid")
        return number

    print("tracebus.replayer" in sys.modules)
    os.environ.clear()
    together = threading.Barrier(8)

    def work(number):
        together.wait()
        return pay(number)

    if sys.argv[1:] == ["record"]:
        tracebus.init()
    with ThreadPoolExecutor(8) as pool:
        print(sum(pool.map(work, range(8))))
"""


def test_the_replay_starts_at_the_first_call_and_no_thread_gets_ahead_of_it():
    command = program(THREADED)
    assert run_command([*command, "record"]).stdout.count("paid") == 8
    isolated = [sys.executable, "-I", "program.py"]
    assert cli("replay", only_folder().path, "--", *isolated).stdout == "False\n28\n"
