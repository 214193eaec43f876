"""Which run and which parent a step gets, across sessions, tasks and threads."""

import asyncio
import contextlib
import os
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest
from recorded import Folder, folders, only_folder

import acp
import tracebus
import tracebus.sinks


@acp.tool
def note(text):
    return text


def test_a_session_takes_the_arguments_of_init_and_more(tmp_path):
    options = {"trace_dir": tmp_path / "a/b", "tags": ["ci"], "metadata": {"user": 7}}
    with acp.session("v2", "gpt-4o", 1, ["search"], **options) as run:
        assert run.path == tmp_path / "a/b" / run.id
        meta = Folder(run.path).meta
    keys = ("agent_version", "llm", "seed", "tools", "tags", "metadata", "status")
    assert [meta[key] for key in keys] == [
        "v2",
        "gpt-4o",
        1,
        ["search"],
        ["ci"],
        {"user": 7},
        "active",
    ]
    assert Folder(run.path).meta["status"] == "success"


def test_the_folder_is_trace_dir_or_else_the_variable(monkeypatch):
    monkeypatch.setenv("TRACEBUS_DIR", "from variable")
    with acp.session() as first, acp.session(trace_dir="given") as second:
        pass
    assert (first.path.parent.name, second.path.parent.name) == ("from variable", "given")


def test_one_value_counts_as_a_list_of_one():
    seen = []
    with acp.session(tags="nightly", tools=note, sinks=seen.append):
        pass
    assert (seen[0].tags, seen[0].tools) == (("nightly",), ("note",))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sinks": ["print"]}, "this str is not callable. Pass a function"),
        ({"sinks": [tracebus.sinks.ConsoleSink]}, r"Pass an instance, ConsoleSink\(\)"),
        ({"durability": "always"}, "'batch', 'step' or 'fsync'"),
        ({"masking": ["sk-.*"]}, "tracebus.Masking"),
        ({"metadata": "user"}, "metadata must be a dict"),
        ({"seed": "42"}, "seed must be an integer"),
        ({"drain_timeout": -1}, "drain_timeout"),
    ],
)
def test_bad_options_are_refused_and_the_open_run_goes_on(finish, options, message):
    for start in (acp.init, acp.session):
        with pytest.raises((TypeError, ValueError), match=message):
            start(**options)
    note("still here")
    assert finish().column("output") == ["still here"]


def test_a_session_is_used_once_and_only_in_with():
    session = acp.session()
    with pytest.raises(RuntimeError, match=r"with tracebus\.session"):
        _ = session.id
    with session:
        pass
    with pytest.raises(RuntimeError, match="one run"), session:
        pass


@pytest.mark.anyio
async def test_overlapping_sessions_keep_their_steps_and_memory_apart():
    paths, error = {}, ValueError("boom")

    async def request(name):
        async with acp.session() as run:
            paths[name] = run.path
            acp.update_memory(name)
            for _ in range(3):
                await anyio.sleep(0)
                note(name)
            if name == "bad":
                raise error

    async def failing_request():
        with pytest.raises(ValueError) as raised:
            await request("bad")
        assert raised.value is error

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(request, "good")
        tasks.start_soon(failing_request)
    for name, status in (("good", "success"), ("bad", "failure")):
        folder = Folder(paths[name])
        assert folder.column("step_id", "output") == [(1, name), (2, name), (3, name)]
        assert (folder.memory("snap_001"), folder.meta["status"]) == (name, status)
    assert folder.meta["error"]["message"] == "boom"


def test_a_session_inside_a_run_is_a_run_of_its_own():
    acp.init()
    with acp.step("act"):
        with acp.session():
            note("inner")
        note("outer")
    acp.stop()
    outer, inner = folders()
    assert inner.column("output", "parent_id") == [("inner", None)]
    assert outer.column("output", "parent_id") == [("outer", 1), ({}, None)]


