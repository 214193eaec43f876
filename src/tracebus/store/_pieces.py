"""The lines of shared.jsonl, each of which is a *piece*: a text, or a list.

A piece's id is the digest of the rest of its line. So an altered piece shows, no references can
form a loop, and whoever writes the same piece gives it the same id.
"""

import hashlib
import re
from collections.abc import Iterator

import msgspec
from msgspec import Raw

from tracebus.store._format import ValuePath

MARKER_KEY = "$shared"

_ID_BYTES = 10
ID_AT_START = re.compile(rb'(?:\xef\xbb\xbf)?\{"id":"([0-9a-f]{%d})",' % (2 * _ID_BYTES))


class PiecePart(msgspec.Struct, omit_defaults=True):
    """New ``items``, or those from ``start`` to ``end`` of the list ``of``.

    ``shared`` has the paths, from ``items``, of the markers that stand for texts.
    """

    of: str = ""
    start: int = 0
    end: int = 0
    items: list[Raw] = []
    shared: list[ValuePath] = []


class Piece(msgspec.Struct, omit_defaults=True):
    """With ``is_object``, each item is an object of one member, and they merge into one."""

    text: str | None = None
    parts: list[PiecePart] = []
    is_object: bool = False


_decode_piece = msgspec.json.Decoder(Piece).decode


def marker(piece_id: str) -> Raw:
    return Raw(b'{"%b":"%b"}' % (MARKER_KEY.encode(), piece_id.encode()))


def piece_line(body: bytes) -> tuple[str, bytes]:
    """The id and the line of the piece whose JSON is *body*."""
    piece_id = _digest(memoryview(body)[1:])
    return piece_id, b'{"id":"%b",%b' % (piece_id.encode(), body[1:])


def read_piece(line: bytes) -> tuple[str, Piece]:
    """Raises ValueError unless it is as it was written."""
    start = ID_AT_START.match(line)
    body = line[start.end() :].rstrip() if start else b""
    if not start or _digest(body) != start[1].decode():
        raise ValueError("a shared piece has been altered")
    return start[1].decode(), _decode_piece(b"{" + body)


def _digest(rest_of_line: bytes | memoryview) -> str:
    return hashlib.sha256(rest_of_line).hexdigest()[: 2 * _ID_BYTES]


def marked_id(value: object, path: ValuePath) -> str:
    """The id in the marker at *path*. Raises ValueError if there is none."""
    try:
        for key in (*path, MARKER_KEY):
            value = value[key]  # type: ignore[index]
    except (LookupError, TypeError):
        value = None
    if not isinstance(value, str):
        raise ValueError(f"no reference stands at {'.'.join(map(str, path))}")
    return value


def needed_by(piece: Piece) -> Iterator[str]:
    for part in piece.parts:
        if part.of:
            yield part.of
        items = [*map(msgspec.json.decode, part.items)] if part.shared else ()
        yield from (marked_id(items, path) for path in part.shared)
