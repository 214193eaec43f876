import io
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from ecp_clients import PATIENCE, Child, line, request, step
from hypothesis import given, strategies as st
from recorded import eventually, only_folder, program

import ecp
from ecp._conversation import Lines

# Each step evaluates its input, so one agent can do whatever a test needs.
AGENT = """
import asyncio, atexit, os, pathlib, signal, sqlite3, subprocess, sys, threading, time
import anyio, ecp

def touch(name):
    pathlib.Path(name).touch()

database, seen = sqlite3.connect(":memory:"), []
atexit.register(touch, "exited")

class Plain:
    @ecp.on_step
    def step(self, code):
        return eval(code)

    @ecp.on_reset
    async def reset(self):
        seen.append(asyncio.get_running_loop())

class Async:
    @ecp.on_step
    async def step(self, code):
        return eval(code)

    @ecp.on_reset
    def reset(self):
        seen.append(database.execute("select 7").fetchone())

async def inside_a_loop():
    ecp.serve(Plain())

"""
WAYS = {
    "plain": "ecp.serve(Plain())",
    "async": "ecp.serve(Async())",
    "inside a loop": "asyncio.run(inside_a_loop())",
    "aserve on asyncio": "anyio.run(ecp.aserve, Async())",
    "aserve on trio": "anyio.run(ecp.aserve, Async(), backend='trio')",
}
every_way = pytest.mark.parametrize("way", WAYS)


def start(way="plain", *, deadlines=False, **options):
    """Without *deadlines*, a slow machine cannot cut the agent's exit short."""
    patience = (
        "" if deadlines else "ecp._sigterm._GRACE_SECONDS = ecp._streams._STALL_SECONDS = 99\n"
    )
    return Child(program(AGENT + patience + WAYS.get(way, way)), **options)


def finish(child):
    child.stdin.close()
    return child.wait(PATIENCE)


@every_way
@pytest.mark.parametrize("from_file", [False, True])
def test_lines_are_answered_in_order_in_ascii_whatever_the_locale(way, from_file):
    sent = b"".join(
        [
            b"\xef\xbb\xbf" + json.dumps(step("'é😀'", 1), ensure_ascii=False).encode() + b"\r\n",
            b"\n  \r\n{\n\xff\n",
            line([step("'x' * 100_000", 2), step("sys.exit(3)", 3)]),
            line(step("4", 4)).rstrip(),
        ]
    )
    Path("input").write_bytes(sent)
    ascii_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    with (
        open("input", "rb") as file,
        start(way, env=ascii_locale, stdin=file if from_file else subprocess.PIPE) as child,
    ):
        output, errors = child.communicate(None if from_file else sent, PATIENCE)
    text, not_json, not_utf8, batch, last = map(json.loads, output.decode("ascii").splitlines())
    assert text["result"]["public_output"] == "é😀"
    assert {(each["id"], each["error"]["code"]) for each in (not_json, not_utf8)} == {
        (None, -32700)
    }
    assert batch[0]["result"]["public_output"] == "x" * 100_000
    assert (batch[1]["id"], batch[1]["error"]["message"]) == (3, "SystemExit: 3")
    assert (last["id"], child.returncode, errors) == (4, 0, b"")


@pytest.mark.parametrize("way", ["plain", "inside a loop"])
def test_plain_hooks_run_on_the_serving_thread_and_awaitables_on_one_lasting_loop(way):
    with start(way) as child:
        assert child.say("database.execute('select 7').fetchone()") == "(7,)"
        assert child.say("asyncio.run(asyncio.sleep(0, 'no loop here'))") == "no loop here"
        assert child.say("asyncio.sleep(0, 'awaited')") == "awaited"
        assert child.ask(step("next(iter(()))"))["error"]["message"] == "StopIteration: "
        for _ in range(2):
            assert child.ask(request("reset"))["result"] is True
        assert child.say("len(seen), len(set(seen)), seen[0].is_running()") == "(2, 1, True)"


def test_an_async_agent_keeps_its_tasks_running_and_resets_on_the_serving_thread():
    with start("async") as child:
        child.say("1")
        child.say("asyncio.get_running_loop().call_later(0.05, touch, 'meanwhile')")
        eventually(Path("meanwhile").exists)
        assert child.ask(request("reset"))["result"] is True
        assert child.say("seen") == "[(7,)]"


def test_each_async_step_has_a_task_and_a_context_of_its_own():
    main = """
import contextvars
variable = contextvars.ContextVar("variable", default="unset")

def cancel_others():
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()
    touch("cancelled")

class Awaiting:
    @ecp.on_step
    async def step(self, code):
        value = eval(code)
        await asyncio.sleep(0)
        return value

ecp.serve(Awaiting())
"""
    with start(main) as child:
        child.say("variable.set('set'), seen.append(asyncio.current_task())")
        assert child.say("variable.get(), seen[0].cancel()") == "('unset', False)"
        error = child.ask(step("asyncio.current_task().cancel()"))["error"]
        assert error == {"code": -32000, "message": "CancelledError: "}
        child.say("(loop := asyncio.get_running_loop()).call_soon(loop.call_soon, cancel_others)")
        eventually(Path("cancelled").exists)
        assert child.say("cancel_others()") == "None"
        assert finish(child) == 0


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_aserve_runs_on_the_callers_loop_and_gives_the_streams_back_when_cancelled(backend):
    main = f"""
async def main():
    global scope
    with anyio.CancelScope() as scope:
        await ecp.aserve(Async())
    print("cancelled", flush=True)
    print(input())
anyio.run(main, backend={backend!r})
"""
    with start(main) as child:
        assert child.say("scope.cancel() or threading.current_thread().name") == "MainThread"
        assert child.stdout.readline() == b"cancelled\n"
        assert child.communicate(b"mine again\n", PATIENCE) == (b"mine again\n", b"")


