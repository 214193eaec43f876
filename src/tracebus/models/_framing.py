"""Cutting a reply's bytes into JSON documents. What is cut short or malformed is skipped."""

import base64
import contextlib
import itertools
import json
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import msgspec

_decoder = msgspec.json.Decoder()
_MALFORMED = (ValueError, RecursionError)
# Decoding a long stream at once would make enough objects to set off the garbage collector, which
# takes longer than the decoding. So it is read in stretches that end between two events.
_STRETCH_OF_EVENTS = re.compile(rb".{1,16384}.*?(?:\n\r?\n|\Z)", re.DOTALL)
_DONE = re.compile(rb"data:[ \t]*\[DONE\][ \t]*(?:[\r\n]|\Z)")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")

# An AWS frame: its length, that of its headers, a checksum, the headers, the payload, a checksum.
_AWS_PRELUDE = struct.Struct(">II4x")
_AWS_CHECKSUM_BYTES = 4
# A header is its name, a 7 that stands for text, two bytes of length, and the text.
_AWS_KIND = re.compile(rb":(event-type|exception-type|error-code)\x07\x00(.)", re.DOTALL)


def document(text: bytes) -> Any:
    """None if *text* is not JSON."""
    try:
        return _decoder.decode(text)
    except _MALFORMED:
        # Python's parser also takes NaN and half a surrogate pair, and so do the clients.
        with contextlib.suppress(*_MALFORMED):
            return json.loads(text.decode(errors="replace"))
    return None


def server_sent_events(body: bytes) -> tuple[Iterator[Any], bool]:
    """The data of each event, and whether ``[DONE]`` came after them."""
    last_data = body[body.rfind(b"data:") :]
    stretches = map(_events_in, _STRETCH_OF_EVENTS.findall(body))
    return itertools.chain.from_iterable(stretches), bool(_DONE.match(last_data))


def _events_in(stretch: bytes) -> list[Any]:
    lines = stretch.splitlines()
    with contextlib.suppress(*_MALFORMED):
        data = [line[5:] for line in lines if line[:5] == b"data:"]
        return _decoder.decode_lines(b"\n".join(data).rstrip().removesuffix(b"[DONE]"))
    events = []
    for block in b"\n".join(lines).split(b"\n\n"):
        pieces = [line[5:] for line in block.split(b"\n") if line[:5] == b"data:"]
        events.append(document(b"\n".join(pieces)))
    return [event for event in events if event is not None]


def array_items(body: bytes) -> list[Any]:
    """The whole items of a JSON array that may be cut short."""
    if isinstance(whole := document(body), list):
        return whole
    text, items = body.decode(errors="replace"), []
    parser, position = json.JSONDecoder(), text.find("[") + 1
    with contextlib.suppress(*_MALFORMED):
        while gap := _BETWEEN_ITEMS.match(text, position):
            item, position = parser.raw_decode(text, gap.end())
            items.append(item)
    return items


def aws_frames(body: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Each whole frame, with its headers and its payload."""
    start = 0
    while start + _AWS_PRELUDE.size <= len(body):
        length, headers_length = _AWS_PRELUDE.unpack_from(body, start)
        frame = body[start : start + length]
        payload_start = _AWS_PRELUDE.size + headers_length
        if not payload_start + _AWS_CHECKSUM_BYTES <= length == len(frame):
            return
        headers = frame[_AWS_PRELUDE.size : payload_start]
        yield frame, headers, frame[payload_start:-_AWS_CHECKSUM_BYTES]
        start += length


def aws_frame(headers: bytes, payload: bytes) -> bytes:
    def checked(data: bytes) -> bytes:
        return data + zlib.crc32(data).to_bytes(_AWS_CHECKSUM_BYTES)

    length = _AWS_PRELUDE.size + len(headers) + len(payload) + _AWS_CHECKSUM_BYTES
    return checked(checked(struct.pack(">II", length, len(headers))) + headers + payload)


def aws_events(body: bytes) -> Iterator[Any]:
    """As boto3 gives them, or else the model's own events, which InvokeModel wraps in base64."""
    for _, headers, content in aws_frames(body):
        header = _AWS_KIND.search(headers)
        if header is None:
            continue
        kind = headers[header.end() : header.end() + header[2][0]].decode(errors="replace")
        payload = document(content)
        if header[1] != b"event-type":
            yield {"error": {"code": kind} | (payload if isinstance(payload, dict) else {})}
        elif kind == "chunk":
            with contextlib.suppress(ValueError, TypeError, KeyError):
                yield document(base64.b64decode(payload["bytes"]))
        else:
            yield {kind: payload}
