"""Small aids that behave alike on asyncio and trio."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import anyio.abc
import anyio.lowlevel

from ._failure import Failure


@asynccontextmanager
async def task_group() -> AsyncIterator[anyio.abc.TaskGroup]:
    """A task group that raises its first error as itself, not in an exception group.

    An error that ends the run goes before any that `on_error` could swallow.
    """
    try:
        async with anyio.create_task_group() as group:
            yield group
        return
    except BaseExceptionGroup as errors:
        first = min(errors.exceptions, key=lambda e: isinstance(e, Failure) and not e.fatal)
    raise first


def asyncio_loop() -> asyncio.AbstractEventLoop | None:
    """Return the current loop, or None on trio."""
    loop = anyio.lowlevel.current_token().native_token
    return loop if isinstance(loop, asyncio.AbstractEventLoop) else None


def threadsafe_caller() -> Callable[..., object]:
    """Return a function by which any thread can have the current loop call a function soon."""
    loop: Any = anyio.lowlevel.current_token().native_token
    call: Callable[..., object] = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon
    return call
