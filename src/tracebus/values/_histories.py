"""Freezing a value that mostly repeats an earlier one, as each turn of a conversation does.

Each item of a long list is encoded and compared with the earlier list's. Only the new ones are
masked, and the others keep the bytes that they were given before. The result is what ``freeze``
gives, in split form.
"""

import gc
import math
import threading
from operator import length_hint
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.values._freezing import freeze
from tracebus.values._masking import Masking
from tracebus.values._plain import MAX_VALUES, PlainCopy
from tracebus.values._recent_lists import RecentLists
from tracebus.values._split import (
    FEWEST_SHARED_ITEMS,
    JsonPath,
    Leaf,
    SharedItems,
    SharedText,
    SplitJson,
    tree_of,
)

# Once a step's input has been this large, the later inputs of that name are compared with it.
LONG_VALUE_BYTES = 8192

_LONG_TEXT = 4096
_MOST_TEXT_BYTES = 8 * 2**20
_DEEPEST_LEAF = 4
_MOST_KEYS = 31
_MOST_CHARACTERS = 128 * 2**20
_MOST_LEVELS = 150
_PLAIN_TYPES = {dict, list, str, int, float, bool, type(None)}
_POINTER_BYTES = 8

_encode = msgspec.json.Encoder().encode
_decode_items = msgspec.json.Decoder(list[Raw]).decode


class Histories:
    """One run's recent lists and texts. Safe across threads."""

    def __init__(self, masking: Masking) -> None:
        self._masking = masking
        self._busy = threading.Lock()
        self._start_over()

    def _start_over(self) -> None:
        self._lists: RecentLists[SharedItems] = RecentLists()  # Unmasked, each with its leaf.
        self._texts: dict[str, SharedText] = {}
        self._text_bytes = 0
        self._secrets = self._masking._variables.texts

    def freeze(self, value: object) -> Raw | SplitJson:
        """Never raises, and never waits: while another thread is here, it freezes the whole."""
        if not self._busy.acquire(blocking=False):
            return freeze(value, self._masking)
        try:
            return self._split(value)
        except BaseException as error:
            self._start_over()  # It may have been interrupted half-way.
            if not isinstance(error, Exception):
                raise
            return freeze(value, self._masking)
        finally:
            self._busy.release()

    def _split(self, value: object) -> Raw | SplitJson:
        if not _is_safe_to_encode(value):
            value, _ = PlainCopy(self._masking, shapes=False).convert(value)
        long: dict[JsonPath, Any] = {}
        skeleton = freeze(self._outline(value, (), long), self._masking)
        if not long:
            return skeleton
        if self._secrets != self._masking._variables.texts:  # The environment has changed.
            self._start_over()
        self._added_bytes = 0
        leaves: dict[JsonPath, Leaf] = {
            path: self._text(part) if type(part) is str else self._items(part)
            for path, part in long.items()
        }
        split = SplitJson(bytes(skeleton), leaves, self._added_bytes)
        tree_of(split)  # Raises if masking has changed a key on the way to a leaf.
        return split

    def _outline(self, value: Any, path: JsonPath, long: dict[JsonPath, Any]) -> Any:
        """*value* with None for its long parts, but for those that their names may mask."""
        kind, masking = type(value), self._masking
        if (kind is str and len(value) >= _LONG_TEXT) or (
            kind is list and len(value) >= FEWEST_SHARED_ITEMS
        ):
            long[path] = value
            return None
        if len(path) == _DEEPEST_LEAF:
            return value
        if kind is list and not (len(value) == 2 and masking._is_secret_pair(value)):
            return [self._outline(item, (*path, index), long) for index, item in enumerate(value)]
        if kind is dict and len(value) <= _MOST_KEYS and all(type(key) is str for key in value):
            return {
                key: item
                if masking._secrecy(key, value)
                else self._outline(item, (*path, key), long)
                for key, item in value.items()
            }
        return value

    def _text(self, text: str) -> SharedText:
        if leaf := self._texts.get(text):
            return leaf
        if self._text_bytes > _MOST_TEXT_BYTES:
            self._texts, self._text_bytes = {}, 0
        leaf = self._texts[text] = SharedText(bytes(freeze(text, self._masking)))
        self._text_bytes += leaf.size
        self._added_bytes += leaf.size
        return leaf

    def _items(self, values: list[Any]) -> SharedItems:
        values = values.copy()  # Another thread may add to it.
        encoded = list(map(_encode, values))
        match = self._lists.match(encoded)
        if match.base and match.is_the_base():
            return match.base.tag
        unmasked: list[bytes] = []
        masked: list[bytes] = []
        for is_new, start, end in match.stretches:
            if is_new or not match.base:
                unmasked += encoded[start:end]
                masked += self._masked(values[start:end], encoded[start:end])
            else:  # The earlier objects, so that memory holds one copy of each item.
                unmasked += match.base.items[start:end]
                masked += match.base.tag.items[start:end]
        self._added_bytes += _POINTER_BYTES * len(masked)
        leaf = SharedItems(masked)
        self._lists.remember(unmasked, leaf, match)
        return leaf

    def _masked(self, values: list[Any], encoded: list[bytes]) -> list[bytes]:
        # With None before them, two texts are not taken for a header's name and value.
        frozen = freeze([None, *values], self._masking)
        self._added_bytes += len(frozen)
        items = map(bytes, _decode_items(frozen)[1:])
        return [old if old == new else new for old, new in zip(encoded, items, strict=True)]


def _is_safe_to_encode(value: object) -> bool:
    """Whether *value* is plain data of bounded size. Built-in functions check each level."""
    level: list[Any] = [value]
    members = size = 0
    for _ in range(_MOST_LEVELS):
        kinds = set(map(type, level))
        if not kinds <= _PLAIN_TYPES:
            return False
        if float in kinds and not all(math.isfinite(x) for x in level if type(x) is float):
            return False
        lengths = sum(map(length_hint, level))  # Of texts and of containers.
        if (size := size + lengths) > _MOST_CHARACTERS:
            return False
        if dict not in kinds and list not in kinds:
            return True
        if members + lengths > MAX_VALUES:
            lengths = sum(len(each) for each in level if type(each) in (dict, list))
            if members + lengths > MAX_VALUES:
                return False
        level = gc.get_referents(*level)
        members += len(level)
    return False
