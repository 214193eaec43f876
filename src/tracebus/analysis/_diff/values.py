"""The differences between two JSON values."""

import json
import re
from itertools import zip_longest
from typing import Any, Literal

from msgspec import Struct

from tracebus.analysis._diff.sequences import common_subsequence, gaps
from tracebus.analysis._diff.words import describe_words
from tracebus.store import printable
from tracebus.values import canonical_json

_ABSENT: Any = object()
_PLAIN_KEY = re.compile(r"[\w$@-]+")
_SHORT_TEXT = 30
_LONGEST_PATH = 120


class Change(Struct, frozen=True):
    """One changed place, such as ``input.messages[0].content``. ``str()`` gives a short line."""

    path: str
    kind: Literal["changed", "added", "removed"]
    left: Any = None
    right: Any = None

    def __str__(self) -> str:
        left, right = self.left, self.right
        if self.kind != "changed":
            what = f"{self.kind} {show_value(right if self.kind == 'added' else left)}"
        elif self.is_of_images:
            what = "another image"
        elif type(left) is type(right) is str and max(len(left), len(right)) > _SHORT_TEXT:
            what = describe_words(left, right)
        else:
            what = f"{show_value(left)} -> {show_value(right)}"
        path = self.path if len(self.path) <= _LONGEST_PATH else "..." + self.path[-_LONGEST_PATH:]
        return f"{printable(path)}: {what}" if path else what

    @property
    def is_of_images(self) -> bool:
        sides = self.left, self.right
        return all(isinstance(side, str) and side.startswith("data:image/") for side in sides)

    def record(self) -> dict[str, Any]:
        record = {"path": self.path, "kind": self.kind, "text": str(self)}
        return record | {"left": self.left, "right": self.right}


def show_value(value: object, limit: int = 80) -> str:
    if isinstance(value, str):
        value = value[:limit]
    return printable(json.dumps(value, ensure_ascii=False), limit)


def describe_difference(recorded: object, live: object) -> list[str]:
    """A short printable line for each changed path of two JSON values; none if they are equal."""
    return [str(change) for change in find_changes(recorded, live)]


def find_changes(left: object, right: object, path: str = "") -> list[Change]:
    """The order of keys does not count, and 1 equals 1.0 but not true."""
    changes = []
    pending: list[tuple[str, Any, Any]] = [(path, left, right)]
    while pending:
        path, old, new = pending.pop()
        if old is _ABSENT:
            changes.append(Change(path, "added", right=new))
        elif new is _ABSENT:
            changes.append(Change(path, "removed", left=old))
        elif isinstance(old, dict) and isinstance(new, dict):
            for key in reversed(old | new):
                ours, theirs = old.get(key, _ABSENT), new.get(key, _ABSENT)
                # == alone would take true for 1, at any depth.
                if ours != theirs or canonical_json(ours) != canonical_json(theirs):
                    pending.append((member_path(path, key), ours, theirs))
        elif isinstance(old, list) and isinstance(new, list):
            pending += reversed(_unequal_items(path, old, new))
        elif old != new or isinstance(old, bool) != isinstance(new, bool):
            changes.append(Change(path, "changed", old, new))
    return changes


def member_path(path: str, key: str) -> str:
    if not _PLAIN_KEY.fullmatch(key):
        return f"{path}[{json.dumps(key, ensure_ascii=False)}]"
    return f"{path}.{key}" if path else key


def _unequal_items(path: str, old: list[Any], new: list[Any]) -> list[tuple[str, Any, Any]]:
    """Aligned, so that one inserted message is one change."""
    ours, theirs = [*map(canonical_json, old)], [*map(canonical_json, new)]
    same_size = len(old) == len(new)
    equal = [(i, i) for i, item in enumerate(ours) if item == theirs[i]] if same_size else []
    # Lists that are == differ at most as 1, 1.0 and true do, and nothing in them has shifted.
    if old != new and not (same_size and len(equal) >= len(old) - 1):
        equal = max(equal, common_subsequence(ours, theirs), key=len)
    return [
        (
            f"{path}[{j if i is None else i}]",
            _ABSENT if i is None else old[i],
            _ABSENT if j is None else new[j],
        )
        for lefts, rights in gaps(equal, len(old), len(new))
        for i, j in zip_longest(lefts, rights)
    ]
