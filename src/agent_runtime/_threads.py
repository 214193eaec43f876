"""Threads for plain tools.

They are shared by all runs and loops, and are daemons, so a tool that outlives a cancelled run
cannot keep the program from exiting. A call costs half of what `anyio.to_thread` does, which
in a flow of quick tools is most of the time taken.
"""

import asyncio
import contextlib
import contextvars
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any

import anyio

from ._concurrency import asyncio_loop, threadsafe_caller

_IDLE_SECONDS = 10

_Inbox = queue.SimpleQueue[tuple[Callable[[], None], Callable[[], object]]]
# The inboxes of the idle threads. Whoever pops one has that thread.
_idle: dict[_Inbox, None] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def forget_async_library() -> None:
    """In a context that has moved to another thread, drop the note of which loop is running."""
    if sniffio := sys.modules.get("sniffio"):
        sniffio.current_async_library_cvar.set(None)


class Threads:
    """Runs functions for the current loop, at most *limit* at once."""

    def __init__(self, limit: int) -> None:
        self._room = anyio.Semaphore(limit, fast_acquire=True)
        self._on_loop = threadsafe_caller()
        self._new_event = asyncio.Event if asyncio_loop() else anyio.Event

    async def run(self, function: Callable[[], Any]) -> Any:
        """Call *function* in a copy of this context. If cancelled, leave it to finish."""
        context, done = contextvars.copy_context(), self._new_event()
        result: Any = None
        error: BaseException | None = None

        def call() -> None:
            nonlocal result, error
            try:
                context.run(forget_async_library)
                result = context.run(function)
            except BaseException as raised:
                error = raised

        await self._room.acquire()
        try:
            _idle_inbox().put((call, lambda: self._on_loop(done.set)))
            await done.wait()
        finally:
            self._room.release()
        if error is not None:
            raise error
        return result


def _idle_inbox() -> _Inbox:
    try:
        return _idle.popitem()[0]
    except KeyError:
        inbox: _Inbox = queue.SimpleQueue()
    threading.Thread(target=_work, args=(inbox,), name="flow-tool", daemon=True).start()
    return inbox


def _work(inbox: _Inbox) -> None:
    while True:
        try:
            call, report = inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            if _idle.pop(inbox, True) is None:
                return
            continue  # Somebody has just taken this thread.
        call()
        _idle[inbox] = None
        with contextlib.suppress(RuntimeError):  # The run was cancelled, and its loop has ended.
            report()
        del call, report