@pytest.mark.parametrize("way", ["plain", "async", "aserve on trio"])
def test_other_output_goes_to_stderr_and_stdin_is_empty(way):
    with start(f"print('before'); {WAYS[way]}; print('after')") as child:
        child.say("print('{}', end='')")
        child.say("os.write(1, b'\\xff')")
        child.say("subprocess.run('echo child; cat', shell=True)")
        assert child.say("repr(sys.stdin.read())") == "''"
        output, errors = child.communicate(b"", PATIENCE)
    assert (output, errors) == (b"after\n", b"before\n\xffchild\n{}")


@pytest.mark.parametrize("way", ["plain", "async", "aserve on asyncio"])
def test_an_unread_stderr_blocks_neither_hooks_nor_the_exit(way):
    with start(way, deadlines=True) as child:
        child.say("atexit.register(print, 'x' * 100_000, file=sys.stderr)")
        for write in ("print('x' * 2**23)", "os.write(2, b'x' * 2**24)") * 2:
            child.say(write)
        assert finish(child) == 0
        assert Path("exited").exists()


def test_an_agent_with_no_stderr_is_served():
    with start(f"os.close(2); {WAYS['plain']}") as child:
        assert child.say("print('noise')") == "None"
        assert finish(child) == 0


def test_a_stderr_that_is_read_gets_everything():
    with start() as child:
        errors = child.communicate(line(step("print('x' * 2**22)")), PATIENCE)[1]
    assert errors == b"x" * 2**22 + b"\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_huge_message_is_refused_without_being_held_and_a_large_one_works():
    with start() as child:
        for _ in range(300):
            child.stdin.write(b"x" * 2**20)
        refusal = child.ask(b"\n")
        assert (refusal["id"], refusal["error"]["code"]) == (None, -32600)
        assert "64 MiB" in refusal["error"]["message"]
        status = child.say("pathlib.Path('/proc/self/status').read_text()")
        assert int(re.search(r"VmHWM:\s+(\d+)", status)[1]) < 200 * 1024
        large = step("'large'") | {"padding": "x" * 50_000_000}
        assert child.ask(large)["result"]["public_output"] == "large"


@given(st.lists(st.text("ab ", max_size=12)), st.sampled_from(["\n", "\r\n"]), st.integers(1, 30))
def test_lines_do_not_depend_on_how_the_input_is_cut(texts, ending, size):
    data, lines = ending.join(texts).encode(), Lines(limit=8)
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    found = [each and each.rstrip(b"\r") for chunk in [*chunks, b""] for each in lines.feed(chunk)]
    kept = [text for text in texts if text.strip() or len(text) > 8]
    assert found == [text.encode() if len(text) <= 8 else None for text in kept]


@every_way
def test_sigterm_ends_an_idle_agent_in_an_orderly_way(way):
    with start(way, env={"TRACEBUS_DIR": "traces"}) as child:
        child.say("1")
        child.terminate()
        assert child.wait(PATIENCE) == 0
    assert only_folder().meta["status"] == "success"
    assert Path("exited").exists()


@pytest.mark.parametrize(
    ("way", "blocked"),
    [
        ("plain", "sum(range(10**12))"),  # No Python handler runs meanwhile.
        ("async", "time.sleep(999)"),
        ("aserve on trio", "time.sleep(999)"),
    ],
)
def test_sigterm_ends_a_blocked_step(way, blocked):
    with start(way, deadlines=True) as child:
        child.send(step(f"touch('started'), {blocked}"))
        eventually(Path("started").exists)
        child.terminate()
        assert child.wait(PATIENCE) in (0, 143, -signal.SIGTERM)


def test_a_sigterm_handler_of_the_programs_own_is_kept():
    with start() as child:
        child.say("signal.signal(signal.SIGTERM, lambda *_: touch('handled'))")
        child.say("1")
        child.terminate()
        eventually(Path("handled").exists)
        assert child.say("2") == "2"


def test_an_evaluator_that_goes_away_ends_the_agent_quietly():
    with start() as child:
        child.stdout.close()
        child.send(step("1"))
        assert (child.wait(PATIENCE), child.stderr.read()) == (0, b"")


def test_streams_that_a_test_has_replaced_are_served(monkeypatch, capsys):
    class Agent:
        @ecp.on_step
        def step(self, text):
            print("noise")
            return text

    monkeypatch.setattr(sys, "stdin", io.StringIO(line(step("é")).decode()))
    ecp.serve(Agent())
    output, errors = capsys.readouterr()
    assert (json.loads(output)["result"]["public_output"], errors) == ("é", "noise\n")
