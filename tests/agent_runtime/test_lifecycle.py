"""Starting and stopping runs: loops, callbacks, timeouts, and what is left afterwards."""

import asyncio
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import httpx2
import pytest
from bundles import call, each, node, write_bundle
from recorded import eventually
from web_loop import web_tasks

from agent_runtime import PriorOutputs, RunError, Runtime

every_engine = pytest.mark.parametrize("engine", ["in-process", "go", "isolated"], indirect=True)


@pytest.fixture
def children(monkeypatch, tmp_path):
    """The processes that runs start. None, and no server or temporary file, may be left over."""
    started, open_process = [], anyio.open_process

    async def spy(command, **options):
        process = await open_process(command, **options)
        started.append((process.pid, command))
        return process

    (scratch := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(anyio, "open_process", spy)
    yield started
    for pid, _ in started:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
    assert list(scratch.iterdir()) == []
    eventually(lambda: not web_tasks())


@pytest.fixture
def hanging(runtime):
    """A bundle whose tool never returns."""
    runtime.tool("hang")(anyio.sleep_forever)
    return write_bundle({"a": call("hang")})


def script(text):
    path = Path("engine").absolute()
    path.write_text(f"#!{sys.executable} -IS\n{text}")
    path.chmod(0o755)
    return path


@pytest.mark.anyio
async def test_run_works_inside_a_running_loop(runtime):
    @runtime.tool("pause")
    async def pause():
        await anyio.sleep(0)
        return {"ok": True}

    threads = set()
    output = runtime.run(
        write_bundle({"a": call("pause")}), on_event=lambda _: threads.add(threading.get_ident())
    )
    assert (output, threads) == ({"result": {"ok": True}}, {threading.get_ident()})


def test_tools_can_run_flows_of_their_own(runtime):
    @runtime.tool("awaited")
    async def awaited(depth: int):
        return runtime.run(plain_bundle, {"depth": depth - 1}) if depth else {"bottom": True}

    @runtime.tool("plain")
    def plain(depth: int):
        return runtime.run(async_bundle, {"depth": depth})["result"]

    async_bundle = write_bundle({"a": call("awaited", depth="$.inputs.depth")}, path="a.agent")
    plain_bundle = write_bundle({"a": call("plain", depth="$.inputs.depth")}, path="p.agent")

    output = runtime.run(async_bundle, {"depth": 2}, timeout=60)
    assert output == {"result": {"result": {"result": {"bottom": True}}}}


def test_one_runtime_serves_many_threads(runtime):
    bundle = write_bundle({"a": call("echo", n="$.inputs.n")})
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda n: runtime.run(bundle, {"n": n}), range(16)))
    assert outputs == [{"result": {"n": str(n)}} for n in range(16)]


def test_a_forked_child_can_run_flows(bundled):
    bundle = write_bundle({"a": call("echo")})
    bundled.run(bundle)
    child = multiprocessing.get_context("fork").Process(target=bundled.run, args=[bundle])
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_timeout(runtime, hanging, children):
    with pytest.raises(TimeoutError, match=r"0\.2 s"):
        runtime.run(hanging, timeout=0.2)


@pytest.mark.anyio
async def test_timeout_does_not_wait_for_a_plain_tool(runtime, children):
    release = threading.Event()
    runtime.tool("block")(lambda: {"released": release.wait(100)})
    with pytest.raises(TimeoutError):
        await runtime.arun(write_bundle({"a": call("block")}), timeout=0.2)
    release.set()


@every_engine
@pytest.mark.anyio
async def test_cancellation_reaches_the_tool(runtime, children):
    ended = []

    @runtime.tool("hang")
    async def hang():
        scope.cancel()
        try:
            await anyio.sleep_forever()
        finally:
            ended.append(True)

    with anyio.CancelScope() as scope:
        await runtime.arun(write_bundle({"a": call("hang")}))
    assert scope.cancelled_caught and ended


def test_asyncio_can_cancel_a_run_at_any_moment(runtime, hanging, children):
    async def main():
        for turns in range(0, 40, 2):
            task = asyncio.create_task(runtime.arun(hanging, on_event=lambda _: None))
            for _ in range(turns):
                await asyncio.sleep(0.0002)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    asyncio.run(main())


def test_ctrl_c_stops_the_run(runtime, children, request):
    # A shell starts its background jobs with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    @runtime.tool("interrupt")
    async def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await anyio.sleep_forever()

    with pytest.raises(KeyboardInterrupt):
        runtime.run(write_bundle({"a": call("interrupt")}))


