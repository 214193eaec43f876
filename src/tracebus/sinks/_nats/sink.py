"""A worker's side: publishing events to the stream, in order for each run."""

import asyncio
import os
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial
from itertools import starmap
from typing import Any

from nats.js import JetStreamContext
from nats.js.errors import BadRequestError, NoStreamResponseError

from tracebus.events import Event, RunFinished
from tracebus.sinks._forwarder import RETRY_SECONDS, Forwarder
from tracebus.sinks._nats import wire
from tracebus.sinks._nats.address import Address
from tracebus.sinks._nats.connection import NATSConnection
from tracebus.sinks._origins import EventsByRun, Origin, origin_of
from tracebus.sinks._retry import PartlyRejected
from tracebus.store import Run, Sharer, start_of

# JetStream's error code for a message over the stream's own max_msg_size.
_TOO_LARGE_FOR_STREAM = 10054
_LEAST_MESSAGE_BYTES = 512
_MOST_SHARING_RUNS = 4096

# Each message with the id under which the server recognises a second copy.
_Outbox = deque[tuple[str, bytes]]


class NATSSink(Forwarder[NATSConnection]):
    """Publishes every event to a JetStream stream, for ``tracebus collect`` to store.

    *servers* are URLs of one cluster. The *stream*, ``tracebus`` by default, is created if it is
    missing, with *replicas* copies: by default 3 in a cluster. A batch is retried for *retry_for*
    seconds. Other keywords go to ``nats.connect``: ``user``, ``password``, ``token``,
    ``user_credentials``, ``tls`` and so on. Raises ValueError for a malformed argument.
    """

    _takes_split_values = True

    def __init__(
        self,
        servers: str | Sequence[str],
        *,
        stream: str | None = None,
        replicas: int | None = None,
        retry_for: float = RETRY_SECONDS,
        **options: Any,
    ) -> None:
        self._address = Address(servers, stream, replicas, options)
        self._stream_limit = wire.MAX_ENVELOPE_BYTES
        self._sharers: dict[Origin, Sharer] = {}  # The least recently used is first.
        super().__init__(str(self._address), retry_for, partial(NATSConnection, self._address))

    async def _send(self, by_run: EventsByRun) -> None:
        # Put back only once sent: after a loss, no later value may count on the lost pieces.
        sharers = {run: self._sharers.pop(run.origin, Sharer()) for run in by_run}
        envelopes = [wire.envelope_of(run, by_run[run], sharers[run]) for run in by_run]
        await self._publish([each for each in envelopes if each.events])
        for run, events in by_run.items():
            if RunFinished not in map(type, events):
                self._sharers[run.origin] = sharers[run]
        while len(self._sharers) > _MOST_SHARING_RUNS:
            del self._sharers[next(iter(self._sharers))]
        if left_out := sum(map(len, by_run.values())) - sum(len(each.events) for each in envelopes):
            raise PartlyRejected(
                f"{left_out} events were not sent to {self._destination}: each is over "
                f"{wire.MAX_EVENT_BYTES >> 20} MiB. Copy their run's folder instead."
            )

    async def _end_export(self, run: Run, step_ids: list[int]) -> None:
        truncated = bool(run.meta.get("truncated") or run.unreadable_lines)
        contents = wire.Contents(step_ids, truncated, killed=run.status == "killed")
        origin = origin_of(start_of(run))
        await self._publish([wire.Envelope(wire.VERSION, origin, [], contents=contents)])

    async def _publish(self, envelopes: list[wire.Envelope[Event]]) -> None:
        connection = self._link
        outboxes: defaultdict[str, _Outbox] = defaultdict(deque)

        async def publish() -> None:
            # Messages are packed only now, since the server says how large they may be.
            most_bytes = min(await connection.most_message_bytes(), self._stream_limit)
            if not outboxes:
                for envelope in envelopes:
                    subject = self._address.subject(wire.partition_of(envelope.run.run_id))
                    for message in wire.pack(envelope, most_bytes):
                        outboxes[subject].append((os.urandom(12).hex(), message))
            try:
                await _empty_all(await connection.jetstream(), outboxes)
            except BadRequestError as error:
                if error.err_code != _TOO_LARGE_FOR_STREAM or most_bytes < 2 * _LEAST_MESSAGE_BYTES:
                    raise
                # Halve and resend: a worker may lack the right to read the stream's limit.
                self._stream_limit = most_bytes // 2
                outboxes.clear()
                await publish()

        async def attempt() -> None:
            with connection.translating_errors():
                try:
                    await publish()
                except NoStreamResponseError:
                    # Only on failure, so that a worker needs no right but to publish.
                    await connection.ensure_stream()
                    await publish()

        await self._retrier.run(attempt)


async def _empty_all(jetstream: JetStreamContext, outboxes: dict[str, _Outbox]) -> None:
    async def empty(subject: str, outbox: _Outbox) -> None:
        # One at a time, so that a message which needs a retry is not overtaken.
        while outbox:
            message_id, message = outbox[0]
            await jetstream.publish(subject, message, headers={"Nats-Msg-Id": message_id})
            outbox.popleft()

    for outcome in await asyncio.gather(*starmap(empty, outboxes.items()), return_exceptions=True):
        if outcome is not None:
            raise outcome
