"""The thread pool. Its threads are daemons, so a call that hangs never keeps a program from ending.

- A call waits only if ``limit`` threads are busy, or if no thread can start, as during exit.
- One thread is being woken at a time, and it wakes the next if calls are left. So a burst of quick
  calls is done by one or two threads, not by dozens that fight for the GIL.
- The thread that went to sleep last is woken first, so that spare threads time out.
"""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from tracebus.concurrency._calls import BackgroundCall
from tracebus.concurrency._forks import (
    FORK_PATIENCE_SECONDS,
    pause_for_forks,
    reset_in_forked_child,
)
from tracebus.concurrency._threads import expect_end, os_lock, start_thread, this_thread
from tracebus.concurrency._waiting import suspend

T = TypeVar("T")

_IDLE_SECONDS = 10.0


class ThreadPool:
    """Starts threads as calls need them, up to *limit*. A forked child begins with none."""

    def __init__(self, name: str, *, limit: float = 32) -> None:
        self._name = name
        self._limit = limit
        self._reset()
        reset_in_forked_child(self._reset)
        pause_for_forks(self._dismiss_idle_threads, self._refill_reserve)

    def _reset(self) -> None:
        self._lock = os_lock()
        self._calls: deque[BackgroundCall] = deque()
        self._alarms: list[Any] = []  # The lock that each idle thread sleeps on.
        self._owners: dict[Any, threading.Thread | None] = {}  # By alarm, unless dismissed.
        self._busy: set[Any] = set()  # The alarms of the threads that are making a call.
        self._threads = self._reserved = 0
        self._waking = False

    def reserve(self, threads: int) -> None:
        """Start *threads* now and keep them, for work during exit."""
        with self._lock:
            self._reserved = threads
            while self._threads < threads:
                self._add_thread()

    def start(self, call: BackgroundCall) -> BackgroundCall:
        """Have a thread make *call*. Raises RuntimeError if there is none, and none can start."""
        with self._lock:
            if not self._threads:
                self._add_thread()
            self._calls.append(call)
            self._wake_one()
        return call

    def _dismiss_idle_threads(self) -> None:
        """A thread that is just starting or waking is about to be idle, so it is waited for."""
        deadline = time.monotonic() + FORK_PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with self._lock:
                while self._alarms:
                    alarm = self._alarms.pop()
                    self._threads -= 1
                    expect_end(self._owners.pop(alarm))
                    alarm.release()
                if self._threads <= len(self._busy):
                    return
            time.sleep(0.0002)

    def _refill_reserve(self) -> None:
        with contextlib.suppress(RuntimeError):  # It is tried again when there is work.
            self.reserve(self._reserved)

    def _add_thread(self) -> None:
        start_thread(self._name, self._work)
        self._threads += 1
        self._waking = True

    def _wake_one(self) -> None:
        if self._waking or not self._calls:
            return
        if self._alarms:
            alarm = self._alarms[-1]
            del self._alarms[-1]  # Ctrl-C could strike after a `pop()`, and lose the thread.
            self._waking = True
            alarm.release()
        elif self._threads < self._limit:
            try:
                self._add_thread()
            except RuntimeError:  # The call waits for a thread that is busy.
                return

    def _work(self) -> None:
        alarm = os_lock()
        alarm.acquire()
        self._owners[alarm] = this_thread()
        while alarm in self._owners:
            self._empty_queue(alarm)
            while not alarm.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    if alarm in self._alarms and self._threads > self._reserved:
                        self._alarms.remove(alarm)
                        self._threads -= 1
                        expect_end(self._owners.pop(alarm))
                        return

    def _empty_queue(self, alarm: Any) -> None:
        with self._lock:
            self._waking = False
            call = self._take_or_idle(alarm)
        while call:
            call.run()
            done = call.done
            with self._lock:
                call = self._take_or_idle(alarm)
            done.set()  # Only now, so that the waiter's next call finds this thread idle.

    def _take_or_idle(self, alarm: Any) -> BackgroundCall | None:
        if not self._calls:
            self._busy.discard(alarm)
            self._alarms.append(alarm)
            return None
        self._busy.add(alarm)
        call = self._calls.popleft()
        self._wake_one()
        return call


# For hooks and tools, any of which may wait for another.
unlimited_pool = ThreadPool("tracebus worker", limit=math.inf)
_file_pool = ThreadPool("tracebus file worker")


async def run_in_thread(function: Callable[..., T], *args: object, shield: bool = False) -> T:
    """Do short blocking work, such as on a file, without holding up the loop.

    A cancellation leaves the work running. With *shield*, it waits for the work's end.
    """
    call = _file_pool.start(BackgroundCall(function, *args))
    await suspend(iter([(call.done, None)]), shield=shield)
    result: T = call.result()
    return result