@pytest.mark.anyio
@pytest.mark.parametrize("method", ["run", "arun"])
async def test_a_failing_callback_stops_the_run_before_its_next_call(runtime, children, method):
    calls, error = [], ValueError("enough")
    runtime.tool("note")(lambda: calls.append(1) or {})

    def on_event(event):
        if event.node == "b":
            raise error

    bundle = write_bundle({"a": call("note"), "b": call("note", "skip")}, ["a", "b"])
    with pytest.raises(ValueError) as caught:
        await getattr(runtime, method)(bundle, on_event=on_event)
    assert caught.value is error and calls == [1]


def test_a_failing_item_cancels_the_others(runtime):
    started, cancelled = asyncio.Event(), asyncio.Event()

    @runtime.tool("work")
    async def work(item):
        if item == "bad":
            await started.wait()
            raise ValueError("bad item")
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    @runtime.tool("wait")
    async def wait():
        return {"cancelled": await cancelled.wait()}

    nodes = {
        "all": each("one", concurrency=2, on_error="skip"),
        "one": call("work", item="$.item"),
        "after": call("wait"),
    }
    output = runtime.run(
        write_bundle(nodes, ["all", "after"]), {"items": ["ok", "bad"]}, timeout=20
    )
    assert output == {"result": {"cancelled": True}}


@pytest.mark.parametrize("engine", ["go", "isolated"], indirect=True)
def test_a_killed_engine_is_never_a_success(runtime, children):
    runtime.tool("kill")(lambda: os.kill(children[0][0], signal.SIGKILL) or {})
    with pytest.raises(RuntimeError, match=r"code -9 \(Killed.*before the flow finished"):
        runtime.run(write_bundle({"a": call("kill")}))


@pytest.mark.parametrize("engine", ["go"], indirect=True)
def test_callbacks_need_their_runs_secret(runtime, children, monkeypatch):
    urls, statuses = [], []

    @runtime.tool("knock")
    def knock():
        url = httpx2.URL(next(a for a in children[-1][1] if a.startswith("echo@v1="))[8:])
        urls.append(url)
        for password in ("", urls[0].password):
            statuses.append(httpx2.post(url, auth=("run", password), json={}).status_code)
        return {}

    monkeypatch.setattr("agent_runtime._reader.spans._SECONDS_FOR_TOOL_START", 0.05)
    for _ in range(2):
        runtime.run(write_bundle({"a": call("knock")}))
    assert statuses == [401, 200, 401, 401]


@pytest.mark.parametrize("engine", ["in-process", "isolated"], indirect=True)
def test_an_interrupted_run_keeps_what_it_banked(runtime, children):
    def stop(event):
        if event.event == "tool_start":
            raise ValueError

    runtime.tool("hang")(anyio.sleep_forever)
    nodes = {"gate": node("router", branches=[{"default": True, "goto": "a"}]), "a": call("hang")}
    prior = PriorOutputs()
    with pytest.raises(ValueError):
        runtime.run(write_bundle(nodes), on_event=stop, prior_outputs=prior)
    assert list(prior.banked.values()) == [{"_goto": "a"}]


@pytest.mark.parametrize("engine", ["isolated"], indirect=True)
def test_an_engine_that_is_slow_to_stop_still_saves_what_it_banked(runtime, children):
    def stall_and_stop(event):
        if event.event == "tool_start":
            ((pid, _),) = children
            os.kill(pid, signal.SIGSTOP)
            threading.Timer(2, os.kill, [pid, signal.SIGCONT]).start()
            raise ValueError

    runtime.tool("hang")(anyio.sleep_forever)
    nodes = {"gate": node("router", branches=[{"default": True, "goto": "a"}]), "a": call("hang")}
    prior = PriorOutputs()
    with pytest.raises(ValueError):
        runtime.run(write_bundle(nodes), on_event=stall_and_stop, prior_outputs=prior)
    assert list(prior.banked.values()) == [{"_goto": "a"}]


@pytest.mark.anyio
async def test_long_lines_noise_and_a_flood_on_stderr(children):
    engine = script(
        "import sys\n"
        "sys.stderr.write('[NODE]  start\\n' * 200_000 + 'the reason')\n"
        "print('\\nnot json\\n[1]')\n"
        """print('{"event":"note","ts":1,"error":"%s"}' % ('x' * 5_000_000), end='')\n"""
        "sys.exit(2)"
    )
    trace = []
    with pytest.raises(RuntimeError, match=r"(?s)exited with code 2: .{0,20}the reason$") as caught:
        await Runtime(engine).arun("any.agent", on_event=trace.append)
    assert [(event.event, len(event.error)) for event in trace] == [("note", 5_000_000)]
    assert not isinstance(caught.value, RunError)


