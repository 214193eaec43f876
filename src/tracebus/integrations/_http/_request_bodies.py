"""A request's body as data: what a person reads, and what a replay matches."""

import contextlib
import hashlib
import io
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from tracebus.store import MAX_BODY_BYTES

_BOUNDARY = re.compile(r'boundary="?([^";]+)', re.IGNORECASE)
_PART_NAME = re.compile(r'; *(name|filename)="([^"]*)"')


def peeked(body: object) -> bytes | None:
    """The bytes of *body*, or None if reading it would take them from the request."""
    if isinstance(body, bytes | bytearray | memoryview | None):
        return bytes(body or b"")
    if isinstance(body, str):
        return body.encode(errors="replace")
    if type(body) in (io.BytesIO, io.BufferedReader):
        assert isinstance(body, io.BufferedIOBase)
        if not body.closed and body.seekable():
            position = body.tell()
            content = body.read(MAX_BODY_BYTES + 1)
            body.seek(position)
            return content
    return None


def as_data(body: bytes, content_type: str = "") -> Any:
    """JSON as its value, a form as its fields, text as itself, and other bytes as their digest."""
    if "multipart/" in content_type.lower() and (boundary := _BOUNDARY.search(content_type)):
        return _multipart_fields(body, boundary[1].encode())
    if body[:64].lstrip()[:1] in (b"{", b"["):  # `urllib.request` labels JSON as a form.
        # The second is slower, but also takes NaN and half a surrogate pair.
        for parse in (msgspec.json.decode, json.loads):
            with contextlib.suppress(ValueError, RecursionError):
                return parse(body)
    text = _text_or_digest(body)
    if isinstance(text, str) and "=" in text and "x-www-form-urlencoded" in content_type:
        return grouped(parse_qsl(text, keep_blank_values=True, errors="backslashreplace"))
    return text


def grouped(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name that occurs more than once has a list of its values."""
    values: dict[str, list[Any]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    return {name: each[0] if len(each) == 1 else each for name, each in values.items()}


def digest(content: bytes) -> dict[str, Any]:
    return {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def _text_or_digest(content: bytes) -> Any:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return digest(content)


def _multipart_fields(body: bytes, boundary: bytes) -> Any:
    """The boundary is left out, since clients draw a new one for each request."""
    fields = []
    for part in (b"\r\n" + body).split(b"\r\n--" + boundary)[1:-1]:
        head, _, content = part.partition(b"\r\n\r\n")
        names = dict(_PART_NAME.findall(head.decode(errors="replace")))
        value = _text_or_digest(content)
        if "filename" in names:
            value = {"filename": names["filename"], "content": value}
        fields.append((names.get("name", ""), value))
    return grouped(fields) or _text_or_digest(body)
