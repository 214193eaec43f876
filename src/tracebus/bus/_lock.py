"""The one lock of the bus, and where a thread must not wait for a sink.

A finalizer or a signal handler can publish on a thread that already holds the lock, in the middle
of a change to a queue. So the lock is re-entrant, and such an event is postponed until the change
is complete.

Ctrl-C can raise wherever a function begins or a built-in call returns. So the lock is only taken by
``with lock``, which nothing can interrupt.
"""

import os
import sys
from collections import deque
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from tracebus.concurrency import inside_sink, os_rlock, reset_in_forked_child

P = ParamSpec("P")
T = TypeVar("T")

lock = os_rlock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


class _Changes:
    """Used under the lock."""

    def __init__(self) -> None:
        self.in_progress = False
        self.postponed: deque[Callable[[], None]] = deque()
        self._catching_up = False

    def make_postponed(self) -> None:
        if not self._catching_up:
            try:
                self._catching_up = True
                while self.postponed:
                    self.postponed.popleft()()
            finally:
                self._catching_up = False


changes = _Changes()


@reset_in_forked_child
def _free_inherited_lock() -> None:
    """A fork that Python was not told of can come while another thread is making a change."""
    if lock.acquire(blocking=False):
        lock.release()
    else:
        lock._at_fork_reinit()  # type: ignore[attr-defined]
        changes.in_progress = False
        changes.postponed.clear()


def atomic(function: Callable[P, T]) -> Callable[P, T]:
    """Make *function* one change: it holds the lock, and no event is published in its midst."""

    @wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        with lock:
            nested = changes.in_progress
            try:
                changes.in_progress = True
                result = function(*args, **kwargs)
            finally:
                changes.in_progress = nested
            if changes.postponed and not nested:
                changes.make_postponed()
            return result

    return locked


def may_wait() -> bool:
    """False where waiting for a sink could mean waiting for this very thread, or a frozen one."""
    holds_lock = lock._is_owned()  # type: ignore[attr-defined]
    return not (holds_lock or inside_sink.get() or sys.is_finalizing())
