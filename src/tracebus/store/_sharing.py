"""Taking what a run repeats out of its values, and into pieces.

- A small run shares nothing, and neither does a small value.
- A piece is handed out before, or along with, the first value that refers to it. If it is then
  lost, call ``forget``, and later values will not count on it.
- A marker is one only at the paths that are listed beside its value, so users' data stays data.
"""

from typing import Any

import msgspec
from msgspec import Raw

from tracebus.store._format import ValuePath
from tracebus.store._pieces import Piece, PiecePart, marker, piece_line
from tracebus.values import (
    DEEPEST_LEAF,
    FEWEST_SHARED_ITEMS,
    SMALL_VALUE_BYTES,
    JsonPath,
    Leaf,
    RecentLists,
    SharedItems,
    SplitJson,
    size_of,
)

# A run is small until its large values add up to this.
_SMALL_RUN_BYTES = 64 * 2**10
_FEWEST_SHARED_MEMBERS = 32
_MOST_SHARED_MEMBERS = 200_000  # More are a table or a series, which is slow to take apart.
_MOST_KNOWN_IDS = 100_000
_MOST_TEXT_BYTES = 8 * 2**20

_encode = msgspec.json.Encoder().encode
_members = msgspec.json.Decoder(dict[str, Raw] | list[Raw]).decode


class Compacted(msgspec.Struct, omit_defaults=True):
    """A value with markers at the paths ``shared``, and the lines of the pieces that are new."""

    value: Raw
    shared: list[ValuePath] = []
    pieces: list[Raw] = []

    def paths_from(self, field: str) -> list[ValuePath]:
        """Those of the markers, from the record that has the value under *field*."""
        return [[field, *path] for path in self.shared]

    def __len__(self) -> int:
        return len(self.value) + sum(map(len, self.pieces))


class Sharer:
    """For the values of one run, in the order in which they are stored."""

    def __init__(self) -> None:
        self._large_bytes = 0
        self.forget()

    def forget(self) -> None:
        self._lists: dict[bool, RecentLists[str]] = {}  # For objects, and for lists.
        self._known: set[str] = set()
        self._text_ids: dict[bytes, str] = {}
        self._text_bytes = 0

    def compact(self, value: Raw | SplitJson, *, comes_again: bool = False) -> Compacted:
        """A step's input *comes_again* at its end, and counts toward the run's size only then."""
        size = size_of(value)
        large_bytes = self._large_bytes + (size if size >= SMALL_VALUE_BYTES else 0)
        if not comes_again:
            self._large_bytes = large_bytes
        if large_bytes <= _SMALL_RUN_BYTES:
            return Compacted(Raw(bytes(value)) if isinstance(value, SplitJson) else value)
        self._result = result = Compacted(Raw())
        if isinstance(value, SplitJson):
            result.value = self._compact(Raw(value.skeleton), (), value.leaves)
        else:
            result.value = self._compact(value, (), {})
        self._result = Compacted(Raw())  # Or it would hold on to the pieces.
        return result

    def _compact(self, value: Raw, path: JsonPath, leaves: dict[JsonPath, Leaf]) -> Raw:
        if leaf := leaves.get(path):
            if isinstance(leaf, SharedItems) and _is_large(leaf.items):
                return self._marked(path, self._list_id(leaf.items))
            json = leaf.json
            return self._marked(path, self._leaf_id(json)) if _is_large([json]) else Raw(json)
        has_leaf = any(each[: len(path)] == path for each in leaves)
        if not has_leaf and (len(value) < SMALL_VALUE_BYTES or len(path) > DEEPEST_LEAF):
            return value
        kind = bytes(memoryview(value)[:1])
        if kind == b'"':
            return self._marked(path, self._text_id(bytes(value)))
        if kind not in (b"[", b"{"):
            return value
        members: Any = _members(value)
        if len(members) > _MOST_SHARED_MEMBERS and not has_leaf:
            return value
        if kind == b"[" and len(members) >= FEWEST_SHARED_ITEMS:
            return self._marked(path, self._list_id(list(map(bytes, members))))
        if len(members) >= _FEWEST_SHARED_MEMBERS and not has_leaf:
            items = [_encode({key: member}) for key, member in members.items()]
            return self._marked(path, self._list_id(items, is_object=True))
        for key in _keys_of(members):
            members[key] = self._compact(members[key], (*path, key), leaves)
        return Raw(_encode(members))

    def _marked(self, path: JsonPath, piece_id: str) -> Raw:
        self._result.shared.append(list(path))
        return marker(piece_id)

    def _list_id(self, items: list[bytes], *, is_object: bool = False) -> str:
        recent = self._lists.setdefault(is_object, RecentLists())
        match = recent.match(items)
        if match.base and match.is_the_base():
            return match.base.tag
        parts = [
            self._new_part(items[start:end])
            if is_new or not match.base
            else PiecePart(match.base.tag, start, end)
            for is_new, start, end in match.stretches
        ]
        piece_id = self._add(_encode(Piece(parts=parts, is_object=is_object)))
        recent.remember(items, piece_id, match)
        return piece_id

    def _new_part(self, items: list[bytes]) -> PiecePart:
        part = PiecePart()
        for index, item in enumerate(items):
            part.items.append(self._without_texts(Raw(item), [index], part.shared))
        return part

    def _without_texts(self, value: Raw, path: ValuePath, shared: list[ValuePath]) -> Raw:
        """A large text is often also a tool's result, or a message in another form."""
        if len(value) < SMALL_VALUE_BYTES or len(path) > 2 * DEEPEST_LEAF:
            return value
        kind = bytes(memoryview(value)[:1])
        if kind == b'"':
            shared.append(path)
            return marker(self._text_id(bytes(value)))
        if kind not in (b"[", b"{"):
            return value
        members: Any = _members(value)
        for key in _keys_of(members):
            if len(members[key]) >= SMALL_VALUE_BYTES:
                members[key] = self._without_texts(members[key], [*path, key], shared)
        return Raw(_encode(members))

    def _text_id(self, json: bytes) -> str:
        return self._add(b'{"text":%b}' % json)

    def _leaf_id(self, json: bytes) -> str:
        """The same text comes again and again, and looking it up is quicker than its digest."""
        if self._text_bytes > _MOST_TEXT_BYTES:
            self._text_ids, self._text_bytes = {}, 0
        if json not in self._text_ids:
            self._text_ids[json] = self._text_id(json)
            self._text_bytes += len(json)
        return self._text_ids[json]

    def _add(self, body: bytes) -> str:
        piece_id, line = piece_line(body)
        if piece_id not in self._known:
            if len(self._known) >= _MOST_KNOWN_IDS:
                self._known.clear()  # A piece that is written twice does no harm.
            self._known.add(piece_id)
            self._result.pieces.append(Raw(line))
        return piece_id


def _is_large(items: list[bytes]) -> bool:
    return len(items) >= SMALL_VALUE_BYTES or sum(map(len, items)) >= SMALL_VALUE_BYTES


def _keys_of(members: dict[str, Raw] | list[Raw]) -> list[Any]:
    return list(members if isinstance(members, dict) else range(len(members)))
