"""A call that is made on another thread or loop, and whose outcome anyone can wait for."""

import sys
from collections.abc import Callable
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from tracebus.concurrency._loops import AsyncioLoop
from tracebus.concurrency._waiting import Signal

if TYPE_CHECKING:
    import asyncio


class BackgroundCall:
    """``function(*args)`` in a copy of the current context, for a pool or a loop to start."""

    __slots__ = ("_args", "_error", "_function", "_loop", "_task", "_value", "context", "done")

    def __init__(self, function: Callable[..., Any], *args: object) -> None:
        self._function, self._args = function, args
        self._value: Any = None
        self._error: BaseException | None = None
        self._loop: AsyncioLoop | None = None
        self._task: asyncio.Task[None] | None = None
        self.done = Signal()
        self.context = copy_context()
        # sniffio would go on naming the caller's loop.
        library = getattr(sys.modules.get("sniffio"), "current_async_library_cvar", None)
        if library and library.get():
            self.context.run(library.set, None)

    def run(self) -> None:
        """Call a plain function on this thread. Setting ``done`` is left to the caller."""
        try:
            self._value = self.context.run(self._function, *self._args)
        except BaseException as error:
            self._error = error

    def start_on(self, loop: AsyncioLoop) -> None:
        """Call an async function in a task of *loop*."""

        def create_task() -> None:
            self._task = loop.create_task(self._run_async, self.context)
            self._task.add_done_callback(self._end_if_never_started)

        self._loop = loop
        loop.call_soon(create_task)

    async def _run_async(self) -> None:
        try:
            self._value = await self._function(*self._args)
        except BaseException as error:
            self._error = error
        self.done.set()

    def _end_if_never_started(self, task: object = None) -> None:
        if not self.done.is_set:
            self._error = sys.modules["asyncio"].CancelledError()
            self.done.set()

    def cancel(self) -> None:
        """Cancel the task, from any thread. ``done`` is set once it has unwound, or never began."""
        if self._loop:
            self._loop.call_soon(self._cancel_task)
        else:
            self._end_if_never_started()

    def _cancel_task(self) -> None:
        if self._task:
            self._task.cancel()
        else:
            self._end_if_never_started()

    def result(self) -> Any:
        """Block until the call is done, and return or raise what it did."""
        self.done.wait()
        if self._error is not None:
            raise self._error
        return self._value

    async def async_result(self) -> Any:
        """Like `result`, in a task. Cancelling this leaves the call running."""
        await self.done.async_wait()
        return self.result()
