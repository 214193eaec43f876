"""`tracebus keep` writes a test, and `tracebus replay --call` calls an entry function again."""

import json
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from recorded import cli, only_folder, program, run_command, run_program

from tracebus.analysis._diff.unrecorded import equal_but_for_old_stand_ins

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
    program(AGENT.replace('charge("A-17")["total"]', "0"))
    assert "None of the recorded calls was made" in run_tests(exit_code=1)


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


WEB_SERVICE = """
    import tracebus, uuid
    from fastapi import FastAPI, HTTPException
    from fastapi.responses import JSONResponse, StreamingResponse

    tracebus.instrument()
    app = FastAPI()
    app.add_middleware(tracebus.ASGIMiddleware)

    @tracebus.tool
    def price(order):
        return 42.5

    def not_found():
        raise HTTPException(404)

    @app.get("/", response_model=dict[str, float])
    @tracebus.entry
    async def answer(order: str):
        return RESPONSE

    if __name__ == "__main__":
        import asyncio, httpx2
        transport = httpx2.ASGITransport(app, raise_app_exceptions=False)
        asyncio.run(httpx2.AsyncClient(transport=transport).get("http://app/?order=A-17"))
"""
CALL = ("--call", "program:answer")


def serve_one_request(response):
    run_program(WEB_SERVICE.replace("RESPONSE", response))


def rerun_verdict(exit_code):
    report = json.loads(cli("rerun", *CALL, "--json", exit_code=exit_code).stdout)
    kinds = ("regressed", "fixed", "changed", "same", "undecided")
    (kind,) = filter(report.get, kinds)
    return kind


@pytest.mark.parametrize(
    ("broken", "error", "mended"),
    [
        (
            "StreamingResponse({'a': 'b'}[key] + str(price(order)) for key in 'ax')",
            "KeyError: 'x'",
            "StreamingResponse(str(price(order)) for key in 'a')",
        ),
        ("JSONResponse(price(order), 503)", "status 503", "JSONResponse(price(order))"),
    ],
    ids=["a stream that crashes", "a server error"],
)
def test_a_response_that_fails_is_red_until_it_is_mended(broken, error, mended):
    serve_one_request(broken)
    cli("keep", "--name", "web", *CALL)
    assert error in run_tests(exit_code=1)
    assert rerun_verdict(0) == "same"

    program(WEB_SERVICE.replace("RESPONSE", mended))
    assert "1 passed" in run_tests()
    assert rerun_verdict(0) == "fixed"

    run_tests("--tracebus-record")
    program(WEB_SERVICE.replace("RESPONSE", broken))
    assert error in run_tests(exit_code=1)


def test_the_body_of_a_response_is_compared():
    serve_one_request("JSONResponse({'total': price(order)})")
    assert only_folder().steps[-1]["output"]["result"]["content"] == '{"total":42.5}'
    stored = only_folder().steps[-1]["output"]["result"]
    assert equal_but_for_old_stand_ins("<starlette.responses.JSONResponse>", stored)
    assert "warning" not in cli("replay", *CALL).stderr
    program(WEB_SERVICE.replace("RESPONSE", "JSONResponse({'total': price(order) * 100})"))
    assert "The output differs" in cli("replay", *CALL).stderr
    assert rerun_verdict(0) == "changed"


def test_a_result_that_cannot_be_compared_is_said_to_be_so():
    serve_one_request("StreamingResponse(str(price(order)) for _ in 'a')")
    cli("keep", "--name", "web", *CALL)
    assert "result could not be compared" in cli("replay", *CALL).stderr
    assert "result could not be compared" in run_tests()
    assert "the same only as far as recorded" in cli("rerun", *CALL).stdout


def test_a_failure_outside_the_entry_function_never_counts_as_mended():
    serve_one_request("{'total': f'about {price(order)}'}")
    refusal = cli("keep", "--name", "web", *CALL, exit_code=2).stderr
    assert "failed outside its entry function (ResponseValidationError" in refusal
    assert "failed outside its entry function" in cli("replay", *CALL).stderr
    assert rerun_verdict(2) == "undecided"


@pytest.mark.parametrize(
    ("response", "edited", "verdict", "exit_code"),
    [
        ("not_found()", "1 / 0", "regressed", 1),
        ("{str(uuid.uuid4()): price(order)}", "{str(uuid.uuid4()): -price(order)}", "changed", 0),
    ],
    ids=["an error that the server answers", "a fresh id"],
)
def test_unchanged_code_is_the_same_in_a_rerun(response, edited, verdict, exit_code):
    serve_one_request(response)
    assert rerun_verdict(0) == "same"
    program(WEB_SERVICE.replace("RESPONSE", edited))
    assert rerun_verdict(exit_code) == verdict
