"""`tracebus keep` writes a test, and `tracebus replay --call` calls an entry function again."""

import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from recorded import cli, program, run_command, run_program

AGENT = """
    import pathlib

    def charge(order):
        pathlib.Path("side-effect").touch()
        return {"total": 42.5}

    print("Charged", charge("A-17")["total"])
"""
SERVICE = """
    import dataclasses, pathlib, tracebus

    @dataclasses.dataclass
    class Order:
        id: str

    @tracebus.tool
    def price(order_id):
        pathlib.Path("side-effect").touch()
        return 42.5

    @tracebus.entry
    async def answer(order, /, *notes, polite=False, **more):
        return f"Refunded {price(order.id)} {notes} {polite} {more}"

    if __name__ == "__main__":
        import asyncio
        asyncio.run(answer(Order("A-17"), "urgent", polite=True, channel="mail"))
"""


def record(source, exit_code=0):
    cli("record", "--tool", "program:charge", "--", *program(source), exit_code=exit_code)
    Path("side-effect").unlink()


def run_tests(*flags, exit_code=0):
    command = [Path(sys.executable).with_name("pytest"), "-q", "tests", *flags]
    return run_command(command, exit_code=exit_code).stdout


@pytest.fixture
def move_to_another_checkout(monkeypatch, tmp_path_factory):
    def move():
        other = tmp_path_factory.mktemp("checkout")
        shutil.move("tests", other), shutil.move("program.py", other)
        monkeypatch.chdir(other)
        monkeypatch.setenv("XDG_STATE_HOME", str(other))

    return move


def test_a_failed_run_is_red_until_the_code_is_fixed(move_to_another_checkout):
    record(AGENT.replace('["total"])', '["sum"])'), exit_code=1)
    cli("keep", "--name", "wrong key")
    assert (
        Path("tests/test_wrong_key.py")
        .read_text()
        .endswith(
            textwrap.dedent("""
            def test_wrong_key(tracebus_replay):
                # The recording ended with KeyError: 'sum'
                replay = tracebus_replay("python program.py", cwd="..")
                replay.expect_success()
        """)
        )
    )
    move_to_another_checkout()
    assert "KeyError: 'sum'" in run_tests(exit_code=1)
    program(AGENT)
    run_tests()
    assert not Path("side-effect").exists()


def test_a_good_run_expects_the_same_until_it_is_renewed():
    record(AGENT)
    cli("keep", "--name", "charge")
    assert "--force" in cli("keep", "--name", "charge", exit_code=2).stderr
    program(AGENT.replace('charge("A-17")["total"]', "4250"))
    failure = run_tests(exit_code=1)
    assert "+Charged 4250" in failure and "not made: #1 charge" in failure

    program(AGENT.replace("A-17", "B-2"))
    assert "has no recording" in run_tests(exit_code=1)
    run_tests("--tracebus-record")
    Path("side-effect").unlink()
    run_tests()
    assert not Path("side-effect").exists()
    assert len(list(Path("tests/recordings/test_charge").glob("*/*"))) == 1


def test_an_entry_function_is_called_again_with_its_input():
    run_program(SERVICE)
    Path("side-effect").unlink()
    assert "--call program:answer" in cli("replay", exit_code=2).stderr
    assert "are as recorded" in cli("replay", "--call", "program:answer").stderr
    program(SERVICE.replace("order.id)}", "order.id) * 100}"))
    report = cli("replay", "--call", "program:answer").stderr
    assert """+"Refunded 4250.0 ('urgent',) True {'channel': 'mail'}\"""" in report
    assert not Path("side-effect").exists()
    assert "cannot be found" in cli("replay", "--call", "program:other", exit_code=2).stderr


def test_an_entry_function_is_kept_and_renewed(move_to_another_checkout):
    run_program(SERVICE)
    cli("keep", "--name", "answer")
    move_to_another_checkout()
    run_tests()
    program(SERVICE.replace("Refunded", "Paid back"))
    assert "Paid back" in run_tests(exit_code=1)
    assert not Path("side-effect").exists()
    run_tests("--tracebus-record")
    run_tests()


def test_mistakes_write_nothing(monkeypatch, tmp_path):
    record(AGENT)
    assert "letters" in cli("keep", "--name", "../x", exit_code=2).stderr
    assert "no stored input" in cli("keep", "--name", "x", "--call", "a:b", exit_code=2).stderr
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other"))
    assert "signature" in cli("keep", "--name", "x", exit_code=2).stderr
    assert not Path("tests").exists()


def test_a_failure_that_the_program_catches_still_decides_its_test():
    good = """
        import contextlib, pathlib, tracebus

        def charge(order):
            pathlib.Path("side-effect").touch()

        for order in (1, 2, 3):
            with contextlib.suppress(KeyError), tracebus.session():
                charge(order)
    """
    bad = good.replace("  charge(order)", "  charge(order), {1: 0, 3: 0}[order]")
    record(bad)
    cli("keep", "--name", "failed")
    record(good)
    cli("keep", "--name", "good")
    assert "2 passed" in run_tests()

    program(bad)
    report = run_tests(exit_code=1)
    assert "2 failed" in report and "A run ended with KeyError: 2" in report
    assert "ended with no failure, but its replay with KeyError: 2." in report


def test_a_replay_names_a_result_that_changed_and_was_never_printed():
    source = SERVICE.replace("{more}", "{more} {uuid.uuid4()}").replace(
        "pathlib,", "pathlib, uuid,"
    )
    cli("record", "--", *program(source))
    assert "its replay with" not in cli("replay").stderr
    program(source.replace("{price(order.id)}", "{price(order.id) * 100}"))
    assert 'but its replay with "Refunded 4250.0' in cli("replay").stderr
