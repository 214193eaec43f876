"""Reading one partition of the stream in order, whatever was lost on the way.

JetStream offers an unacknowledged message again only after a while, and meanwhile offers newer
ones. So when deliveries have been missed, the reader first looks those messages up in the stream.
Only order depends on that: a message is acknowledged only as delivered, and after it is stored.
"""

import contextlib

import anyio
import nats.errors
from msgspec import Struct
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import NotFoundError

from tracebus.collector._store import StreamMessage
from tracebus.sinks import Address, NATSConnection, Unavailable

_FETCH_SECONDS = 0.5
_REDELIVERY_SECONDS = 5
_MOST_MESSAGES = 256
# All partitions share one connection, which the server cuts if 64 MiB wait to be read.
_BATCH_BYTES = 2 * 2**20


class Batch(Struct):
    messages: list[StreamMessage] = []
    deliveries: list[Msg] = []
    nothing_left: bool = False

    async def acknowledge(self) -> None:
        # A lost acknowledgement only makes its message come again.
        with (
            anyio.move_on_after(_REDELIVERY_SECONDS, shield=True),
            contextlib.suppress(nats.errors.Error, OSError),
        ):
            for delivery in self.deliveries:
                await delivery.ack()


def consumer_name(partition: int) -> str:
    return f"collector-{partition}"


class PartitionReader:
    def __init__(self, connection: NATSConnection, address: Address, partition: int) -> None:
        self._connection = connection
        self._stream = address.stream
        self._subject = address.subject(partition)
        self._consumer = consumer_name(partition)
        self._subscription: JetStreamContext.PullSubscription | None = None
        self._in_sync = False
        self._next_delivery = 0
        self._missed = range(0)
        self._batch_size = 8

    async def read(self) -> Batch:
        """Raises Unavailable, or ForwardingError if the stream does not suit a collector."""
        with self._connection.translating_errors():
            jetstream = await self._connection.jetstream()
            if not self._in_sync:
                await self._subscribe(jetstream)
            self._in_sync = False
            if self._missed:
                batch = await self._look_up_missed(jetstream)
                self._in_sync = True
                return batch
            return await self._fetch(jetstream)

    async def has_rival(self) -> bool:
        """Whether another collector is waiting for messages. One that is busy goes unseen."""
        with contextlib.suppress(Unavailable), self._connection.translating_errors():
            jetstream = await self._connection.jetstream()
            if (await jetstream.consumer_info(self._stream, self._consumer)).num_waiting:
                await anyio.sleep(2 * _FETCH_SECONDS)  # By then a dead one's request has expired.
                info = await jetstream.consumer_info(self._stream, self._consumer)
                return bool(info.num_waiting)
        return False

    async def _subscribe(self, jetstream: JetStreamContext) -> None:
        if self._subscription:
            with contextlib.suppress(nats.errors.Error):
                await self._subscription.unsubscribe()
        try:
            info = await jetstream.consumer_info(self._stream, self._consumer)
        except NotFoundError:
            await self._connection.ensure_stream()
            info = await jetstream.add_consumer(
                self._stream,
                durable_name=self._consumer,
                filter_subject=self._subject,
                ack_policy=api.AckPolicy.EXPLICIT,
                ack_wait=_REDELIVERY_SECONDS,
            )
        self._subscription = await jetstream.pull_subscribe_bind(self._consumer, self._stream)
        assert info.delivered and info.ack_floor
        self._next_delivery = info.delivered.consumer_seq + 1
        unacknowledged = range(info.ack_floor.stream_seq + 1, info.delivered.stream_seq + 1)
        self._missed = unacknowledged if info.num_ack_pending else range(0)

    async def _look_up_missed(self, jetstream: JetStreamContext) -> Batch:
        batch, size = Batch(), 0
        while self._missed and size < _BATCH_BYTES:
            try:
                found = await jetstream.get_msg(
                    self._stream, self._missed.start, self._subject, next=True
                )
            except NotFoundError:
                found = None
            if not (found and found.seq and found.seq in self._missed):
                self._missed = range(0)
                break
            self._missed = range(found.seq + 1, self._missed.stop)
            batch.messages.append(StreamMessage(found.seq, found.data or b"", 0.0))
            size += len(found.data or b"")
        return batch

    async def _fetch(self, jetstream: JetStreamContext) -> Batch:
        assert self._subscription
        try:
            deliveries = await self._subscription.fetch(self._batch_size, _FETCH_SECONDS)
        except TimeoutError:
            info = await jetstream.consumer_info(self._stream, self._consumer)
            assert info.delivered
            self._in_sync = info.delivered.consumer_seq + 1 == self._next_delivery
            return Batch(nothing_left=not (info.num_pending or info.num_ack_pending))
        batch = Batch()
        for delivery in deliveries:
            about = delivery.metadata
            if about.sequence.consumer != self._next_delivery:
                return batch
            self._next_delivery += 1
            message = StreamMessage(
                about.sequence.stream, delivery.data, about.timestamp.timestamp()
            )
            batch.messages.append(message)
            batch.deliveries.append(delivery)
        largest = max((len(delivery.data) for delivery in deliveries), default=0)
        fitting = _BATCH_BYTES // (largest + 1)
        self._batch_size = max(2, min(fitting, 2 * len(deliveries) + 8, _MOST_MESSAGES))
        self._in_sync = True
        return batch
