"""JSON whose long lists and texts lie apart, so that the turns of a conversation can share them.

A *tree* is decoded JSON data in which those stand as *leaves*. Equal items of different leaves are
mostly the very same object, which makes comparing and hashing them cheap. Leaves never change.
"""

from collections.abc import Sequence
from itertools import compress, count
from typing import Any

import msgspec

from tracebus.values._recent_lists import common_run

# A shorter list is looked into instead, since one of its items may be the conversation.
FEWEST_SHARED_ITEMS = 4
DEEPEST_LEAF = 6

JsonPath = tuple[str | int, ...]

_decode = msgspec.json.decode


class SharedItems:
    """A list, as the JSON of each item."""

    __slots__ = ("items", "size")

    def __init__(self, items: list[bytes], size: int = 0) -> None:
        self.items = items
        self.size = size or sum(map(len, items)) + len(items) + 1

    @property
    def json(self) -> bytes:
        return b"[%b]" % b",".join(self.items)


class SharedText:
    __slots__ = ("json", "size")

    def __init__(self, json: bytes) -> None:
        self.json, self.size = json, len(json)


Leaf = SharedItems | SharedText

tree_json = msgspec.json.Encoder(enc_hook=lambda leaf: msgspec.Raw(leaf.json)).encode


class SplitJson:
    """The *skeleton* has null in the place of each leaf. ``bytes()`` gives the whole JSON.

    ``len()`` is what it adds to the memory in use, by which queues count it.
    """

    __slots__ = ("_added_bytes", "leaves", "skeleton")

    def __init__(self, skeleton: bytes, leaves: dict[JsonPath, Leaf], added_bytes: int) -> None:
        self.skeleton = skeleton
        self.leaves = leaves
        self._added_bytes = added_bytes

    @property
    def size(self) -> int:
        """That of the whole JSON."""
        return len(self.skeleton) + sum(leaf.size - len("null") for leaf in self.leaves.values())

    def __len__(self) -> int:
        return len(self.skeleton) + self._added_bytes

    def __bytes__(self) -> bytes:
        return tree_json(tree_of(self))


Frozen = msgspec.Raw | SplitJson


def size_of(value: Frozen) -> int:
    return value.size if isinstance(value, SplitJson) else len(value)


def tree_of(value: Frozen) -> Any:
    """A new one, which the caller may change."""
    if not isinstance(value, SplitJson):
        return _decode(value)
    tree = _decode(value.skeleton)
    for path, leaf in value.leaves.items():
        tree = put_at(tree, path, leaf)
    return tree


def put_at(tree: Any, path: Sequence[str | int], value: object) -> Any:
    """Returns the tree. Raises LookupError or TypeError if it has no such place."""
    if not path:
        return value
    holder = tree
    for key in path[:-1]:
        holder = holder[key]
    _ = holder[path[-1]]
    holder[path[-1]] = value
    return tree


def whole(tree: Any) -> Any:
    """*tree* as plain JSON data."""
    return _decode(tree_json(tree))


class FirstSight:
    """Gives each of a run's shared items and texts once, for work that need not be done again."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._latest: dict[JsonPath, list[bytes]] = {}  # The next one mostly starts with it.

    def of(self, value: Frozen) -> Any:
        """*value* as JSON data, with None for what an earlier one had."""
        if not isinstance(value, SplitJson):
            return _decode(value)
        data = _decode(value.skeleton)
        for path, leaf in value.leaves.items():
            items = leaf.items if isinstance(leaf, SharedItems) else [leaf.json]
            known = common_run(items, 0, self._latest.get(path, ()), 0)
            self._latest[path] = items
            new = set(items[known:]) - self._seen
            self._seen |= new
            opened = [None] * len(items)
            for index in compress(count(known), map(new.__contains__, items[known:])):
                opened[index] = _decode(items[index])
            data = put_at(data, path, opened if isinstance(leaf, SharedItems) else opened[0])
        return data
