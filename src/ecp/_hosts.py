"""Where hooks run: a plain one with no loop in its thread, an async one always on the same loop."""

import atexit
import os
import sys
from collections.abc import Awaitable, Callable, Coroutine
from functools import cache
from inspect import isawaitable, iscoroutinefunction
from typing import Any, TypeVar

from ecp._sigterm import OrderlyExit
from ecp.decorators import Result
from tracebus import concurrency

T = TypeVar("T")

# How long cancelled tasks get to unwind.
CLEAN_UP_SECONDS = 0.25

_hook_loop = concurrency.BackgroundLoop("ecp hook loop", follow_policy=True)


class Exhausted(RuntimeError):
    """Carries a hook's StopIteration, its cause, which cannot pass through a coroutine."""


def _call_plain(hook: Callable[..., Any], *args: object) -> Any:
    try:
        return hook(*args)
    except StopIteration as error:
        raise Exhausted from error


def on_hook_loop(awaitable: Awaitable[Any]) -> concurrency.BackgroundCall:
    """Start *awaitable* on the asyncio loop that lasts as long as the process."""
    return _hook_loop.start(concurrency.BackgroundCall(_await_on_hook_loop, awaitable))


async def _await_on_hook_loop(awaitable: Awaitable[T]) -> T:
    _cancel_tasks_at_exit(sys.modules["asyncio"].get_running_loop())
    return await awaitable


@cache
def _cancel_tasks_at_exit(loop: Any) -> None:
    """As ``asyncio.run`` does at its end, so that their ``finally`` blocks run."""
    asyncio, pid, done = sys.modules["asyncio"], os.getpid(), concurrency.Signal()

    def cancel_tasks() -> None:
        tasks = asyncio.all_tasks()
        for task in tasks:
            task.cancel()
        asyncio.gather(*tasks, return_exceptions=True).add_done_callback(lambda _: done.set())

    @atexit.register
    def clean_up() -> None:
        if pid == os.getpid():
            loop.call_soon_threadsafe(cancel_tasks)
            done.wait(CLEAN_UP_SECONDS)


def finish_on_hook_loop(returned: Any) -> Any:
    """Block until *returned* has its value, if it is awaitable."""
    return on_hook_loop(returned).result() if isawaitable(returned) else returned


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, as the dispatcher's do with a :class:`BlockingHost`."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise AssertionError("The coroutine needs an event loop.")


class BlockingHost:
    """For a transport with no loop. Plain hooks run right on its thread."""

    def __init__(self, orderly_exit: OrderlyExit) -> None:
        self._orderly_exit = orderly_exit

    async def call(self, hook: Callable[..., Any], *args: object) -> Any:
        returned = self._orderly_exit.call_killable(_call_plain, hook, *args)
        return returned if type(returned) is Result else finish_on_hook_loop(returned)

    async def wait(self, waits: concurrency.Waits) -> None:
        concurrency.block(waits)


class LoopHost:
    """For a transport on asyncio or trio. *start_plain* finds a thread for a plain hook.

    Async hooks run on the transport's loop, or with *apart* on the hooks' own, where one that
    blocks cannot hold up the transport.
    """

    def __init__(
        self,
        start_plain: Callable[
            [concurrency.BackgroundCall], concurrency.BackgroundCall
        ] = concurrency.unlimited_pool.start,
        *,
        apart: bool = False,
    ) -> None:
        self._start_plain = start_plain
        self._apart = apart

    async def call(self, hook: Callable[..., Any], *args: object) -> Any:
        if iscoroutinefunction(hook):
            returned = hook(*args)
        else:
            call = self._start_plain(concurrency.BackgroundCall(_call_plain, hook, *args))
            returned = await call.async_result()
            if type(returned) is Result or not isawaitable(returned):
                return returned
        return await (on_hook_loop(returned).async_result() if self._apart else returned)

    async def wait(self, waits: concurrency.Waits) -> None:
        await concurrency.suspend(waits, shield=True)
