"""Small aids that behave alike on asyncio and trio."""

import asyncio
import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio

from tracebus.concurrency import allow_ctrl_c, defer_ctrl_c, running_asyncio_loop

from ._failure import Failure


class Tasks:
    """Wraps a task group or a nursery. Ctrl-C reaches its tasks only at checkpoints."""

    def __init__(self, group: Any) -> None:
        self._group = group

    def start_soon(self, function: Callable[[], Awaitable[object]]) -> None:
        self._group.start_soon(_task, function)

    def cancel(self) -> None:
        self._group.cancel_scope.cancel()


async def _task(function: Callable[[], Awaitable[object]]) -> None:
    await function()


@asynccontextmanager
async def task_group() -> AsyncIterator[Tasks]:
    """A task group that raises its gravest error as itself, not in an exception group."""
    defer_ctrl_c(_task)
    # On trio, anyio would begin each task with a cancel scope of its own that Ctrl-C can break.
    on_asyncio = running_asyncio_loop() and asyncio.current_task()
    opened = anyio.create_task_group() if on_asyncio else sys.modules["trio"].open_nursery()
    try:
        async with opened as group:
            yield Tasks(group)
        return
    except BaseExceptionGroup as errors:
        gravest = min(errors.exceptions, key=_mildness)
    raise gravest


def _mildness(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return 0
    return 2 if isinstance(error, Failure) and not error.fatal else 1  # `on_error` may swallow it.


async def call_user(function: Callable[..., Any], *args: Any) -> Any:
    """Call a plain or async function of the user's, which Ctrl-C may interrupt anywhere."""
    allow_ctrl_c(call_user)
    result = function(*args)
    return await result if inspect.isawaitable(result) else result
