"""Running the async implementation for a caller that blocks.

The work goes to a background asyncio loop that lasts as long as the process. So it makes no
difference whether the caller has a loop, and async tools can keep loop-bound clients between
runs. Meanwhile the caller's thread does whatever is handed back to it.
"""

import asyncio
import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from ._threads import forget_async_library

T = TypeVar("T")
HandBack = Callable[[Callable[[], None]], Awaitable[None]]

# An async tool that calls `run` blocks its own loop, so the inner run takes the next loop.
_level = contextvars.ContextVar("agent_runtime_loop_level", default=0)
_loops: dict[int, tuple[threading.Thread, asyncio.AbstractEventLoop]] = {}
_lock = threading.Lock()


def run_blocking(main: Callable[[HandBack], Awaitable[T]]) -> T:
    """Run *main* in a copy of the caller's context. Ctrl-C cancels it and awaits its clean-up."""
    context = contextvars.copy_context()
    return _BlockingRun(context.run(_choose_loop), main).run(context)


class _BlockingRun(Generic[T]):
    _task: "asyncio.Task[None] | None" = None
    _result: T

    def __init__(
        self, loop: asyncio.AbstractEventLoop, main: Callable[[HandBack], Awaitable[T]]
    ) -> None:
        self._loop = loop
        self._main = main
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._error: BaseException | None = None
        self._finished = False

    def run(self, context: contextvars.Context) -> T:
        try:
            self._loop.call_soon_threadsafe(self._start, context=context)
            while chore := self._inbox.get():
                self._do(*chore)
        except BaseException:
            self._loop.call_soon_threadsafe(self._cancel)
            while not self._finished:
                self._inbox.get()
            raise
        if self._error is not None:
            raise self._error
        return self._result

    def _start(self) -> None:
        self._task = self._loop.create_task(self._guarded())
        self._task.add_done_callback(self._finish)

    def _cancel(self) -> None:
        if self._task:
            self._task.cancel()
        else:  # Ctrl-C came before the start was asked for.
            self._finish(None)

    def _finish(self, task: object) -> None:
        self._finished = True
        self._inbox.put(None)

    async def _guarded(self) -> None:
        try:
            self._result = await self._main(self._hand_back)
        except BaseException as error:
            self._error = error

    async def _hand_back(self, function: Callable[[], None]) -> None:
        done = self._loop.create_future()
        self._inbox.put((function, done))
        if error := await done:
            raise error

    def _do(self, function: Callable[[], None], done: "asyncio.Future[Any]") -> None:
        outcome = None
        try:
            function()
        except Exception as error:
            if done.done():  # The run timed out meanwhile, so nobody else would see this.
                raise
            outcome = error
        self._loop.call_soon_threadsafe(lambda: None if done.done() else done.set_result(outcome))


def _choose_loop() -> asyncio.AbstractEventLoop:
    forget_async_library()
    with _lock:
        here = [n for n, (thread, _) in _loops.items() if thread is threading.current_thread()]
        level = here[0] + 1 if here else _level.get()
        _level.set(level)
        if level not in _loops:
            loop = asyncio.new_event_loop()
            thread = threading.Thread(target=_serve, args=(loop,), name="flows", daemon=True)
            thread.start()
            _loops[level] = thread, loop
        return _loops[level][1]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    # anyio keeps its worker threads for as long as the loop's first task lives.
    forever = loop.create_task(asyncio.Event().wait())
    while True:
        # These two also leave through the loop, after reaching the run whose tool raised them.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_until_complete(forever)


_inherited: list[object] = []


def _forget_loops() -> None:
    global _lock
    _lock = threading.Lock()
    _inherited.append(_loops.copy())  # Finalising them would disturb the parent's selectors.
    _loops.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loops)
