"""Cancellation at every await, signals, and folders that fail, around a session with a flow."""

import asyncio
import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
import types
from pathlib import Path

import anyio
import pytest
from bundles import call, each, write_bundle
from recorded import eventually, folders, only_folder, program, run_program
from soak import nothing_added_since, resources, rounds

import acp
import tracebus
from agent_runtime import Runtime

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and /proc")

NODES = {"all": each("one", concurrency=2), "one": call("work", item="$.item")}
RESULT = {"result": {"items": [{"item": "a"}, {"item": "b"}]}}


@types.coroutine
def interrupted(coroutine, at, cancel, log):
    """Drive *coroutine*, and call *cancel* just before it suspends for the *at*-th time."""
    advance, value = coroutine.send, None
    for number in itertools.count():
        try:
            request = advance(value)
        except StopIteration as stop:
            return stop.value
        if number == at:
            log.append(cancel())
        try:
            advance, value = coroutine.send, (yield request)
        except BaseException as error:
            advance, value = coroutine.throw, error


def make_agent(runtime, events):
    bundle = write_bundle(NODES)

    @runtime.tool("work")
    async def work(item):
        return await acp.tool("inner")(anyio.sleep)(0) or {"item": item}

    @acp.tool
    async def chunks():
        for chunk in "ab":
            await anyio.sleep(0)
            yield chunk

    async def sink(event):
        events.append(event)

    async def agent():
        async with acp.session(sinks=[sink], durability="step"), acp.step("act"):
            async with contextlib.aclosing(chunks()) as stream:
                assert [chunk async for chunk in stream] == ["a", "b"]
            return await runtime.arun(bundle, {"items": ["a", "b"]}, on_event=lambda event: None)

    return agent


async def with_scope(agent, at, log):
    with anyio.CancelScope() as scope:
        return await interrupted(agent(), at, scope.cancel, log)


async def with_task_cancel(agent, at, log):
    async def run():
        return await interrupted(agent(), at, task.cancel, log)

    task = asyncio.create_task(run())
    await asyncio.wait([task])
    return None if task.cancelled() else task.result()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("engine", ["bundled", "go"] * rounds(1, soak=10))
