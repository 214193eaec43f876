"""Masking a reply's body so that its client can still parse it. A clean body stays as it is."""

import base64
import json
import re
from typing import Any

import msgspec

from tracebus.models import aws_frame, aws_frames
from tracebus.values import Masking, capture, freeze_text, mask_items

_EVENT_LINE = re.compile(rb"^(data: ?|)([{\[].*?)(\r?)$", re.MULTILINE)


def masked_body(body: bytes, content_type: str, masking: Masking, *, streamed: bool) -> bytes:
    if "amazon.eventstream" in content_type:
        return _masked_frames(body, masking)
    if streamed:
        return _masked_events(body, masking)
    value = _parsed(body)
    if value is None:
        return _masked_text(body, masking) if is_text(body, content_type) else body
    if isinstance(value, list) and value and "candidates" in str(value[0])[:40]:
        masked = _masked_together(value, masking)  # Gemini's stream as one array.
        return body if masked == value else msgspec.json.encode(masked)
    captured = capture(value, masking)
    return bytes(captured.value) if captured.masked else body


def is_text(body: bytes, content_type: str) -> bool:
    labelled = content_type.startswith("text/") or "charset" in content_type
    return labelled or b"\0" not in body[:8192]


def _parsed(document: bytes) -> Any:
    try:
        value = json.loads(document)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None


def _masked_text(body: bytes, masking: Masking) -> bytes:
    """Latin-1 keeps every byte as it is, whatever the real encoding."""
    return freeze_text(body.decode("latin-1"), masking).encode("latin-1", "replace")


def _masked_together(values: list[Any], masking: Masking) -> list[Any]:
    """A stream may deliver a secret a few characters at a time."""
    captured = [capture(value, masking, scan_text=False) for value in values]
    masked, changed = mask_items([each.value for each in captured], masking)
    return masked if changed or any(each.masked for each in captured) else values


def _masked_events(body: bytes, masking: Masking) -> bytes:
    lines = [(line, value) for line in _EVENT_LINE.finditer(body) if (value := _parsed(line[2]))]
    masked = _masked_together([value for _, value in lines], masking)
    pieces, position = [], 0
    for (line, value), clean in zip(lines, masked, strict=True):
        pieces.append(_masked_between(body[position : line.start(2)], masking))
        pieces.append(line[2] if clean == value else msgspec.json.encode(clean))
        position = line.end(2)
    return b"".join([*pieces, _masked_between(body[position:], masking)])


def _masked_between(text: bytes, masking: Masking) -> bytes:
    """Most of what lies between two JSON events is too short to hold a secret."""
    return text if text.strip() in (b"", b"data:") else _masked_text(text, masking)


def _masked_frames(body: bytes, masking: Masking) -> bytes:
    """Bedrock's stream. What follows the last whole frame is masked as text."""
    frames = list(aws_frames(body))
    events = [_event(payload) for _, _, payload in frames]
    pieces = [
        frame if clean == event else _frame(headers, clean)
        for (frame, headers, _), event, clean in zip(
            frames, events, _masked_together(events, masking), strict=True
        )
    ]
    rest = body[sum(len(frame) for frame, _, _ in frames) :]
    return b"".join([*pieces, _masked_text(rest, masking)])


def _event(payload: bytes) -> Any:
    """InvokeModel wraps each of the model's own events in base64."""
    event = _parsed(payload)
    if isinstance(event, dict) and isinstance(event.get("bytes"), str):
        return event | {"bytes": _parsed(base64.b64decode(event["bytes"]))}
    return event


def _frame(headers: bytes, event: Any) -> bytes:
    if isinstance(event, dict) and "bytes" in event:
        event = event | {"bytes": msgspec.json.encode(event["bytes"])}  # msgspec writes base64.
    return aws_frame(headers, msgspec.json.encode(event))
