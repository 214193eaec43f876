"""Subscriptions, which push events into a sink."""

from collections.abc import Iterable
from itertools import chain
from typing import Self

from tracebus.bus._channel import Fanout, process_wide
from tracebus.bus._delivery import DRAIN_TIMEOUT, Delivery
from tracebus.bus._queue import MAX_QUEUE_BYTES, EventTypes, Statistics
from tracebus.bus._sink import Sink
from tracebus.concurrency import (
    Waits,
    block,
    can_await,
    checked_seconds,
    current_loop,
    set_ctrl_c,
    suspend,
)
from tracebus.events import Event


class Subscription:
    """One sink's place on the bus. Get one from :func:`subscribe`."""

    def __init__(
        self,
        sink: Sink,
        *,
        types: EventTypes = Event,
        max_queue_bytes: int = MAX_QUEUE_BYTES,
        drain_timeout: float = DRAIN_TIMEOUT,
    ) -> None:
        checked_seconds("drain_timeout", drain_timeout)
        self._delivery: Delivery[Event] = Delivery(
            sink, drain_timeout=drain_timeout, types=types, max_bytes=max_queue_bytes
        )

    def statistics(self) -> Statistics:
        return self._delivery.queue.statistics()

    def close(self) -> None:
        """Stop, giving the sink up to ``drain_timeout`` seconds for what is queued."""
        block(closing([self], blocking=True))

    async def aclose(self) -> None:
        """Like :meth:`close`, without blocking the loop. It drains even when cancelled."""
        await suspend(closing([self], blocking=False), shield=True)

    def __enter__(self) -> Self:
        self._delivery.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        set_ctrl_c(Subscription.__aenter__, Subscription.__aexit__, at_checkpoints=True)
        self._delivery.start(current_loop())
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if can_await(error):
            await self.aclose()
        else:
            self.close()


def start_for_run(subscriptions: Iterable[Subscription], *, on_this_loop: bool) -> Fanout:
    """Start subscriptions that are not process-wide, and group them for one run's channel."""
    fanout = Fanout()
    for subscription in subscriptions:
        fanout.add(subscription._delivery.queue)
        subscription._delivery.start(current_loop() if on_this_loop else None)
    return fanout


def closing(subscriptions: Iterable[Subscription], *, blocking: bool) -> Waits:
    """Close all of *subscriptions* now, so that their timeouts run side by side."""
    waits = []
    for subscription in subscriptions:
        process_wide.remove(subscription._delivery.queue)
        waits.append(subscription._delivery.close(blocking=blocking))
    return chain.from_iterable(waits)


def subscribe(
    sink: Sink,
    *,
    types: EventTypes = Event,
    max_queue_bytes: int = MAX_QUEUE_BYTES,
    drain_timeout: float = DRAIN_TIMEOUT,
) -> Subscription:
    """Send the events of every run in this process to *sink*, from now until closed.

    Use the result in ``with``, in ``async with`` to run an async sink on the calling loop, or keep
    it and close it. One left open is drained at exit.
    """
    subscription = Subscription(
        sink, types=types, max_queue_bytes=max_queue_bytes, drain_timeout=drain_timeout
    )
    loop = current_loop()
    if loop and subscription._delivery.follows_caller:
        # An `async with` claims the sink before the loop's next turn, if it is going to.
        subscription._delivery.queue.start_consumer = None
        loop.call_soon(subscription._delivery.start)
    else:
        subscription._delivery.start()
    process_wide.add(subscription._delivery.queue)
    return subscription
