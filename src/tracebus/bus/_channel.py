"""Publishing: number each event of a run and hand it to the queues that want it.

Ctrl-C, or any signal handler, can raise wherever a function begins or a built-in call returns. So
the lock is only taken by ``with lock``, which nothing can interrupt, and what is cut short here is
either completed at once or made up for by the next call.
"""

import sys
from collections import deque
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec, Protocol, TypeVar

from msgspec.structs import force_setattr

from tracebus.concurrency import lock
from tracebus.events import Event

if TYPE_CHECKING:
    from tracebus.bus._queue import Queue

P = ParamSpec("P")
T = TypeVar("T")

FollowUp = Callable[[], object]


def in_turn(first: FollowUp | None, second: FollowUp | None) -> FollowUp | None:
    if first is None or second is None:
        return first or second
    return lambda: (first(), second())


_deferred: deque[tuple["Channel", Event]] = deque()
_publishing = _draining = False


def exclusively(function: Callable[P, T]) -> Callable[P, T]:
    """Run under the lock, and put off until afterwards what a finalizer publishes meanwhile."""

    @wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        global _publishing
        with lock:
            was_publishing = _publishing
            try:
                _publishing = True
                result = function(*args, **kwargs)
            finally:
                _publishing = was_publishing
            if _deferred and not was_publishing:
                _publish_deferred()
            return result

    return locked


class Outlet(Protocol):
    def offer(self, event: Event, size: int, again: bool = False, /) -> FollowUp | None:
        """Enqueue *event*, under the lock. Whatever may block is returned, to run outside it.

        *again* says that an earlier offer of it was interrupted, and may have got through.
        """


class Fanout:
    """Queues that get the same events.

    While all of them have ``room`` and none needs waking, events gather in ``staged`` and reach
    the queues in bulk, so publishing costs the same however many there are. Use under the lock.
    """

    __slots__ = ("_queues", "_room_at_start", "_served", "room", "staged")

    def __init__(self) -> None:
        self._queues: tuple[Queue[Event], ...] = ()
        self.staged: list[Event] = []
        self.room = self._room_at_start = 0
        self._served = 0  # How many queues have what is staged, if a spill was interrupted.

    def __bool__(self) -> bool:
        return bool(self._queues)

    @exclusively
    def add(self, queue: "Queue[Event]") -> None:
        self.spill()
        self._queues += (queue,)
        queue.catch_up = self.spill

    @exclusively
    def remove(self, queue: "Queue[Event]") -> None:
        self.spill()
        self._queues = tuple(other for other in self._queues if other is not queue)

    def spill(self) -> None:
        """Hand over what is staged, and make the next event go through :meth:`offer`."""
        self._room_at_start -= self.room
        self.room = 0
        if staged := self.staged:
            for queue in self._queues[self._served :]:
                if queue.unfiltered:
                    queue.extend(staged, self._room_at_start)
                elif wanted := [event for event in staged if type(event) in queue.types]:
                    queue.extend(wanted, sum(event._queued_bytes() for event in wanted))
                self._served += 1
            self.staged, self._served = [], 0
        self._room_at_start = 0

    def offer(self, event: Event, size: int, again: bool = False) -> FollowUp | None:
        self.spill()
        follow_up, room = None, sys.maxsize
        for queue in self._queues:
            if type(event) in queue.types:
                follow_up = in_turn(follow_up, queue.offer(event, size, again))
            room = min(room, queue.spare_bytes)
        self.room = self._room_at_start = room
        return follow_up


process_wide = Fanout()


class Channel:
    """One run's way onto the bus: to its *files*, its own *sinks* and the process-wide ones."""

    __slots__ = ("_fanouts", "_files", "_seq")

    def __init__(self, files: Outlet | None = None, sinks: Fanout | None = None) -> None:
        self._files = files
        self._fanouts = (sinks, process_wide) if sinks else (process_wide,)
        self._seq = 0

    @property
    def heard(self) -> bool:
        return self._files is not None or any(self._fanouts)

    def publish(self, event: Event) -> None:
        """Set the ``seq`` of *event* and enqueue it. Safe from any thread or loop.

        If this is interrupted, the event is either in every queue or still without a ``seq``.
        """
        global _publishing
        follow_up = None
        with lock:
            if _publishing:
                _deferred.append((self, event))  # The interrupted call takes it along.
                return
            try:
                _publishing = True
                self._seq = seq = self._seq + 1
                force_setattr(event, "seq", seq)
                size = event._queued_bytes()
                if self._files:
                    follow_up = self._files.offer(event, size)
                for fanout in self._fanouts:
                    if size < fanout.room:
                        fanout.room -= size
                        fanout.staged.append(event)
                    elif fanout._queues:
                        follow_up = in_turn(follow_up, fanout.offer(event, size))
            except BaseException:
                size = event._queued_bytes()
                for outlet in (self._files, *self._fanouts):
                    if outlet:
                        outlet.offer(event, size, True)
                raise
            finally:
                _publishing = False
            if _deferred:
                _publish_deferred()
        if follow_up:
            follow_up()


def _publish_deferred() -> None:
    """In order, and under the lock, so these never wait for room."""
    global _draining
    if not _draining:
        try:
            _draining = True
            while _deferred:
                channel, event = _deferred.popleft()
                channel.publish(event)
        finally:
            _draining = False
