"""What a stream with limits of its own has deleted, as far as a collector can tell."""

import contextlib
import logging

from nats.js import JetStreamContext, api
from nats.js.errors import NotFoundError

from tracebus.collector._reader import consumer_name
from tracebus.sinks import Address, wire

logger = logging.getLogger("tracebus")


async def report_deletions(jetstream: JetStreamContext, address: Address) -> int:
    """Warn of a stream that deletes unread messages, and return how many it surely has.

    The server deletes the oldest first, and does not say of which partition they were. So only
    those count that lie between the furthest that any collector has read and the first one left.
    """
    stream = await jetstream.stream_info(address.stream)
    if not (limit := _deleting_limit(stream.config)):
        return 0
    furthest = 0
    for partition in range(wire.PARTITIONS):
        with contextlib.suppress(NotFoundError):
            consumer = await jetstream.consumer_info(address.stream, consumer_name(partition))
            assert consumer.delivered
            furthest = max(furthest, consumer.delivered.stream_seq)
    logger.warning(
        "With its %s, %s deletes messages that no collector has read, so whole runs may be lost "
        "uncounted. Remove that setting; with the discard policy new, a full stream refuses them.",
        limit,
        address,
    )
    if deleted := max(0, stream.state.first_seq - 1 - furthest):
        logger.warning(
            "At least %d messages were deleted unread while no collector ran. On each worker, "
            "`tracebus export RUN --to nats` sends a run again.",
            deleted,
        )
    return deleted


def _deleting_limit(config: api.StreamConfig) -> str | None:
    """A limit that is not set is None, 0 or -1."""
    if (config.max_age or 0) > 0:
        return "maximum age"
    is_bounded = max(config.max_msgs or 0, config.max_bytes or 0) > 0
    if is_bounded and config.discard == api.DiscardPolicy.OLD:
        return "discard policy old"
    if (config.max_msgs_per_subject or 0) > 0 and not config.discard_new_per_subject:
        return "limit for each subject"
    return "interest retention" if config.retention == api.RetentionPolicy.INTEREST else None
