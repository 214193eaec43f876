"""Reading the pieces of a run's shared.jsonl back into values. The file may still be growing.

A value comes back exactly, or not at all: each piece is checked against its id when it is read.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.store._format import SHARED, RunFolderError, ValuePath
from tracebus.store._json import MAX_FILE_BYTES, find_file
from tracebus.store._pieces import ID_AT_START, Piece, PiecePart, marked_id, read_piece
from tracebus.values import (
    DEEPEST_LEAF,
    FEWEST_SHARED_ITEMS,
    MAX_VALUES,
    JsonPath,
    Leaf,
    SharedItems,
    SharedText,
    SplitJson,
    put_at,
    tree_json,
)

# How many stretches of pieces one value may be made of.
_MOST_STRETCHES = 1_000_000
# What is kept for later values: the latest lists, which the next ones continue, and all pieces.
_MOST_KEPT_ITEMS = 2**19
_MOST_KEPT_BYTES = 256 * 2**20
_READ_BYTES = 2**20

# New items, or the id of a list with a start and an end.
_Part = list[bytes] | tuple[str, int, int]


class _ListPiece:
    def __init__(self, parts: list[_Part], is_object: bool) -> None:
        self.parts, self.is_object = parts, is_object
        self.length = sum(map(_length, parts))
        self.size = 0  # Of its JSON, once known.


class SharedContent:
    """Safe across threads."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._places: dict[str, tuple[int, int]] = {}  # Each line's offset and size.
        self._indexed_bytes = 0
        self._pieces: dict[str, SharedText | _ListPiece] = {}
        self._piece_bytes = 0
        self._latest: OrderedDict[str, SharedItems] = OrderedDict()
        self._latest_items = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedContent, (self.folder,)

    def ids(self) -> set[str]:
        self._index()
        return set(self._places)

    def split(self, data: Any, paths: list[ValuePath]) -> SplitJson:
        """*data*, which is changed, has markers at *paths*. Raises ValueError if it is damaged."""
        leaves: dict[JsonPath, Leaf] = {}
        size = 0
        with self._lock:
            self._stretches_left = _MOST_STRETCHES
            if self._piece_bytes > _MOST_KEPT_BYTES:
                self._pieces, self._piece_bytes = {}, 0
            _check_apart(paths)
            for path in paths:
                piece_id = marked_id(data, path)
                piece = self._piece(piece_id)
                leaf = piece if isinstance(piece, SharedText) else self._list(piece_id, piece)
                size += leaf.size
                _check_size(size)
                inline = _as_inline(data, path, piece, leaf)
                data = put_at(data, path, inline)
                if inline is None:
                    leaves[tuple(path)] = leaf
        return SplitJson(tree_json(data), leaves, size)

    def _list(self, piece_id: str, piece: _ListPiece) -> SharedItems:
        if piece_id in self._latest:
            self._latest.move_to_end(piece_id)
            return self._latest[piece_id]
        if piece.length > MAX_VALUES:
            raise ValueError(f"the shared list {piece_id} has over {MAX_VALUES:,} items")
        leaf = self._latest[piece_id] = SharedItems(
            self._items_of(piece_id, piece.length), piece.size
        )
        piece.size = leaf.size
        self._latest_items += piece.length
        while self._latest_items > _MOST_KEPT_ITEMS and len(self._latest) > FEWEST_SHARED_ITEMS:
            self._latest_items -= len(self._latest.popitem(last=False)[1].items)
        return leaf

    def _items_of(self, piece_id: str, length: int) -> list[bytes]:
        """Follows each stretch back to the pieces that hold its items, and reads no others."""
        items: list[bytes] = []
        copied_to: dict[tuple[str, int, int], int] = {}
        pending: list[_Part] = [(piece_id, 0, length)]
        while pending:
            part = pending.pop()
            if isinstance(part, list):
                items += part
                continue
            source, start, end = part
            if part in copied_to:
                items += items[copied_to[part] : copied_to[part] + end - start]
            elif source in self._latest and end <= len(self._latest[source].items):
                items += self._latest[source].items[start:end]
            else:
                copied_to[part] = len(items)
                pending += reversed(list(self._parts_between(source, start, end)))
        return items

    def _parts_between(self, piece_id: str, start: int, end: int) -> Iterator[_Part]:
        piece = self._piece(piece_id)
        if isinstance(piece, SharedText) or end > piece.length:
            raise ValueError(f"the shared piece {piece_id} is no list of {end:,} items")
        self._stretches_left -= len(piece.parts)
        if self._stretches_left < 0:
            raise ValueError(f"it is made of over {_MOST_STRETCHES:,} shared stretches")
        for part in piece.parts:
            first, last = max(start, 0), min(end, length := _length(part))
            if first < last and isinstance(part, list):
                yield part[first:last]
            elif first < last and isinstance(part, tuple):
                yield part[0], part[1] + first, part[1] + last
            start, end = start - length, end - length

    def _piece(self, piece_id: str) -> SharedText | _ListPiece:
        if piece_id not in self._pieces:
            piece = self._read(piece_id)
            if piece.text is None:
                parts = [self._opened(part) for part in piece.parts]
                self._pieces[piece_id] = _ListPiece(parts, piece.is_object)
            else:
                self._pieces[piece_id] = SharedText(tree_json(piece.text))
        return self._pieces[piece_id]

    def _opened(self, part: PiecePart) -> _Part:
        if part.of:
            if not 0 <= part.start <= part.end:
                raise ValueError(f"a shared list has a stretch from {part.start} to {part.end}")
            return part.of, part.start, part.end
        items: list[Any] = list(part.items)
        size = 0
        for path in part.shared:
            index = path[0] if path else None
            if not isinstance(index, int) or not 0 <= index < len(items):
                raise ValueError("a shared list names an item that it lacks")
            if isinstance(items[index], Raw):
                items[index] = msgspec.json.decode(items[index])
            text_id = marked_id(items, path)
            # Only a text is read here, so that pieces cannot be nested without end.
            if text_id not in self._pieces and (text := self._read(text_id).text) is not None:
                self._pieces[text_id] = SharedText(tree_json(text))
            leaf = self._pieces.get(text_id)
            if not isinstance(leaf, SharedText):
                raise ValueError(f"the shared piece {text_id} is no text")
            size += leaf.size
            _check_size(size)
            put_at(items, path, leaf)
        self._piece_bytes += size
        _check_size(self._piece_bytes - _MOST_KEPT_BYTES)
        return list(map(tree_json, items))

    def _read(self, piece_id: str) -> Piece:
        if piece_id not in self._places:
            self._index()
        path = find_file(self.folder, SHARED)
        if not path or piece_id not in self._places:
            raise ValueError(f"the piece {piece_id[:40]!r} is missing from {SHARED}")
        offset, size = self._places[piece_id]
        _check_size(size)
        self._piece_bytes += size
        try:
            with open(path, "rb", buffering=0) as file:
                file.seek(offset)
                found_id, piece = read_piece(file.read(size))
            if found_id != piece_id:
                raise ValueError("another has taken its place")
        except (OSError, ValueError) as error:
            raise ValueError(f"the piece {piece_id} in {SHARED} is unusable: {error}") from None
        return piece

    def _index(self) -> None:
        """A line without its end is looked at again next time, since its writer may be at work."""
        path = find_file(self.folder, SHARED)
        if not path:
            return
        try:
            with open(path, "rb") as file:
                file.seek(offset := self._indexed_bytes)
                while start := file.readline(_READ_BYTES):
                    size, last = len(start), start
                    while last and not last.endswith(b"\n") and size <= MAX_FILE_BYTES:
                        size += len(last := file.readline(_READ_BYTES))
                    if found := ID_AT_START.match(start):
                        self._places[found[1].decode()] = offset, size
                    if not last.endswith(b"\n"):
                        break
                    offset = self._indexed_bytes = offset + size
        except OSError as error:
            raise RunFolderError(f"{path} cannot be read: {error.strerror}.") from error


def _length(part: _Part) -> int:
    return len(part) if isinstance(part, list) else part[2] - part[1]


def _check_apart(paths: list[ValuePath]) -> None:
    places = set(map(tuple, paths))
    inside = any(place[:end] in places for place in places for end in range(len(place)))
    if inside or len(places) < len(paths):
        raise ValueError("its references overlap")


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError("with its shared pieces, it is larger than 2 GiB")


def _as_inline(data: Any, path: ValuePath, piece: SharedText | _ListPiece, leaf: Leaf) -> Any:
    """None where *leaf* can stand in the tree, as is so for nearly all that we write."""
    if isinstance(piece, _ListPiece) and isinstance(leaf, SharedItems):
        if piece.is_object:
            members = msgspec.json.decode(leaf.json, type=list[dict[str, Raw]])
            return {key: value for member in members for key, value in member.items()}
        if piece.length < FEWEST_SHARED_ITEMS:
            return leaf
    for key in path:
        if isinstance(data, list) and len(data) >= FEWEST_SHARED_ITEMS:
            return leaf
        data = data[key]
    return leaf if len(path) > DEEPEST_LEAF else None