def test_an_engine_that_ignores_sigterm_is_killed(children):
    engine = script(
        "import signal, time\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        """print('{"event":"flow_start","ts":1}', flush=True)\n"""
        "time.sleep(100)"
    )
    with pytest.raises(ZeroDivisionError):
        Runtime(engine).run("any.agent", on_event=lambda event: 1 / 0)


def test_a_flow_that_never_waits_still_times_out(bundled):
    @bundled.tool("more")
    async def more():
        return {"next": [1]}

    forever = each("a", kind="loop", append_from="next", max_iterations=10**9)
    with pytest.raises(TimeoutError):
        bundled.run(write_bundle({"all": forever, "a": call("more")}), {"items": [1]}, timeout=0.1)


def test_a_map_whose_item_never_reaches_its_plain_tool_still_times_out(bundled):
    bundled.tool("pay")(lambda n: {})
    nodes = {"all": each("pay"), "pay": call("pay", f"retry:{10**9}", n="$.inputs.missing")}
    with pytest.raises(TimeoutError):
        bundled.run(write_bundle(nodes), {"items": [1, 2]}, timeout=0.1)


def test_a_map_takes_no_further_item_while_a_busy_loop_holds_its_cancellation():
    runtime, paid, is_paying, is_cancelled = Runtime(), [], threading.Event(), threading.Event()

    @runtime.tool("pay")
    def pay(n):
        paid.append(n)
        is_paying.set()
        is_cancelled.wait(100)
        time.sleep(0.01)
        return {}

    async def main():
        bundle = write_bundle({"all": each("pay"), "pay": call("pay", n="$.item")})
        task = asyncio.create_task(runtime.arun(bundle, {"items": [1, 2, 3]}))
        await asyncio.to_thread(is_paying.wait, 100)
        task.cancel()
        is_cancelled.set()
        time.sleep(0.2)
        await asyncio.wait([task])

    asyncio.run(main())
    assert paid == ["1"]


def test_run_awaits_the_coroutine_that_a_plain_callback_returns(bundled):
    async def note(event, label):
        await anyio.sleep(0)
        seen.append((label, event.event))

    bundle, seen, expected = write_bundle({"a": call("echo")}), [], []
    bundled.run(bundle, on_event=lambda event: expected.append(("x", event.event)))
    bundled.run(bundle, on_event=lambda event: note(event, "x"))
    assert seen == expected


@pytest.mark.anyio
async def test_skip_does_not_swallow_an_exit_that_comes_with_a_failure(bundled):
    class Exit(BaseException):
        pass

    started = anyio.Event()

    @bundled.tool("work")
    async def work(item):
        if item == "bad":
            await started.wait()
            raise ValueError("bad item")
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            raise Exit

    nodes = {"all": each("one", concurrency=2, on_error="skip"), "one": call("work", item="$.item")}
    with pytest.raises(Exit):
        await bundled.arun(write_bundle(nodes), {"items": ["ok", "bad"]})


@pytest.mark.parametrize("method", ["run", "arun"])
@pytest.mark.parametrize(
    ("name", "value"), [("on_event", []), ("prior_outputs", {}), ("timeout", "3")]
)
def test_an_argument_of_the_wrong_type_is_named(method, name, value):
    with pytest.raises(TypeError, match=f"{name} must be"):
        asyncio.run(getattr(Runtime(), method)("test.agent", **{name: value}))


def test_a_variable_that_is_not_text_is_named():
    with pytest.raises(TypeError, match=r"env\['OPENAI_API_KEY'\] must be a string"):
        Runtime(env={"OPENAI_API_KEY": None})


@pytest.mark.parametrize("engine", ["go"], indirect=True)
@pytest.mark.anyio
async def test_the_tool_port_is_quiet_and_closes_with_the_run(runtime, children, caplog):
    caplog.set_level("INFO", "uvicorn.access")
    await runtime.arun(write_bundle({"a": call("echo")}))

    assert caplog.messages == []
    with socket.socket() as late, pytest.raises(ConnectionRefusedError):
        late.connect(("127.0.0.1", httpx2.URL(children[0][1][-1].partition("=")[2]).port))


@pytest.mark.parametrize("engine", ["isolated"], indirect=True)
def test_an_event_with_a_lone_surrogate_is_not_lost(runtime):
    trace = []
    runtime.run(write_bundle({"a": call("echo")}), {"name": "\udcff"}, trace.append)
    assert trace[0].inputs == {"name": "\udcff"}
