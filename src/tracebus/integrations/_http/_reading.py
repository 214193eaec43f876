"""Turning the bytes of a reply into its step's output, and into what a replay needs."""

from typing import Any

import msgspec

from tracebus.integrations._http._body_masking import masked_body
from tracebus.integrations._http._outgoing import Outgoing
from tracebus.integrations._http._request_bodies import as_data
from tracebus.models import WireReply, describe_request, read_reply
from tracebus.store import HttpRecord
from tracebus.values import Captured, Masking, capture


def is_stream_of_lines(content_type: str) -> bool:
    return any(name in content_type for name in ("event-stream", "ndjson", "jsonl"))


def read(request: Outgoing, status: int, content_type: str, body: bytes) -> WireReply:
    wire_format, given = request.wire_format, request.call.request
    if wire_format is None:
        return WireReply({"status": status, "body": as_data(body)})
    if 200 <= status < 300:
        return read_reply(wire_format, request.url, given, content_type, body)
    metadata = describe_request(wire_format, request.url, given)
    return WireReply({"response": as_data(body)}, metadata=metadata)


def keep(
    request: Outgoing,
    record: HttpRecord,
    content_type: str,
    body: bytes,
    output: dict[str, Any],
    masking: Masking,
) -> Captured:
    """Put *body* into *record*, and return the frozen *output* that was read from it.

    Both are masked. The body is not gone through again if that is sure to find nothing more.
    """
    key = "response" if request.wire_format else "body"
    streamed = is_stream_of_lines(content_type)
    frozen = capture(output, masking)
    if not frozen.masked:
        record.keep(body, {} if frozen.shape else output, key, streamed=streamed)
        if record.in_output:
            return frozen
        # What the events spell out together is in a model's output, and the rest is in the table.
        table = record.events if request.wire_format else None
        if table and not capture(table.layouts, masking).masked:
            return frozen

    clean = masked_body(body, content_type, masking, streamed=streamed)
    if clean != body:
        frozen = capture(read(request, record.status, content_type, clean).output, masking)
        frozen.masked = True
    if frozen.masked:
        record.keep(clean, msgspec.json.decode(frozen.value), key, streamed=streamed)
    return frozen
