"""One way to wait for threads and tasks alike.

Code that has to wait is a generator of signals. ``block`` runs it on a thread, and ``suspend`` in
a task.
"""

import contextlib
import inspect
import threading
import time
from collections.abc import Callable, Iterator

import anyio

from tracebus.concurrency._deadlocks import may_wait
from tracebus.concurrency._loops import current_loop, is_cancellation, set_ctrl_c


def _wake(callback: Callable[[], object]) -> None:
    with contextlib.suppress(RuntimeError):  # The waiter is awake already, or its loop has closed.
        callback()


class Signal:
    """Set once, from any thread. Takes no lock, so finalizers may use it."""

    __slots__ = ("_callbacks", "is_set")

    def __init__(self, *, is_set: bool = False) -> None:
        self.is_set = is_set
        self._callbacks: list[Callable[[], object]] = []

    def set(self) -> None:
        self.is_set = True
        for callback in self._callbacks:
            _wake(callback)
        self._callbacks.clear()  # Only now, so that setting it again mends an interrupted call.

    def then(self, callback: Callable[[], object]) -> None:
        """*callback* may be called more than once."""
        self._callbacks.append(callback)
        if self.is_set:
            _wake(callback)

    def wait(self, timeout: float | None = None) -> None:
        gate = threading.Lock()
        gate.acquire()
        self.then(gate.release)
        gate.acquire(timeout=-1 if timeout is None else min(timeout, threading.TIMEOUT_MAX))

    async def async_wait(self, timeout: float | None = None) -> None:
        if self.is_set:
            return
        loop = current_loop()
        if loop is None:  # A coroutine that something else drives.
            return self.wait(timeout)
        wake, woken = loop.sleeper()
        self.then(wake)
        if timeout is None:
            await woken
        else:
            with anyio.move_on_after(timeout):
                await woken


# Each signal comes with a deadline on the monotonic clock, or None.
Waits = Iterator[tuple[Signal, float | None]]


def checked_seconds(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not value >= 0:
        raise ValueError(f"{name} must be a number of seconds, not {value!r}.")
    return value


def deadline_after(seconds: float | None) -> float | None:
    return None if seconds is None else time.monotonic() + seconds


def _remaining(deadline: float | None) -> float | None:
    return None if deadline is None else max(0.0, deadline - time.monotonic())


def block(waits: Waits) -> None:
    for signal, deadline in waits:
        if not signal.is_set and may_wait():
            signal.wait(_remaining(deadline))


def can_await(leaving: BaseException | None) -> bool:
    """Whether an ``async with`` that *leaving* ends may still await: not in a closed coroutine."""
    if not isinstance(leaving, GeneratorExit) or leaving.__traceback__ is None:
        return True
    return bool(leaving.__traceback__.tb_frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR)


async def suspend(waits: Waits, *, shield: bool = False) -> None:
    """With *shield*, a cancellation takes effect only after the last wait."""
    if current_loop() is None or not may_wait():
        return block(waits)
    set_ctrl_c(suspend, at_checkpoints=True)
    postponed: BaseException | None = None
    with anyio.CancelScope(shield=shield):
        for signal, deadline in waits:
            # The real clock decides, even under a test clock that jumps.
            while not signal.is_set and _remaining(deadline) != 0:
                try:
                    await signal.async_wait(_remaining(deadline))
                except BaseException as error:
                    # asyncio's own Task.cancel() goes through any shield.
                    if not (shield and is_cancellation(error)):
                        raise
                    postponed = error
    if postponed:
        raise postponed
