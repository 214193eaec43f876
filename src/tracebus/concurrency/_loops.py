"""One face for asyncio's and trio's loops, neither of which is imported here.

`call_soon` and `spawn` are safe from any thread, and raise RuntimeError once the loop has closed.
`sleep` hands *on_wake* a function that any thread may call, and suspends the task until one does.

Tasks start detached. A task group would put a cancel scope around the user's block, and inside an
async generator that cancels the caller on asyncio and crashes trio.
"""

import contextlib
import sys
from collections.abc import Callable, Coroutine
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from tracebus.concurrency._threads import os_thread_id

if TYPE_CHECKING:
    import asyncio

Callback = Callable[[], object]
TaskBody = Callable[[], Coroutine[Any, Any, None]]


# asyncio refers to its tasks only weakly.
_tasks: "set[asyncio.Task[None]]" = set()


class AsyncioLoop:
    """Made on the thread that runs *loop*."""

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._loop = loop
        self.thread_id = os_thread_id()

    def call_soon(self, callback: Callback) -> None:
        self._loop.call_soon_threadsafe(callback, context=Context())

    def create_task(self, body: TaskBody, context: Context) -> "asyncio.Task[None]":
        """Only on the loop's own thread."""
        task = self._loop.create_task(body(), name="tracebus", context=context)
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
        return task

    def spawn(self, body: TaskBody) -> None:
        started = False

        async def run() -> None:
            nonlocal started
            started = True
            await body()

        def start(cancelled_task: object = None) -> None:
            if not started:  # A task that is cancelled before its first turn never ran the body.
                self.create_task(run, Context()).add_done_callback(start)

        self.call_soon(start)

    async def sleep(self, on_wake: Callable[[Callback], None], timeout: float | None) -> None:
        asyncio = sys.modules["asyncio"]
        woken = self._loop.create_future()

        def resolve() -> None:
            try:
                woken.set_result(None)
            except asyncio.InvalidStateError:  # Ctrl-C could cancel it right after any check.
                return

        def wake() -> None:
            # From a task of the same loop, there is no need to write to its wake-up socket.
            if running_asyncio_loop() is self._loop and asyncio.current_task(self._loop):
                resolve()
            elif not woken.done():
                self.call_soon(resolve)

        on_wake(wake)
        timer = None if timeout is None else self._loop.call_later(timeout, resolve)
        try:
            await woken
        finally:
            if timer:
                timer.cancel()


class _TrioLoop:
    def __init__(self) -> None:
        self._trio = sys.modules["trio"]
        self._token = self._trio.lowlevel.current_trio_token()
        self.thread_id = os_thread_id()

    def call_soon(self, callback: Callback) -> None:
        self._token.run_sync_soon(callback)

    def spawn(self, body: TaskBody) -> None:
        def create_task() -> None:
            # An exception here would crash trio, which refuses new tasks while it shuts down.
            with contextlib.suppress(RuntimeError):
                self._trio.lowlevel.spawn_system_task(body, name="tracebus")

        self.call_soon(create_task)

    async def sleep(self, on_wake: Callable[[Callback], None], timeout: float | None) -> None:
        woken = self._trio.Event()
        on_wake(partial(self.call_soon, woken.set))
        with contextlib.nullcontext() if timeout is None else self._trio.move_on_after(timeout):
            await woken.wait()


EventLoop = AsyncioLoop | _TrioLoop


def running_asyncio_loop() -> "asyncio.AbstractEventLoop | None":
    """The asyncio loop that is running on this thread, if any."""
    # The attribute is missing while another thread imports asyncio.
    get_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return get_loop() if get_loop else None


def current_loop() -> EventLoop | None:
    """The loop of the calling task, or None outside asyncio and trio tasks."""
    loop = running_asyncio_loop()
    if loop and sys.modules["asyncio"].current_task(loop):
        return AsyncioLoop(loop)
    if "trio" in sys.modules:
        with contextlib.suppress(AttributeError, RuntimeError):
            sys.modules["trio"].lowlevel.current_task()
            return _TrioLoop()
    return None
