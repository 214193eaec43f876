"""Sending a stored run to a destination, through the forwarder that would have sent it live."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing
from typing import Any

import anyio
from msgspec.structs import force_setattr

from tracebus.events import Event, StepFinished
from tracebus.sinks._environment import listed_urls, nats_servers
from tracebus.sinks._forwarder import Forwarder
from tracebus.sinks._retry import ForwardingError, PartlyRejected
from tracebus.store import Run, all_events, final_events, snapshot_ids, start_of

_BATCH_BYTES = 2**20
# Enough for a cluster to elect a leader.
_RETRY_SECONDS = 60.0


def send_run(
    run: Run,
    to: str,
    url: str | None,
    *,
    content: bool = True,
    progress: Callable[[int], None] = lambda sent: None,
) -> int:
    """Send *run* to ``otlp`` or ``nats``, and return its number of steps.

    With no *url*, the destination is that of TRACEBUS_FORWARD, or for OTLP that of its standard
    variables. *content* is for OTLP. Sending again stores nothing twice. Raises ForwardingError.
    """
    try:
        sink = _otlp_sink(url, content) if to == "otlp" else _nats_sink(url, run)
    except (ValueError, ModuleNotFoundError) as error:
        raise ForwardingError(str(error)) from None
    sink._retrier.reached = False
    # An OTLP receiver keeps the first copy of a span, so it gets none that may still change.
    events = final_events(run) if to == "otlp" else all_events(run)
    return anyio.run(_send, sink, run, events, progress)


def _otlp_sink(url: str | None, content: bool) -> Forwarder[Any]:
    if url is None:
        listed = listed_urls("otlp")
        if len(listed) > 1:
            raise ValueError("TRACEBUS_FORWARD lists several OTLP receivers. Name one with --url.")
        url = listed[0] if listed else None
    elif url.strip().lower().startswith("otlp+"):
        url = url.partition("+")[2]
    from tracebus.sinks._otlp.sink import OTLPSink

    return OTLPSink(url, content=None if content else False, retry_for=_RETRY_SECONDS)


def _nats_sink(url: str | None, run: Run) -> Forwarder[Any]:
    from tracebus.sinks._nats.sink import NATSSink
    from tracebus.sinks._nats.wire import PLAIN_NAME

    for name in (start_of(run).run_id, *snapshot_ids(run)):
        if not PLAIN_NAME.fullmatch(name):
            raise ValueError(
                f"A collector would refuse the name {name!r} in {run.path}. The id of a run or a "
                "snapshot takes up to 100 lower-case letters, digits, - and _."
            )
    return NATSSink(url or nats_servers(), retry_for=_RETRY_SECONDS)


async def _send(
    sink: Forwarder[Any], run: Run, events: Iterable[Event], progress: Callable[[int], None]
) -> int:
    step_ids: list[int] = []
    rejections: list[PartlyRejected] = []
    async with aclosing(sink):
        for batch in _batches(events):
            try:
                await sink.write(batch)
            except PartlyRejected as rejection:
                rejections.append(rejection)
            step_ids += [event.step_id for event in batch if type(event) is StepFinished]
            progress(len(step_ids))
        if rejections:
            others = f" So it went with {len(rejections)} batches." if rejections[1:] else ""
            raise ForwardingError(f"{rejections[0]}{others}")
        await sink._end_export(run, step_ids)
    return len(step_ids)


def _batches(events: Iterable[Event]) -> Iterator[list[Event]]:
    batch: list[Event] = []
    size = 0
    for seq, event in enumerate(events, 1):
        force_setattr(event, "seq", seq)
        if batch and size + event._queued_bytes() > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(event)
        size += event._queued_bytes()
    yield batch
