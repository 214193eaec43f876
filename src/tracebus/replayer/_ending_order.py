"""Letting async calls that are under way together end in the order in which they were recorded."""

import bisect

import anyio.lowlevel

from tracebus.concurrency import Signal, os_lock


class EndingOrder:
    """It never waits for a call that has not been made, so it cannot hang."""

    def __init__(self) -> None:
        self._lock = os_lock()
        self._ranks: list[int] = []  # Negated, so that the earliest is last.
        self._sleepers: dict[int, Signal] = {}

    async def turn(self, rank: int) -> None:
        with self._lock:
            bisect.insort(self._ranks, -rank)
        try:
            await anyio.lowlevel.checkpoint()  # The calls started along with this one arrive.
            while True:
                with self._lock:
                    if self._ranks[-1] == -rank:
                        return
                    self._sleepers[rank] = signal = Signal()
                await signal.async_wait()
        finally:
            with self._lock:
                del self._ranks[bisect.bisect_left(self._ranks, -rank)]
                self._sleepers.pop(rank, None)
                following = self._sleepers.get(-self._ranks[-1]) if self._ranks else None
            if following:
                following.set()
