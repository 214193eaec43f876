"""An asyncio loop on a daemon thread, which lasts as long as the process.

- It starts on first use, and again in a forked child. The child keeps its parent's loops, unused:
  collecting one would disturb the selector that they share.
- It is created on its own thread, because gevent's selector belongs to the thread that made it.
- A task that blocks on another call to the same `BackgroundLoop` holds up its own loop. So that
  call, and all that it starts, goes to the next loop of a series.
- `pause` ends a loop's thread, and `resume` runs the same loop on a new one. What is asked of the
  loop in between waits in it.
"""

import contextlib
import math
import os
import threading
from _queue import SimpleQueue  # `queue.SimpleQueue` may be gevent's.
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from tracebus.concurrency._calls import BackgroundCall
from tracebus.concurrency._loops import AsyncioLoop
from tracebus.concurrency._pool import ThreadPool
from tracebus.concurrency._threads import (
    expect_end,
    os_lock,
    os_thread_id,
    park_at_exit,
    start_thread,
    this_thread,
)

T = TypeVar("T")


class BackgroundLoop:
    """*name* is that of its thread.

    *executor_threads* are started with the loop and kept, for work during exit, when no thread can
    start. With *follow_policy* the loop is of the kind that the program chose, such as uvloop.
    """

    def __init__(self, name: str, *, executor_threads: int = 0, follow_policy: bool = False):
        self._name = name
        self._executor_threads = executor_threads
        self._follow_policy = follow_policy
        self._loops: dict[tuple[int, int], AsyncioLoop] = {}  # By process id and depth.
        self._runners: dict[tuple[int, int], _LoopRunner] = {}
        self._depth = ContextVar(f"{name} depth", default=0)

    def get(self, depth: int = 0) -> AsyncioLoop:
        """The running loop. Raises RuntimeError if no thread can start."""
        key = os.getpid(), depth
        if key not in self._loops:
            import asyncio

            create = asyncio.new_event_loop if self._follow_policy else asyncio.SelectorEventLoop
            outcome: SimpleQueue[Exception | None] = SimpleQueue()
            start_thread(self._name, partial(self._serve, key, create, outcome.put))
            if error := outcome.get():
                raise error
        return self._loops[key]

    def start(self, call: BackgroundCall) -> BackgroundCall:
        """Run *call* in a task, on a loop that the caller does not hold up by waiting for it."""
        depth = self._depth.get()
        for (pid, its_depth), loop in self._loops.copy().items():
            if loop.thread_id == os_thread_id() and pid == os.getpid():
                depth = its_depth + 1
        call.context.run(self._depth.set, depth)
        call.start_on(self.get(depth))
        return call

    def pause(self) -> None:
        """For a fork. Nothing on the loop may depend on staying on one thread."""
        for runner in self._own_runners():
            runner.pause()

    def resume(self) -> None:
        for runner in self._own_runners():
            runner.resume()

    def _own_runners(self) -> "list[_LoopRunner]":
        return [runner for (pid, _), runner in self._runners.copy().items() if pid == os.getpid()]

    def _serve(
        self, key: tuple[int, int], create: Callable[[], Any], report: Callable[[Any], None]
    ) -> None:
        pool = ThreadPool(f"{self._name} worker")
        try:
            loop = create()
        except Exception as error:
            return report(error)
        loop.set_default_executor(_PoolExecutor(pool))
        # In debug mode, asyncio would blame our callbacks for the time they wait for the GIL.
        loop.slow_callback_duration = math.inf
        mine = AsyncioLoop(loop)
        if self._loops.setdefault(key, mine) is not mine:  # Another caller was quicker.
            loop.close()
            return report(None)
        with contextlib.suppress(RuntimeError):  # The pool tries again when it has work.
            pool.reserve(self._executor_threads)
        park_at_exit(mine.call_soon)
        self._runners[key] = runner = _LoopRunner(self._name, loop, mine)
        report(None)
        runner.run()


class _LoopRunner:
    """Keeps an asyncio loop running, on one thread at a time. Made on the first of them."""

    def __init__(self, name: str, loop: Any, face: AsyncioLoop) -> None:
        self._name, self._loop, self._face = name, loop, face
        self._thread: threading.Thread | None = this_thread()
        self._lock = os_lock()
        self._pausing = self._paused = False

    def run(self) -> None:
        self._face.thread_id = os_thread_id()
        while True:
            # When a task raises one of these two, it also leaves through the loop.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
            with self._lock:
                if self._pausing:
                    self._paused, self._face.thread_id = True, 0
                    return

    def pause(self) -> None:
        self._pausing = True
        self._face.call_soon(self._loop.stop)
        expect_end(self._thread)

    def resume(self) -> None:
        with self._lock:
            self._pausing = False
            if self._paused:
                self._thread = start_thread(self._name, self.run)
                self._paused = False


class _PoolExecutor(ThreadPoolExecutor):
    """A pool in the only form that asyncio takes. The stock executor refuses work during exit."""

    def __init__(self, pool: ThreadPool) -> None:
        super().__init__()
        self._pool = pool

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> T | None:
            return fn(*args, **kwargs) if future.set_running_or_notify_cancel() else None

        def settle() -> None:
            if not future.cancelled():
                try:
                    future.set_result(call.result())
                except BaseException as error:
                    future.set_exception(error)

        call = BackgroundCall(run)
        call.done.then(settle)  # By then its thread is idle, so a fork that follows can end it.
        self._pool.start(call)
        return future
