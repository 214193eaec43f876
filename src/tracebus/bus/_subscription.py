"""Subscriptions, which push events into a sink."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Self

from tracebus import concurrency
from tracebus.bus._channel import Queues, attach, detach
from tracebus.bus._delivery import DRAIN_TIMEOUT, Delivery
from tracebus.bus._queue import MAX_QUEUE_BYTES, EventTypes, Statistics
from tracebus.bus._sink import Sink
from tracebus.events import Event


class Subscription:
    """One sink's queue and worker. Get one from `subscribe`, or from a run's ``subscriptions``.

    Leaving its ``with`` or ``async with`` block closes it. ``async with`` also makes an async sink
    run on the calling loop. One that is left open is drained and closed at exit.
    """

    def __init__(
        self,
        sink: Sink,
        *,
        types: EventTypes = Event,
        max_queue_bytes: int = MAX_QUEUE_BYTES,
        drain_timeout: float = DRAIN_TIMEOUT,
    ) -> None:
        concurrency.checked_seconds("drain_timeout", drain_timeout)
        self._delivery: Delivery[Event] = Delivery(
            sink, drain_timeout=drain_timeout, types=types, max_bytes=max_queue_bytes
        )
        # One of our own sinks may have no use for some events, which then take no room.
        if used := getattr(type(sink), "_event_types", None):
            self._delivery.queue.types &= frozenset(used)

    def statistics(self) -> Statistics:
        """Count the events that were delivered, dropped, failed or are queued."""
        return self._delivery.queue.statistics()

    def close(self) -> None:
        """Stop, giving the sink up to ``drain_timeout`` seconds for what is queued.

        What is left then is dropped and counted. This does not wait for an async sink on the
        caller's own loop: use `aclose` there. Closing twice does no harm.
        """
        concurrency.block(close_all([self], blocking=True))

    async def aclose(self) -> None:
        """Like `close`, without blocking the loop. It drains even when cancelled."""
        await concurrency.suspend(close_all([self], blocking=False), shield=True)

    def __enter__(self) -> Self:
        self._delivery.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        concurrency.defer_ctrl_c(Subscription.__aenter__, Subscription.__aexit__)
        self._delivery.start(concurrency.current_loop())
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if concurrency.can_await(error):
            await self.aclose()
        else:
            self.close()


def start_for_run(subscriptions: Sequence[Subscription], *, on_this_loop: bool) -> Queues:
    """Start one run's own subscriptions, and return their queues for its channel."""
    for subscription in subscriptions:
        subscription._delivery.start(concurrency.current_loop() if on_this_loop else None)
    return tuple(subscription._delivery.queue for subscription in subscriptions)


def close_all(subscriptions: Iterable[Subscription], *, blocking: bool) -> concurrency.Waits:
    """Close all of *subscriptions* now, so that their timeouts run side by side."""
    waits = []
    for subscription in subscriptions:
        detach(subscription._delivery.queue)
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

    Use the result in ``with`` or ``async with``, or keep it and close it. One that is left open is
    drained at exit.

    *sink* is a plain or async callable that takes one event, or a `BatchSink`. A plain one runs on
    a thread of its own. An async one runs on the loop of the ``async with``, or else on a
    background asyncio loop. It sees each run's events in order, and its calls never overlap. If it
    raises, that is counted and logged, and the agent carries on. Code inside it is not recorded.

    *types* is the event class, or several, to receive. Once *max_queue_bytes* of events are
    waiting, further ones are dropped and counted, with one warning. *drain_timeout* is how many
    seconds the sink gets, on closing, for what is still queued.

    Raises TypeError if *sink* or *types* is something else, and ValueError for a bad number.
    """
    subscription = Subscription(
        sink, types=types, max_queue_bytes=max_queue_bytes, drain_timeout=drain_timeout
    )
    loop = concurrency.current_loop()
    if loop and subscription._delivery.follows_caller:
        # An `async with` claims the sink before the loop's next turn, if it is going to.
        subscription._delivery.queue.start_consumer = ()
        loop.call_soon(subscription._delivery.start)
    else:
        subscription._delivery.start()
    attach(subscription._delivery.queue)
    return subscription
