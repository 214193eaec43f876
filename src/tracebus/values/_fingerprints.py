"""Hashes of JSON values, for which a shared item is read only once.

Equal values have equal fingerprints, whether they are split or whole. The order of keys does not
count. A fingerprint holds within one process.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from tracebus.values._recent_lists import common_run
from tracebus.values._split import (
    DEEPEST_LEAF,
    FEWEST_SHARED_ITEMS,
    SharedItems,
    SharedText,
    whole,
)

# The keys that lead to a value. List indexes are left out.
Keys = tuple[str, ...]
# Takes a leaf's item or text, and its keys. Gives what counts of it, and may change it.
Clean = Callable[[Any, Keys], Any]

SMALL_VALUE_BYTES = 1024

canonical_json = msgspec.json.Encoder(order="sorted").encode


class _Hashes(dict[bytes, int]):
    def __init__(self, clean: Callable[[Any], Any]) -> None:
        self._clean = clean

    def __missing__(self, json: bytes) -> int:
        self[json] = hash(canonical_json(self._clean(msgspec.json.decode(json))))
        return self[json]


class Fingerprints:
    """The caller cleans a tree itself, and *clean* does the same for the leaves."""

    def __init__(self, clean: Clean = lambda value, keys: value) -> None:
        self.clean = clean
        self._hashes: dict[Keys, _Hashes] = {}
        self._latest: dict[Keys, tuple[list[bytes], list[int]]] = {}  # The next mostly extends it.

    def of(self, tree: Any, size: int, keys: Keys = ()) -> int:
        """*size* is that of the value's JSON as it was stored."""
        if size >= SMALL_VALUE_BYTES:
            return self._folded(tree, keys, 0)
        try:
            return hash(canonical_json(tree))
        except TypeError:  # It has a leaf.
            return hash(canonical_json(self.opened(tree, keys)))

    def of_cleaned(self, tree: Any) -> int:
        """For a tree that has lost keys, so that its stored size says nothing."""
        try:
            json = canonical_json(tree)
        except TypeError:  # It has a leaf.
            return self._folded(tree, (), 0)
        return hash(json) if len(json) < SMALL_VALUE_BYTES else self._folded(tree, (), 0)

    def of_items(self, leaf: SharedItems, keys: Keys) -> list[int]:
        items, hashes = self._latest.get(keys, ([], []))
        known = common_run(leaf.items, 0, items, 0)
        hashes = [*hashes[:known], *map(self._hashes_at(keys).__getitem__, leaf.items[known:])]
        self._latest[keys] = leaf.items, hashes
        return hashes.copy()

    def of_text(self, leaf: SharedText, keys: Keys) -> int:
        return self._hashes_at(keys)[leaf.json]

    def opened(self, tree: Any, keys: Keys, depth: int = 0) -> Any:
        """*tree* as plain data, with its leaves cleaned."""
        if isinstance(tree, SharedItems):
            return [self.clean(item, keys) for item in whole(tree)]
        if isinstance(tree, SharedText):
            return self.clean(whole(tree), keys)
        if isinstance(tree, dict) and depth <= DEEPEST_LEAF:
            return {key: self.opened(item, (*keys, key), depth + 1) for key, item in tree.items()}
        if isinstance(tree, list) and depth <= DEEPEST_LEAF and len(tree) < FEWEST_SHARED_ITEMS:
            return [self.opened(item, keys, depth + 1) for item in tree]
        return tree

    def _hashes_at(self, keys: Keys) -> _Hashes:
        if keys not in self._hashes:
            self._hashes[keys] = _Hashes(lambda value: self.clean(value, keys))
        return self._hashes[keys]

    def _folded(self, tree: Any, keys: Keys, depth: int) -> int:
        if isinstance(tree, SharedText):
            return self.of_text(tree, keys)
        if isinstance(tree, SharedItems):
            return hash(("items", *self.of_items(tree, keys)))
        if depth > DEEPEST_LEAF or not isinstance(tree, dict | list):
            return hash(canonical_json(tree))
        if isinstance(tree, dict):
            members = ((k, self._folded(item, (*keys, k), depth + 1)) for k, item in tree.items())
            return hash(("object", *sorted(members)))
        if len(tree) >= FEWEST_SHARED_ITEMS:
            return hash(("items", *map(hash, map(canonical_json, tree))))
        return hash(("list", *(self._folded(item, keys, depth + 1) for item in tree)))
