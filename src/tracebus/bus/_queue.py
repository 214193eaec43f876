"""A queue that is bounded in bytes, hands out batches, and accounts for every item."""

import logging
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from tracebus.bus._channel import FollowUp, exclusively, in_turn
from tracebus.concurrency import Signal, lock, may_wait
from tracebus.events import EVENT_TYPES, Event

T = TypeVar("T")

MAX_QUEUE_BYTES = 64 * 2**20

# A batch that a sink is working on no longer counts against the bound, so it has one of its own.
_BATCH_BYTES = 2**20

logger = logging.getLogger("tracebus")


@dataclass(frozen=True)
class Statistics:
    """Counts of events. Each event that passed the filter is in exactly one of the four."""

    delivered: int
    dropped: int
    failed: int
    queued: int


EventTypes: TypeAlias = type[Event] | Iterable[type[Event]]


def concrete_types(types: EventTypes) -> frozenset[type[Event]]:
    listed = tuple(types) if isinstance(types, Iterable) else (types,)
    if not listed or not all(isinstance(t, type) and issubclass(t, Event) for t in listed):
        raise TypeError(f"types takes event classes such as tracebus.StepFinished, not {types!r}.")
    return frozenset(kind for kind in EVENT_TYPES if issubclass(kind, listed))


class Queue(Generic[T]):
    """When full, a *lossless* queue makes its producers wait, and any other drops."""

    def __init__(
        self, name: str, max_bytes: int, *, types: EventTypes = Event, lossless: bool = False
    ) -> None:
        if not isinstance(max_bytes, int) or max_bytes < 1:
            raise ValueError(f"max_queue_bytes must be a positive integer, not {max_bytes!r}.")
        self.name = name
        self.types = concrete_types(types)
        self.unfiltered = len(self.types) == len(EVENT_TYPES)
        self.closed = False
        # Set while the consumer is not running, and called for each item until it is.
        self.start_consumer: FollowUp | None = None
        # Brings in what a fanout has staged, and makes it offer the next item.
        self.catch_up: Callable[[], None] = lambda: None
        self._max_bytes = max_bytes
        self._lossless = lossless
        self.reset()

    def reset(self) -> None:
        """Forget everything, as a forked child must: its parent delivers what was queued."""
        self._open: list[T] = []
        self._sealed: deque[tuple[list[T], int]] = deque()
        self._open_bytes = self._sealed_bytes = self._ever_sealed = 0
        self._delivered = self._failed = self._abandoned = self._refused = 0
        self._warned = False
        self._arrival: Signal | None = None
        self._urgency: Signal | None = None
        self._vacancy: Signal | None = None
        self._waiters: deque[tuple[int, Signal]] = deque()

    def offer(self, item: T, size: int, again: bool = False) -> FollowUp | None:
        """Call under the bus's lock, and call the result outside it.

        With *again*, an interrupted offer is completed.
        """
        if again and self._open[-1:] == [item]:
            self._wake()
            return None
        full = self._sealed_bytes + self._open_bytes + size > self._max_bytes and self.has_items
        if self.closed or (full and not self._lossless):
            self._refused += 1
            return None if self._warned else self._warn_of_drops
        if self._open_bytes + size > _BATCH_BYTES:
            self._seal()
        self._open_bytes += size
        self._open.append(item)
        if self._arrival:
            self._wake()
        return in_turn(self.start_consumer, self._wait_for_vacancy) if full else self.start_consumer

    @property
    def spare_bytes(self) -> int:
        """How much :meth:`extend` may add, with nobody to wake and no bound to check."""
        if self.closed or self._arrival or self.start_consumer:
            return 0
        return min(_BATCH_BYTES, self._max_bytes - self._sealed_bytes) - self._open_bytes

    def extend(self, items: list[T], size: int) -> None:
        self._open += items
        self._open_bytes += size

    @exclusively
    def take(self) -> list[T] | Signal | None:
        """The next batch, or else a signal to wait for. None once closed and empty."""
        self.catch_up()
        if not self.has_items:
            if self.closed:
                return None
            self._arrival = self._arrival or Signal()
            return self._arrival
        if not self._sealed:
            self._seal()
        batch, size = self._sealed.popleft()
        self._sealed_bytes -= size
        if vacancy := self._vacancy:
            self._vacancy = None
            vacancy.set()
        return batch

    def settle(self, count: int, *, failed: bool = False) -> None:
        """Account for items that were taken."""
        with lock:
            if self._abandoned:
                return
            if failed:
                self._failed += count
            else:
                self._delivered += count
            if self._waiters:
                self._release_waiters()

    @exclusively
    def drained(self) -> Signal:
        """A signal for when all that is queued now has been settled."""
        signal = Signal()
        self.catch_up()
        self._waiters.append((self._accepted, signal))
        self._release_waiters()
        if self.has_items:
            self._wake()  # In case that was interrupted.
        if self._urgency and not signal.is_set:
            self._urgency.set()
        return signal

    def urgency(self) -> Signal:
        """A signal for when the consumer should not pause: someone waits, or work piles up."""
        with lock:
            self._urgency = Signal(is_set=bool(self._waiters or self._sealed))
            return self._urgency

    @exclusively
    def close(self) -> None:
        """Refuse new items. Those already queued can still be taken."""
        self.catch_up()
        self.closed = True
        self._wake()

    def abandon(self, why: str) -> None:
        """Close, and count as dropped whatever has not been settled."""
        if lost := self._drop_the_rest():
            logger.warning("tracebus dropped %d events for %s: %s.", lost, self.name, why)

    @exclusively
    def _drop_the_rest(self) -> int:
        self.close()
        lost = self._accepted - self._settled
        self._abandoned += lost
        self._seal()
        self._sealed.clear()
        self._sealed_bytes = 0
        self._release_waiters()
        if self._vacancy:
            self._vacancy.set()
        return lost

    @exclusively
    def statistics(self) -> Statistics:
        self.catch_up()
        dropped = self._refused + self._abandoned
        queued = self._accepted - self._settled
        return Statistics(self._delivered, dropped, self._failed, queued)

    @property
    def _settled(self) -> int:
        return self._delivered + self._failed + self._abandoned

    @property
    def has_items(self) -> bool:
        return bool(self._open or self._sealed)

    @property
    def _accepted(self) -> int:
        return self._ever_sealed + len(self._open)

    @property
    def _bytes(self) -> int:
        return self._sealed_bytes + self._open_bytes

    def _seal(self) -> None:
        if self._open:
            batch = self._open, self._open_bytes
            self._ever_sealed += len(self._open)
            self._sealed_bytes += self._open_bytes
            self._open, self._open_bytes = [], 0
            self._sealed.append(batch)  # Last, since an interruption can follow it.

    def _wake(self) -> None:
        if arrival := self._arrival:
            arrival.set()
            self._arrival = None

    def _release_waiters(self) -> None:
        while self._waiters and self._waiters[0][0] <= self._settled:
            self._waiters[0][1].set()
            self._waiters.popleft()

    def _wait_for_vacancy(self) -> None:
        while may_wait():
            with lock:
                if self._bytes <= self._max_bytes:
                    return
                self._vacancy = vacancy = self._vacancy or Signal()
            vacancy.wait()

    def _warn_of_drops(self) -> None:
        warned, self._warned = self._warned, True
        if warned:
            return
        why = "it has been closed" if self.closed else "it is too slow and its queue is full"
        logger.warning(
            "tracebus is dropping events for %s: %s. statistics() counts them.", self.name, why
        )
