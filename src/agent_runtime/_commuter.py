"""Running a stretch of the engine on the thread that calls its plain tools.

A plain tool cannot run on the loop, and handing each call to a thread and back costs two wake-ups,
which is more than the engine spends on a node. So a coroutine that only calls plain tools moves to
one thread for all of them.

- While `is_away`, the coroutine awaits nothing but `call`, `check_in` and `go_home`.
- Only the loop knows of a cancellation or a timeout, so the coroutine must check in with it often.
- A tool runs while the coroutine is suspended. So a cancellation need not wait for the tool: the
  loop takes the coroutine back and raises in it, and the tool is left to finish.
- The coroutine has one context of its own, wherever it runs.
"""

import types
from collections.abc import Callable, Coroutine, Generator
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel

from tracebus.concurrency import BackgroundCall, os_lock, unlimited_pool

_CHECK_IN = object()


class Commuter:
    def __init__(self, threads: anyio.Semaphore) -> None:
        self.is_away = self._is_called_home = False
        self._threads = threads
        self._stepping = os_lock()

    async def run(self, work: Coroutine[Any, Any, None]) -> None:
        trip = BackgroundCall(self._drive, work)
        self._context = trip.context.copy()
        resume: Callable[[], Any] = partial(work.send, None)
        try:
            async with self._threads:
                self.is_away = True
                while await unlimited_pool.start(trip).async_result():
                    await anyio.lowlevel.checkpoint()
                    trip = BackgroundCall(self._drive, work)
        except BaseException as error:
            resume = partial(work.throw, error)
            if self._bring_home(work):
                raise
        if not self._bring_home(work):
            await self._continue_here(work, resume)  # type: ignore[misc]

    @types.coroutine
    def call(self, call: BackgroundCall) -> Generator[BackgroundCall, None, Any]:
        yield call
        return call.result()

    @types.coroutine
    def check_in(self) -> Generator[object, None, None]:
        """Wait for a turn of the loop, which raises here if the work has been cancelled."""
        yield _CHECK_IN

    @types.coroutine
    def go_home(self) -> Generator[None, None, None]:
        """Go on with the rest of the work on the loop."""
        yield None

    def _drive(self, work: Coroutine[Any, Any, None]) -> bool:
        """Say whether *work* has stopped only to check in."""
        while True:
            with self._stepping:
                try:
                    call = None if self._is_called_home else self._context.run(work.send, None)
                except StopIteration:
                    return False
            if not isinstance(call, BackgroundCall):
                return call is _CHECK_IN
            call.run()
            call.done.set()

    def _bring_home(self, work: Any) -> bool:
        """Wait at most for the engine's work between two tools. Say whether *work* has ended."""
        self._is_called_home = True
        with self._stepping:
            self.is_away = False
            return work.cr_frame is None

    @types.coroutine
    def _continue_here(
        self, work: Coroutine[Any, Any, None], resume: Callable[[], Any]
    ) -> Generator[Any, Any, None]:
        while True:
            try:
                awaited = self._context.run(resume)
            except StopIteration:
                return
            try:
                resume = partial(work.send, (yield awaited))
            except BaseException as error:
                resume = partial(work.throw, error)