@pytest.mark.anyio
async def test_each_step_has_the_parent_of_its_own_task(finish):
    async def branch(name):
        async with acp.step("act", name=name):
            await anyio.sleep(0)
            acp.tool(f"in {name}")(int)()

    async with acp.step("reason"), anyio.create_task_group() as tasks:
        tasks.start_soon(branch, "a")
        tasks.start_soon(branch, "b")
    expected = {"reason": None, "a": "reason", "b": "reason", "in a": "a", "in b": "b"}
    assert finish().parents() == expected


@pytest.mark.anyio
async def test_a_task_that_outlives_its_step_and_its_session_keeps_both():
    go = anyio.Event()

    async def notify():
        await go.wait()
        note("late")

    async with anyio.create_task_group() as tasks:
        async with acp.session() as run, acp.step("act"):
            tasks.start_soon(notify)
        async with acp.session() as other:
            go.set()
            await anyio.wait_all_tasks_blocked()
    await tracebus.aflush()
    assert Folder(run.path).parents() == {"act": None, "note": "act"}
    assert Folder(run.path).meta["step_count"] == 2
    assert Folder(other.path).steps == []


def test_bare_threads_find_the_run_of_init(finish):
    @acp.boundary
    def work(number):
        return note(number)

    with acp.step("reason"), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(100))) == list(range(100))
    steps = {step["step_id"]: step for step in finish().steps}
    assert sorted(steps) == list(range(1, 202))
    for step in steps.values():
        if step["name"] == "note":
            assert steps[step["parent_id"]]["input"] == {"number": step["output"]}
        else:
            assert step["parent_id"] is None


@pytest.mark.anyio
async def test_to_thread_keeps_the_parent(finish):
    async with acp.step("act"):
        await anyio.to_thread.run_sync(note, "x")
    assert finish().parents() == {"note": "act", "act": None}


def test_a_bare_thread_is_outside_a_session_and_warns_once(caplog):
    with acp.session(), ThreadPoolExecutor(1) as pool:
        assert list(pool.map(note, "ab")) == ["a", "b"]
    assert only_folder().steps == []
    (warning,) = caplog.messages
    assert "'note'" in warning and "tracebus.bind" in warning


def test_a_bare_thread_raises_beside_a_strict_session():
    with (
        acp.session(strict=True),
        ThreadPoolExecutor(1) as pool,
        pytest.raises(RuntimeError, match=r"tracebus\.bind"),
    ):
        pool.submit(note, "a").result()


def test_bind_carries_the_run_and_the_step_into_threads():
    meeting = threading.Barrier(4)

    def work(number):
        meeting.wait(20)
        return note(number)

    async def async_work():
        return note("async")

    with acp.session(), acp.step("act"), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(acp.bind(work), range(4))) == [0, 1, 2, 3]
        assert pool.submit(asyncio.run, acp.bind(async_work)()).result() == "async"
    assert only_folder().column("name", "parent_id") == [("note", 1)] * 5 + [("act", None)]


def test_init_again_closes_the_old_run_and_starts_afresh():
    acp.init()
    acp.update_memory("old")
    note("first")
    acp.init()
    note("second")
    acp.stop()
    acp.stop()
    note("unrecorded")
    old, new = folders()
    assert (old.meta["status"], old.meta["termination_reason"]) == ("success", "restarted")
    assert new.column("step_id", "snapshot_id", "output") == [(1, None, "second")]


def test_strict_mode_refuses_a_second_init_a_spare_stop_and_stray_calls():
    calls = []
    acp.init(strict=True)
    with pytest.raises(RuntimeError, match=r"tracebus\.stop\(\)"):
        acp.init()
    acp.stop()
    for stray in (acp.stop, lambda: acp.update_memory([]), acp.tool(lambda: calls.append(1))):
        with pytest.raises(RuntimeError, match="no active run"):
            stray()
    assert not calls


@pytest.mark.parametrize(
    ("reason", "status"),
    [("error", "failure"), ("failure", "failure"), ("stopped", "stopped"), ("done", "success")],
)
def test_the_reason_of_stop_gives_the_status(reason, status):
    acp.init()
    acp.stop(reason)
    meta = only_folder().meta
    assert (meta["status"], meta["termination_reason"]) == (status, reason)


