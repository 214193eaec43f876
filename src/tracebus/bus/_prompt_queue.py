"""A queue whose producers give way to a consumer that is falling behind.

Each system call of the folder writer gives up the GIL, and a busy agent takes 5 ms to hand it
back. Left alone, lines would reach the disk ever later.
"""

import time
from typing import TypeVar

from tracebus.bus._channel import FollowUp, in_turn
from tracebus.bus._queue import Queue
from tracebus.concurrency import lock, may_wait

T = TypeVar("T")

_TOLERATED_LAG_SECONDS = 0.04
# For each batch, so that a slow disk costs the agent little, and a hung one this much once.
_LONGEST_WAIT_SECONDS = 0.025


class PromptQueue(Queue[T]):
    """For a consumer that settles each batch as a whole."""

    def reset(self) -> None:
        super().reset()
        self._batch_starts: dict[int, float] = {}  # By how many items came before the batch.
        self._giving_way_until = 0.0

    def offer(self, item: T, size: int, again: bool = False) -> FollowUp | None:
        follow_up = Queue.offer(self, item, size, again)
        now, starts = time.monotonic(), self._batch_starts
        if len(self._open) == 1:
            starts.setdefault(self._ever_sealed, now)
        if now - starts.get(self._delivered + self._failed, now) > _TOLERATED_LAG_SECONDS:
            self._giving_way_until = self._giving_way_until or now + _LONGEST_WAIT_SECONDS
            if now < self._giving_way_until:
                return in_turn(follow_up, self._give_way)
        return follow_up

    def settle(self, count: int, *, failed: bool = False) -> None:
        with lock:
            self._batch_starts.pop(self._settled, None)
            self._giving_way_until = 0.0
            super().settle(count, failed=failed)

    def _give_way(self) -> None:
        if may_wait():
            seconds = self._giving_way_until - time.monotonic()
            self.drained().wait(max(0.0, seconds))
