"""Listeners, from which a task pulls events."""

from collections import deque
from typing import Self

import anyio

from tracebus.bus._channel import process_wide
from tracebus.bus._queue import MAX_QUEUE_BYTES, EventTypes, Queue, Statistics
from tracebus.concurrency import Signal
from tracebus.events import Event


class Listener:
    """An async iterator of events. Get one from :func:`listen`."""

    def __init__(self, types: EventTypes, max_queue_bytes: int) -> None:
        self._queue: Queue[Event] = Queue("a listener", max_queue_bytes, types=types)
        self._taken: deque[Event] = deque()
        self._entered = False

    def statistics(self) -> Statistics:
        return self._queue.statistics()

    async def __aenter__(self) -> Self:
        if self._entered:
            raise RuntimeError("A listener can be entered once. Call tracebus.listen() again.")
        self._entered = True
        process_wide.add(self._queue)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        process_wide.remove(self._queue)
        self._queue.close()

    def __aiter__(self) -> Self:
        if not self._entered:
            raise RuntimeError("Listen inside `async with tracebus.listen() as events:`.")
        return self

    async def __anext__(self) -> Event:
        while not self._taken:
            await anyio.lowlevel.checkpoint()
            batch = self._queue.take()
            if isinstance(batch, Signal):
                await batch.async_wait()
            elif batch:
                self._taken.extend(batch)
            elif not self._taken:
                raise StopAsyncIteration
        self._queue.settle(1)
        return self._taken.popleft()


def listen(*, types: EventTypes = Event, max_queue_bytes: int = MAX_QUEUE_BYTES) -> Listener:
    """Receive the events of every run in this process while the ``async with`` block is open.

    After the block, iteration yields what was still queued and then ends. ``flush`` does not wait
    for a listener.
    """
    return Listener(types, max_queue_bytes)