def test_a_step_around_stop_is_not_lost():
    acp.init()
    with acp.step("terminate"):
        acp.stop()
    acp.flush()
    assert only_folder().column("phase") == ["terminate"]
    assert only_folder().meta["step_count"] == 1


@pytest.mark.anyio
async def test_stop_inside_a_session_closes_that_run_and_its_sinks_still_drain():
    seen = []

    async def sink(event):
        seen.append(type(event).__name__)

    async with acp.session(sinks=[sink]):
        acp.stop("error")
        note("unrecorded")
    assert (only_folder().meta["status"], only_folder().steps) == ("failure", [])
    assert seen == ["RunStarted", "RunFinished"]


def test_a_run_keeps_writing_where_it_began(tmp_path):
    Path("elsewhere").mkdir()
    with acp.session():
        acp.tool(os.chdir)("elsewhere")
        note("after")
    assert only_folder(tmp_path / "traces").column("name") == ["chdir", "note"]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("code", "status"), [(0, "success"), (None, "success"), (2, "failure")])
def test_sys_exit_ends_a_session_by_its_code(code, status):
    with pytest.raises(SystemExit), acp.session():
        raise SystemExit(code)
    assert only_folder().meta["status"] == status


@pytest.mark.anyio
async def test_a_session_in_an_async_generator_can_be_closed_by_another_task():
    async def close(stream):
        await stream.aclose()

    seen = []

    async def sink(event):
        await anyio.sleep(0)
        seen.append(type(event).__name__)

    async def endpoint():
        async with (
            tracebus.subscribe(sink, types=tracebus.Notice),
            tracebus.listen(),
            acp.session(sinks=[sink]),
            acp.step("act"),
        ):
            yield "chunk"
            yield "never"

    stream = endpoint()
    await anext(stream)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(close, stream)
    note("outside any run")
    await tracebus.aflush()
    folder = only_folder()
    assert folder.column("name", "status") == [("act", "cancelled")]
    assert (folder.meta["status"], folder.meta["termination_reason"]) == ("success", "closed_early")
    assert seen == ["RunStarted", "StepStarted", "StepFinished", "RunFinished"]


@pytest.mark.anyio
async def test_a_cancelled_session_is_whole_on_disk_and_in_its_sinks():
    seen = []

    async def slow(event):
        await anyio.sleep(0.005)
        seen.append(event.seq)

    with anyio.CancelScope() as scope:
        async with acp.session(sinks=[slow]):
            for number in range(5):
                note(number)
            scope.cancel()
            await anyio.sleep_forever()
    assert scope.cancelled_caught and seen == list(range(1, 13))
    assert (only_folder().meta["status"], only_folder().meta["step_count"]) == ("failure", 5)


@pytest.mark.parametrize("turns", range(6))
def test_cancelling_every_asyncio_task_at_any_point_still_drains(turns):
    seen = []

    async def sink(event):
        seen.append(event.seq)

    async def request():
        async with acp.session(sinks=[sink]):
            note("a")
            await asyncio.sleep(60)

    async def main():
        task = asyncio.create_task(request())
        for _ in range(turns + 1):
            await asyncio.sleep(0.001 * (turns > 3))
        for _ in range(2):
            for other in asyncio.all_tasks() - {asyncio.current_task()}:
                other.cancel()
            await asyncio.sleep(0)
        with contextlib.suppress(asyncio.CancelledError):
            await task
        assert task.cancelled()

    asyncio.run(main())
    meta = only_folder().meta
    assert meta["status"] == "failure"
    assert seen == list(range(1, 3 + 2 * meta["step_count"]))


@pytest.mark.anyio
async def test_a_coroutine_can_be_closed_inside_a_session():
    @types.coroutine
    def pause():
        yield "paused"

    async def request():
        async with tracebus.subscribe(id), acp.session(), acp.step("act"):
            await pause()

    coroutine = request()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(coroutine.send, None).result() == "paused"
    coroutine.close()
    assert only_folder().column("status") == ["cancelled"]
