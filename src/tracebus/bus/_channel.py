"""Publishing: number each event of a run and hand it to the queues that want it."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from msgspec.structs import force_setattr

from tracebus.events import Event

# Guards every queue. Re-entrant, because a finalizer or a signal handler can publish on a thread
# that already holds it.
lock = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )

inside_sink: ContextVar[bool] = ContextVar("tracebus.inside_sink", default=False)

FollowUp = Callable[[], object]


def in_turn(first: FollowUp | None, second: FollowUp | None) -> FollowUp | None:
    if first is None or second is None:
        return first or second
    return lambda: (first(), second())


class Outlet(Protocol):
    """Takes the events of *types*.

    One that is smaller than ``room`` is appended to ``items`` directly, since a call for each
    outlet would double the cost of publishing.
    """

    types: frozenset[type[Event]]
    room: int
    items: list[Any]

    def offer(self, event: Event, size: int, /) -> FollowUp | None:
        """Enqueue *event*, under the lock. Whatever may block is returned, to run outside it."""


_process_outlets: tuple[Outlet, ...] = ()
_deferred: deque[tuple["Channel", Event]] = deque()
_publishing = False


def attach(outlet: Outlet) -> None:
    global _process_outlets
    with lock:
        _process_outlets += (outlet,)


def detach(outlet: Outlet) -> None:
    global _process_outlets
    with lock:
        _process_outlets = tuple(other for other in _process_outlets if other is not outlet)


@contextmanager
def exclusively() -> Iterator[None]:
    """Hold the lock, and put off until afterwards what a finalizer publishes on this thread."""
    global _publishing
    with lock:
        was_publishing = _publishing
        try:
            _publishing = True
            yield
        finally:
            _publishing = was_publishing
        if _deferred and not was_publishing:
            channel, event = _deferred.popleft()
            channel.publish(event)


def may_wait() -> bool:
    """False where waiting for a sink could mean waiting for this very thread, or a frozen one."""
    holds_lock = lock._is_owned()  # type: ignore[attr-defined]
    return not (holds_lock or inside_sink.get() or sys.is_finalizing())


class Channel:
    """One run's way onto the bus: to its own *outlets*, and to the process-wide ones."""

    __slots__ = ("_outlets", "_seq")

    def __init__(self, outlets: Iterable[Outlet] = ()) -> None:
        self._outlets = tuple(outlets)
        self._seq = 0

    @property
    def heard(self) -> bool:
        return bool(self._outlets or _process_outlets)

    def publish(self, event: Event) -> None:
        """Set the ``seq`` of *event* and enqueue it. Safe from any thread or loop."""
        global _publishing
        channel, follow_up = self, None
        with lock:
            if _publishing:
                _deferred.append((channel, event))  # The interrupted call takes it along.
                return
            while True:
                try:
                    _publishing = True
                    channel._seq = seq = channel._seq + 1
                    force_setattr(event, "seq", seq)
                    kind, size = type(event), event._queued_bytes()
                    for outlet in channel._outlets + _process_outlets:
                        if kind in outlet.types:
                            if size < outlet.room:
                                outlet.room -= size
                                outlet.items.append(event)
                            elif more := outlet.offer(event, size):
                                follow_up = in_turn(follow_up, more)
                finally:
                    _publishing = False
                if not _deferred:
                    break
                channel, event = _deferred.popleft()
        if follow_up:
            follow_up()
