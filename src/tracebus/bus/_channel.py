"""Publishing: number each event of a run and hand it to the queues that want it.

- Numbering and queueing are one change under the lock, so every queue has a run in ``seq`` order.
- Nothing under the lock blocks. What may block comes back as follow-ups, which run outside it.
- An event that Ctrl-C interrupts is offered again before the exception goes on. So it is either in
  every queue, once, or still without a ``seq``.
"""

from functools import partial
from typing import Protocol

from msgspec.structs import force_setattr

from tracebus.bus._lock import atomic, changes, lock
from tracebus.bus._queue import FollowUps, Queue
from tracebus.events import Event

Queues = tuple[Queue[Event], ...]

# Replaced, never changed, since a finalizer may unsubscribe while it is being iterated.
_process_wide: Queues = ()


@atomic
def attach(queue: Queue[Event]) -> None:
    """Give *queue* the events of every run."""
    global _process_wide
    _process_wide += (queue,)


@atomic
def detach(queue: Queue[Event]) -> None:
    global _process_wide
    _process_wide = tuple(other for other in _process_wide if other is not queue)


class Outlet(Protocol):
    def offer(self, event: Event, size: int, again: bool = False, /) -> FollowUps:
        """Enqueue *event*, as `Queue.offer` does."""


class Channel:
    """One run's way onto the bus: to its *files*, its own *sinks* and the process-wide ones."""

    __slots__ = ("_files", "_seq", "_sinks")

    def __init__(self, files: Outlet | None = None, sinks: Queues | None = None) -> None:
        self._files = files
        self._sinks = sinks or ()
        self._seq = 0

    @property
    def has_receivers(self) -> bool:
        """Whether an event would reach anyone. If not, there is no need to make it."""
        return bool(self._files or self._sinks or _process_wide)

    def publish(self, event: Event) -> None:
        """Set the ``seq`` of *event* and enqueue it. Safe from any thread or loop."""
        # `atomic` is spelled out, which saves every event a call.
        with lock:
            if changes.in_progress:
                changes.postponed.append(partial(self.publish, event))
                return
            try:
                changes.in_progress = True
                self._seq = seq = self._seq + 1
                force_setattr(event, "seq", seq)
                size = event._queued_bytes()
                follow_ups = self._files.offer(event, size) if self._files else ()
                for queue in self._sinks + _process_wide:
                    if type(event) in queue.types:
                        follow_ups += queue.offer(event, size)
            except BaseException:
                self._offer_again(event)
                raise
            finally:
                changes.in_progress = False
            if changes.postponed:
                changes.make_postponed()
        for follow_up in follow_ups:
            follow_up()

    def _offer_again(self, event: Event) -> None:
        size = event._queued_bytes()
        if self._files:
            self._files.offer(event, size, True)
        for queue in self._sinks + _process_wide:
            if type(event) in queue.types:
                queue.offer(event, size, True)
