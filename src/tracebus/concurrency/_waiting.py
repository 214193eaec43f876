"""One way to wait for threads, greenlets and tasks alike.

Code that has to wait is a generator of signals. ``block`` runs it on a thread, and ``suspend`` in
a task.
"""

import time
from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

import anyio

from tracebus.concurrency._interruptions import defer_ctrl_c, is_cancellation
from tracebus.concurrency._loops import Callback, current_loop
from tracebus.concurrency._threads import wait_until_woken

T = TypeVar("T")


def _wake(callback: Callback) -> None:
    try:
        callback()
    except RuntimeError:  # The waiter is awake already, or its loop has closed.
        return


class Signal:
    """Set once, from any thread. Takes no lock, so finalizers may use it."""

    __slots__ = ("_callbacks", "is_set")

    def __init__(self, *, is_set: bool = False) -> None:
        self.is_set = is_set
        self._callbacks: list[Callback] = []

    def set(self) -> None:
        self.is_set = True
        for callback in self._callbacks:
            _wake(callback)
        self._callbacks.clear()  # Only now, so that setting it again mends an interrupted call.

    def then(self, callback: Callback) -> None:
        """Have *callback* called once this is set. It may be called more than once."""
        self._callbacks.append(callback)
        if self.is_set:
            _wake(callback)

    def wait(self, timeout: float | None = None) -> None:
        if not self.is_set:
            wait_until_woken(self.then, timeout)

    async def async_wait(self, timeout: float | None = None) -> None:
        if self.is_set:
            return
        if loop := current_loop():
            await loop.sleep(self.then, timeout)
        else:  # A coroutine that something else drives.
            self.wait(timeout)


class Inbox(Generic[T]):
    """A queue that any thread may fill, for one thread or greenlet that blocks on it."""

    def __init__(self) -> None:
        self._items: deque[T] = deque()
        self._arrival = Signal()

    def put(self, item: T) -> None:
        self._items.append(item)
        self._arrival.set()

    def get(self) -> T:
        while True:
            self._arrival = Signal()
            if self._items:
                return self._items.popleft()
            self._arrival.wait()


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
    """Wait on this thread for each signal in turn, or until its deadline."""
    for signal, deadline in waits:
        signal.wait(_remaining(deadline))


async def suspend(waits: Waits, *, shield: bool = False) -> None:
    """Like `block`, in a task. With *shield*, a cancellation takes effect after the last wait."""
    if current_loop() is None:
        return block(waits)
    defer_ctrl_c(suspend)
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
