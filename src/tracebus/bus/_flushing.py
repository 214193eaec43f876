"""Waiting for all sinks at once: on request, and at exit."""

import atexit

from tracebus.bus._delivery import DRAIN_TIMEOUT, open_deliveries
from tracebus.bus._lock import may_wait
from tracebus.concurrency import (
    Signal,
    Waits,
    block,
    deadline_after,
    is_uwsgi_master,
    notice_fork,
    suspend,
    wait_until_threads_rest,
)


def _flushing(timeout: float | None, signals: list[Signal], *, blocking: bool) -> Waits:
    notice_fork()
    deadline = deadline_after(timeout)
    deliveries = list(open_deliveries)
    signals += [delivery.start_draining() for delivery in deliveries]
    for delivery, signal in zip(deliveries, signals, strict=True):
        if may_wait() and not (blocking and delivery.needs_this_thread):
            yield signal, None if delivery.drain_timeout is None else deadline


def _caught_up(signals: list[Signal]) -> bool:
    behind = any(delivery.is_behind for delivery in list(open_deliveries))
    return all(signal.is_set for signal in signals) and not behind


def flush(timeout: float | None = DRAIN_TIMEOUT) -> bool:
    """Wait until the sinks have had all events published so far, and return whether they have.

    Run folders are always written whole. *timeout* is the most seconds to wait for other sinks, or
    None for no limit. When it runs out, nothing is dropped: they carry on in the background.

    This does not wait for a listener, nor for an async sink on the caller's own loop: use `aflush`
    there. Inside a sink, it returns at once.
    """
    signals: list[Signal] = []
    block(_flushing(timeout, signals, blocking=True))
    if is_uwsgi_master() and may_wait():
        wait_until_threads_rest()
    return _caught_up(signals)


async def aflush(timeout: float | None = DRAIN_TIMEOUT) -> bool:
    """Like `flush`, on asyncio or trio, and also for async sinks on the caller's own loop.

    Returns whether every sink caught up. Run folders are always written whole, and other sinks get
    *timeout* seconds, or no limit with None. Cancelling this loses nothing.
    """
    signals: list[Signal] = []
    await suspend(_flushing(timeout, signals, blocking=False))
    return _caught_up(signals)


@atexit.register
def shut_down() -> None:
    """Drain and close every sink. Lossless ones stay open, for steps of later exit handlers."""
    notice_fork()
    droppable = [each for each in list(open_deliveries) if each.drain_timeout is not None]
    closings = [delivery.close(blocking=True) for delivery in droppable]
    flush(timeout=0)
    for delivery, waits in zip(droppable, closings, strict=True):
        block(waits)
        delivery.queue.abandon("its event loop ended first")
