"""Running the async implementation for a caller that blocks.

The work goes to a background asyncio loop that lasts as long as the process. So it makes no
difference whether the caller has a loop, and async tools can keep loop-bound clients between
runs. Meanwhile the caller's thread does whatever is handed back to it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tracebus.concurrency import BackgroundCall, BackgroundLoop, Inbox

T = TypeVar("T")
HandBack = Callable[[Callable[[], None]], Awaitable[None]]
# A function for the caller's thread, and where its exception, or None, is awaited.
_Chore = tuple[Callable[[], None], asyncio.Future[Exception | None]]

_loop = BackgroundLoop("flows", follow_policy=True)


def run_blocking(main: Callable[[HandBack], Awaitable[T]]) -> T:
    """Run *main* in a copy of the caller's context. Ctrl-C cancels it and awaits its clean-up."""
    chores: Inbox[_Chore | None] = Inbox()

    async def hand_back(function: Callable[[], None]) -> None:
        outcome = asyncio.get_running_loop().create_future()
        chores.put((function, outcome))
        if error := await outcome:
            raise error

    call = BackgroundCall(main, hand_back)
    call.done.then(lambda: chores.put(None))
    try:
        _loop.start(call)
        while chore := chores.get():
            _do(chore)
    except BaseException:
        call.cancel()
        call.done.wait()
        raise
    result: T = call.result()
    return result


def _do(chore: _Chore) -> None:
    function, outcome = chore
    error = None
    try:
        function()
    except Exception as raised:
        if outcome.done():  # The run timed out meanwhile, so nobody else would see this.
            raise
        error = raised
    loop = outcome.get_loop()
    loop.call_soon_threadsafe(lambda: None if outcome.done() else outcome.set_result(error))
