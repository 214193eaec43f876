"""The background loop and the thread pool."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import anyio
import pytest
from recorded import eventually, run_program

from tracebus.concurrency import (
    BackgroundCall,
    BackgroundLoop,
    _pool,
    run_in_thread,
    unlimited_pool,
)

loop = BackgroundLoop("test loop")


def threads_named(name):
    return [thread for thread in threading.enumerate() if thread.name == name]


def refuse_threads(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)


def test_a_call_that_blocks_its_loop_takes_the_next_one_even_by_way_of_a_thread():
    async def here():
        return [threading.current_thread()]

    def on_thread():
        return loop.start(BackgroundCall(here)).result()

    async def inner():
        return await here() + await unlimited_pool.start(BackgroundCall(on_thread)).async_result()

    async def outer():
        return await here() + loop.start(BackgroundCall(inner)).result()

    first, second, third = loop.start(BackgroundCall(outer)).result()
    assert first is not second is third
    assert on_thread() == [first]


def test_callers_that_start_a_loop_at_once_get_the_same_one():
    fresh, together = BackgroundLoop("raced loop"), threading.Barrier(8)

    def get(_):
        together.wait(20)
        return fresh.get()

    with ThreadPoolExecutor(8) as callers:
        assert len(set(callers.map(get, range(8)))) == 1
    eventually(lambda: len(threads_named("raced loop")) == 1)


def test_a_call_that_is_cancelled_before_its_first_turn_still_ends():
    release = threading.Event()
    loop.get().call_soon(lambda: release.wait(20))
    call = loop.start(BackgroundCall(asyncio.sleep, 100))
    call.cancel()
    release.set()
    with pytest.raises(asyncio.CancelledError):
        call.result()


def test_a_slow_callback_of_ours_draws_no_warning_in_development_mode():
    source = """
        import time, tracebus

        async def sink(event):
            time.sleep(0.15)

        tracebus.init(sinks=[sink])
    """
    assert run_program(source, env={"PYTHONDEVMODE": "1"}).stderr == ""


def test_a_pool_keeps_its_limit_and_only_its_reserve_outlasts_idleness(monkeypatch):
    monkeypatch.setattr(_pool, "_IDLE_SECONDS", 0.01)
    pool, three = _pool.ThreadPool("limited worker", limit=3), threading.Barrier(3)
    pool.reserve(1)

    def meet():
        three.wait(20)
        return len(threads_named("limited worker"))

    calls = [pool.start(BackgroundCall(meet)) for _ in range(9)]
    assert max(call.result() for call in calls) == 3
    eventually(lambda: len(threads_named("limited worker")) == 1)
    refuse_threads(monkeypatch)
    calls = [pool.start(BackgroundCall(abs, -number)) for number in range(5)]
    assert [call.result() for call in calls] == list(range(5))


def test_a_fork_ends_threads_that_are_still_starting_and_leaves_busy_ones(monkeypatch):
    pool, began, finish = _pool.ThreadPool("forked worker"), threading.Event(), threading.Event()
    busy = pool.start(BackgroundCall(lambda: began.set() or finish.wait()))
    began.wait()
    work = pool._work
    monkeypatch.setattr(pool, "_work", lambda: time.sleep(0.1) or work())
    monkeypatch.setattr(_pool, "FORK_PATIENCE_SECONDS", 600)
    pool.reserve(3)
    pool._dismiss_idle_threads()
    assert pool._threads == 1
    pool.reserve(0)
    finish.set()
    assert busy.result()


def test_a_pool_that_can_get_no_thread_says_so(monkeypatch):
    refuse_threads(monkeypatch)
    with pytest.raises(RuntimeError, match="can't start"):
        _pool.ThreadPool("absent worker").start(BackgroundCall(int))


@pytest.mark.anyio
@pytest.mark.parametrize("shield", [True, False])
async def test_work_on_a_thread_sees_the_context_and_is_awaited_only_if_shielded(shield):
    user, release, seen = ContextVar("user"), threading.Event(), []
    user.set("ada")

    def work():
        release.wait(0.05 if shield else 20)
        seen.append(user.get())

    with anyio.CancelScope() as scope:
        scope.cancel()
        await run_in_thread(work, shield=shield)
    assert seen == (["ada"] if shield else [])
    release.set()
    eventually(lambda: seen == ["ada"])
