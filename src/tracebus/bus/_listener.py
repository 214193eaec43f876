"""Listeners, from which a task pulls events."""

from collections import deque
from typing import Self

import anyio

from tracebus.bus._channel import attach, detach
from tracebus.bus._queue import MAX_QUEUE_BYTES, EventTypes, Queue, Statistics
from tracebus.concurrency import Signal
from tracebus.events import Event


class Listener:
    """An async iterator of the events of every run in this process. Get one from `listen`.

    It collects events only inside its ``async with`` block, which can be entered once. After the
    block, iteration yields what was still queued and then ends. Cancelling a read loses no event.
    """

    def __init__(self, types: EventTypes, max_queue_bytes: int) -> None:
        self._queue: Queue[Event] = Queue("a listener", max_queue_bytes, types=types)
        self._taken: deque[Event] = deque()
        self._entered = False

    def statistics(self) -> Statistics:
        """Count the events that were yielded, dropped, or are still queued."""
        return self._queue.statistics()

    async def __aenter__(self) -> Self:
        if self._entered:
            raise RuntimeError("A listener can be entered once. Call tracebus.listen() again.")
        self._entered = True
        attach(self._queue)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        detach(self._queue)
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
        return self._taken.popleft()._joined()


def listen(*, types: EventTypes = Event, max_queue_bytes: int = MAX_QUEUE_BYTES) -> Listener:
    """Pull the events of every run in this process, on asyncio or trio::

        async with tracebus.listen(types=tracebus.StepFinished) as events:
            async for event in events:
                print(event.name)

    *types* is the event class, or several, to receive. Once *max_queue_bytes* of events are unread,
    further ones are dropped and counted, with one warning. Neither the agent nor `flush` ever waits
    for a listener.
    """
    return Listener(types, max_queue_bytes)
