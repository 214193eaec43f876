"""A queue that is bounded in bytes, hands out batches, and accounts for every item.

An item is appended to the *open* batch, which is *sealed* when it is large or the consumer asks for
it. The consumer *takes* a batch, and *settles* its items once the sink has had them.

- Every item offered is counted once: refused, or accepted and then delivered, failed or abandoned.
- Items are settled in the order they came, so "all that is queued now" is just a count.
- The state changes only under the bus's lock. Ctrl-C can cut a producer's call short after any
  built-in call, so a signal is set before it is forgotten, and the next call completes the rest.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import monotonic
from typing import Generic, TypeAlias, TypeVar

from tracebus.bus._lock import atomic, lock, may_wait
from tracebus.concurrency import Signal
from tracebus.events import EVENT_TYPES, Event

T = TypeVar("T")

MAX_QUEUE_BYTES = 64 * 2**20

# A batch that a sink is working on no longer counts against the bound, so it has one of its own.
_BATCH_BYTES = 2**20

# Each system call of the folder writer gives up the GIL, and a busy agent takes 5 ms to hand it
# back. So that lines do not reach the disk ever later, the agent gives way once it is this late.
_TOLERATED_LAG_SECONDS = 0.04
# For each batch, so that a slow disk costs the agent little, and a hung one this much once.
_GIVE_WAY_SECONDS = 0.025

# What a producer must call once it has let go of the lock.
FollowUps: TypeAlias = tuple[Callable[[], object], ...]

logger = logging.getLogger("tracebus")


@dataclass(frozen=True)
class Statistics:
    """What has become of the events for one subscription or listener.

    Each event that passed its ``types`` filter is in exactly one count:

    - ``delivered``: the sink took it without raising, or the listener yielded it.
    - ``dropped``: the queue was full or closed, or ``drain_timeout`` ran out first.
    - ``failed``: the sink raised. For a batch sink, the whole batch counts.
    - ``queued``: it is waiting, or the sink is working on it.
    """

    delivered: int
    dropped: int
    failed: int
    queued: int


EventTypes: TypeAlias = type[Event] | Iterable[type[Event]]


def _concrete_types(types: EventTypes) -> frozenset[type[Event]]:
    listed = tuple(types) if isinstance(types, Iterable) else (types,)
    if not listed or not all(isinstance(t, type) and issubclass(t, Event) for t in listed):
        raise TypeError(f"types takes event classes such as tracebus.StepFinished, not {types!r}.")
    return frozenset(kind for kind in EVENT_TYPES if issubclass(kind, listed))


class Queue(Generic[T]):
    """When full, a *lossless* queue makes its producers wait, and any other drops.

    The producers of a *prompt* queue give way to a consumer that falls behind. That consumer must
    settle each batch as a whole.
    """

    def __init__(
        self,
        name: str,
        max_bytes: int,
        *,
        types: EventTypes = Event,
        lossless: bool = False,
        prompt: bool = False,
    ) -> None:
        if not isinstance(max_bytes, int) or max_bytes < 1:
            raise ValueError(f"max_queue_bytes must be a positive integer, not {max_bytes!r}.")
        self.name = name
        self.types = _concrete_types(types)
        self.closed = False
        # Not empty while the consumer is not running.
        self.start_consumer: FollowUps = ()
        self._max_bytes = max_bytes
        self._lossless = lossless
        self._prompt = prompt
        self.reset()

    def reset(self) -> None:
        """Forget everything, as a forked child must: its parent delivers what was queued."""
        self._open: list[T] = []
        self._sealed: deque[tuple[list[T], int]] = deque()
        self._open_bytes = self._sealed_bytes = self._ever_sealed = 0
        self._delivered = self._failed = self._abandoned = self._refused = 0
        self._warned = False
        self._arrival: Signal | None = None  # The consumer waits for an item.
        self._urgency: Signal | None = None  # The consumer pauses between batches.
        self._vacancy: Signal | None = None  # Producers wait for room.
        self._waiters: deque[tuple[int, Signal]] = deque()  # For that many items to be settled.
        self._deadlines: deque[float] = deque()  # When each unsettled batch is late, if prompt.
        self._giving_way_until = 0.0

    def offer(self, item: T, size: int, again: bool = False) -> FollowUps:
        """Enqueue *item*, under the bus's lock.

        *again* says that an earlier offer of it was interrupted, and may have got through.
        """
        if again and self._open[-1:] == [item]:
            self._wake()
            return ()
        follow_ups = self.start_consumer
        open_bytes = self._open_bytes + size
        if self.closed or (self._sealed_bytes + open_bytes > self._max_bytes and self.has_items):
            if self.closed or not self._lossless:
                self._refused += 1
                return () if self._warned else (self._warn_of_drops,)
            follow_ups += (self._wait_for_vacancy,)
        if open_bytes > _BATCH_BYTES:
            self._seal()
        self._open_bytes += size
        self._open.append(item)
        if self._prompt:
            if len(self._open) == 1:
                self._deadlines.append(monotonic() + _TOLERATED_LAG_SECONDS)
            if self._deadlines and self._deadlines[0] < monotonic():
                follow_ups += (self._give_way,)
        if self._arrival:
            self._wake()
        return follow_ups

    @atomic
    def take(self) -> list[T] | Signal | None:
        """The next batch, or else a signal to wait for. None once closed and empty."""
        if not self.has_items:
            if self.closed:
                return None
            self._arrival = self._arrival or Signal()
            return self._arrival
        if not self._sealed:
            self._seal()
        batch, size = self._sealed.popleft()
        self._sealed_bytes -= size
        if self._vacancy:
            self._vacancy.set()
            self._vacancy = None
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
            if self._deadlines:
                self._deadlines.popleft()
                self._giving_way_until = 0.0
            if self._waiters:
                self._release_waiters()

    @atomic
    def drained(self) -> Signal:
        """A signal for when all that is queued now has been settled."""
        signal = Signal()
        self._waiters.append((self._accepted, signal))
        self._release_waiters()
        if self.has_items:
            self._wake()  # In case that was interrupted.
        if self._urgency and not signal.is_set:
            self._urgency.set()
        return signal

    @atomic
    def rouse(self) -> None:
        """End whichever wait the consumer is in."""
        self._wake()
        if self._urgency:
            self._urgency.set()

    def urgency(self) -> Signal:
        """A signal for when the consumer should not pause: someone waits, or work piles up."""
        with lock:
            self._urgency = Signal(is_set=bool(self._waiters or self._sealed))
            return self._urgency

    @atomic
    def close(self) -> None:
        """Refuse new items. Those already queued can still be taken."""
        self.closed = True
        self._wake()

    def abandon(self, why: str) -> None:
        """Close, and count as dropped whatever has not been settled."""
        lost = self._drop_the_rest()
        if lost:
            logger.warning("tracebus dropped %d events for %s: %s.", lost, self.name, why)

    @atomic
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

    @atomic
    def statistics(self) -> Statistics:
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

    def _seal(self) -> None:
        if self._open:
            batch = self._open, self._open_bytes
            self._ever_sealed += len(self._open)
            self._sealed_bytes += self._open_bytes
            self._open, self._open_bytes = [], 0
            self._sealed.append(batch)  # Last, since an interruption can follow it.

    def _wake(self) -> None:
        if self._arrival:
            self._arrival.set()
            self._arrival = None

    def _release_waiters(self) -> None:
        while self._waiters and self._waiters[0][0] <= self._settled:
            self._waiters[0][1].set()
            self._waiters.popleft()

    def _wait_for_vacancy(self) -> None:
        while may_wait():
            with lock:
                if self._sealed_bytes + self._open_bytes <= self._max_bytes:
                    return
                self._vacancy = vacancy = self._vacancy or Signal()
            vacancy.wait()

    def _give_way(self) -> None:
        now = monotonic()
        until = self._giving_way_until = self._giving_way_until or now + _GIVE_WAY_SECONDS
        if now < until and may_wait():
            self.drained().wait(until - now)

    def _warn_of_drops(self) -> None:
        warned, self._warned = self._warned, True
        if warned:
            return
        why = "it has been closed" if self.closed else "it is too slow and its queue is full"
        logger.warning(
            "tracebus is dropping events for %s: %s. statistics() counts them.", self.name, why
        )
