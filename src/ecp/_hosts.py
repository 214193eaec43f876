"""Where hooks run: a plain one with no loop in its thread, an async one always on the same loop."""

from collections.abc import Awaitable, Callable, Coroutine
from inspect import isawaitable, iscoroutinefunction
from typing import Any, TypeVar

from ecp._jobs import Exhausted, HookJob, on_hook_loop, on_thread
from ecp._sigterm import OrderlyExit
from ecp.decorators import Result
from tracebus.concurrency import Waits, block, suspend

T = TypeVar("T")


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable


def finish_on_hook_loop(returned: Any) -> Any:
    """Block until *returned* has its value, if it is awaitable."""
    return on_hook_loop(_awaited, returned).result() if isawaitable(returned) else returned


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
        try:
            returned = self._orderly_exit.call_killable(hook, *args)
        except StopIteration as error:
            raise Exhausted from error
        return returned if type(returned) is Result else finish_on_hook_loop(returned)

    async def wait(self, waits: Waits) -> None:
        block(waits)


class LoopHost:
    """For a transport on asyncio or trio. *start_plain* finds a thread for a plain hook.

    Async hooks run on the transport's loop, or with *apart* on the hooks' own, where one that
    blocks cannot hold up the transport.
    """

    def __init__(
        self, start_plain: Callable[[HookJob], HookJob] = on_thread, *, apart: bool = False
    ):
        self._start_plain = start_plain
        self._apart = apart

    async def call(self, hook: Callable[..., Any], *args: object) -> Any:
        if iscoroutinefunction(hook):
            returned = hook(*args)
        else:
            returned = await self._start_plain(HookJob(hook, *args)).async_result()
            if type(returned) is Result or not isawaitable(returned):
                return returned
        return await (on_hook_loop(_awaited, returned).async_result() if self._apart else returned)

    async def wait(self, waits: Waits) -> None:
        await suspend(waits, shield=True)