@pytest.mark.parametrize(
    ("backend", "cancel"),
    [("asyncio", with_scope), ("asyncio", with_task_cancel), ("trio", with_scope)],
)
def test_cancellation_at_every_await_leaves_a_whole_run_and_nothing_else(
    request, engine, backend, cancel, monkeypatch
):
    Path("temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(Path("temporary").absolute()))
    events = []
    binary = request.getfixturevalue("go_binary") if engine == "go" else None
    agent = make_agent(Runtime(binary), events)
    assert anyio.run(agent, backend=backend) == RESULT
    before = resources()

    for at in range(100):
        events.clear()
        log = []
        result = anyio.run(cancel, agent, at, log, backend=backend)
        assert result in (None, RESULT) and (log or result)
        started, finished = (
            sorted(event.step_id for event in events if type(event) is kind)
            for kind in (tracebus.StepStarted, tracebus.StepFinished)
        )
        run = tracebus.load_run(Path("traces", events[0].run_id))
        assert started == finished == sorted(step.step_id for step in run.steps()), at
        assert run.status in ("success", "failure") and run.step_count == len(started)
        assert [event.seq for event in events] == list(range(1, len(events) + 1))
        if not log:
            break
    assert at > 5 and not log, "not every await was reached"
    eventually(lambda: nothing_added_since(before))
    assert not os.listdir("temporary")


AGENT = """
    import itertools, os, pathlib, signal, sys, anyio, acp
    from agent_runtime import Runtime

    runtime = Runtime(os.environ.get("BINARY"))
    runtime.tool("work")(acp.tool("inner")(lambda item: {"item": item}))

    async def ask():
        return await runtime.arun("test.agent", {"items": ["a", "b"]})

    async def forever():
        async with acp.session(), acp.step("act"):
            await ask()
            await anyio.sleep(0.01)
            acp.flush()
            print("ready", flush=True)
            for _ in range(100_000):
                await ask()
"""

LEAKS = f"""
    sys.path.append({str(Path(__file__).parents[1] / "support")!r})
    from recorded import eventually
    from soak import nothing_added_since, resources
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_ends_the_agent_as_usual_and_its_folder_opens(backend, number):
    write_bundle(NODES)
    ending = f"""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    anyio.run(forever, backend={backend!r})
    """
    command, chance = program(AGENT + ending), random.Random(0)
    for _ in range(rounds(2, soak=25)):
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as agent:
            try:
                assert agent.stdout.readline() == b"ready\n"
                time.sleep(chance.uniform(0, 0.05))
                agent.send_signal(number)
                _, errors = agent.communicate(timeout=60)
            finally:
                agent.kill()
        assert agent.returncode == -number, errors.decode()
    for folder in folders():
        run = tracebus.load_run(folder.path)
        statuses = {step.status for step in run.steps()}
        assert "success" in statuses and not run.unreadable_lines
        if number == signal.SIGINT:
            assert run.status == "failure" and "unfinished" not in statuses
        else:
            assert run.status == "killed"


def has_ended(process_id):
    """An orphan stays a zombie for as long as the system's first process does not collect it."""
    try:
        return "State:\tZ" in Path(f"/proc/{process_id}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_leaves_no_engine_behind(backend, number, go_binary):
    write_bundle(NODES)
    command = program(f"""{AGENT}{LEAKS}
    @runtime.tool("work")
    async def work(item):
        if item == "a":
            print(*resources()["children"], flush=True)
        await anyio.sleep(60)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    anyio.run(ask, backend={backend!r})
    """)
    env = os.environ | {"BINARY": go_binary, "TMPDIR": os.getcwd()}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as agent:
        try:
            engine = int(agent.stdout.readline())
            agent.send_signal(number)
            assert agent.wait(60) == -number
        finally:
            agent.kill()
    eventually(lambda: has_ended(engine))


FAULTS = {
    "full disk": "resource.setrlimit(resource.RLIMIT_FSIZE, (10, -1))",
    "deleted": "shutil.rmtree(run.path)",
    "read-only": """
            for path in [run.path, *run.path.rglob("*")]:
                path.chmod(0o500)
            if os.geteuid() == 0:  # Root writes anywhere.
                os.seteuid(65534)""",
}


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_failing_folder_changes_no_result_and_warns_once(backend, fault):
    write_bundle(NODES)
    done = run_program(f"""{AGENT}
    import json, resource, shutil

    async def main():
        async with acp.session() as run:
            results = [await ask()]
            acp.flush()
            {FAULTS[fault].strip()}
            for _ in range(3):
                results.append({{"result": {{"items": [acp.tool(dict)(item=i) for i in "ab"]}}}})
                acp.update_memory(results)
                acp.flush()
        os.seteuid(os.getuid())
        results.append(await ask())
        print(json.dumps(results))

    anyio.run(main, backend={backend!r})
    """)
    assert json.loads(done.stdout) == [RESULT] * 5
    assert done.stderr.count("\n") == done.stderr.count("cannot write to") == 1
    assert fault == "deleted" or len(only_folder().steps) == 8


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_folder_that_fails_during_a_flow_changes_no_result_and_leaks_nothing(backend, fault):
    write_bundle(NODES)
    done = run_program(f"""{AGENT}{LEAKS}
    import json, resource, shutil

    @runtime.tool("work")
    async def work(item):
        if failing and item == "a":
            acp.flush()
            {FAULTS[fault].strip()}
        return acp.tool(dict)(item=item)

    async def main():
        global run
        async with acp.session() as run:
            return await ask()

    failing = False
    anyio.run(main, backend={backend!r})
    failing, before = True, resources()
    print(json.dumps(anyio.run(main, backend={backend!r})))
    os.seteuid(os.getuid())
    eventually(lambda: nothing_added_since(before))
    """)
    assert json.loads(done.stdout) == RESULT
    assert done.stderr.count("\n") == done.stderr.count("cannot write to") == 1


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_forked_child_runs_flows_of_its_own(backend):
    write_bundle(NODES)
    done = run_program(f"""{AGENT}{LEAKS}
    import json, warnings
    warnings.simplefilter("ignore", DeprecationWarning)

    with acp.session():
        anyio.run(ask, backend={backend!r})
        runtime.run("test.agent", {{"items": ["a", "b"]}})
        acp.flush()
        before = resources()
        if os.fork() == 0:
            results = [anyio.run(ask, backend={backend!r})]
            results.append(runtime.run("test.agent", {{"items": ["a", "b"]}}))
            print(json.dumps(results))
            sys.exit()
        assert os.wait()[1] == 0
    eventually(lambda: nothing_added_since(before))
    """)
    assert (json.loads(done.stdout), done.stderr) == ([RESULT] * 2, "")
    assert [(f.meta["status"], len(f.steps)) for f in folders()] == [("success", 16)] * 2
