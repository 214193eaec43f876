"""Leaving the keys that differ on every run out of a comparison."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_PATTERN_PART = re.compile(r'\["(.*?)"\]|\[[\d*]*\]|([^.\[]+)')


class Ignored:
    """Keys to leave out. A pattern matches the end of a path, and list indexes do not count."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns: list[list[str]] = []
        for pattern in patterns:
            parts = [quoted or plain for quoted, plain in _PATTERN_PART.findall(pattern.strip())]
            if not any(parts):
                raise ValueError(f"{pattern!r} names no key. Give one such as request_id.")
            self._patterns.append([part for part in parts if part])
        self._is_ignored = cache(self._matches)  # The same few paths recur in every step.

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def remove_from(
        self,
        fields: T,
        under: tuple[str, ...] = (),
        removed: Callable[[str, Any], None] | None = None,
    ) -> T:
        """Changes *fields*, which lie *under* those keys. *removed* gets each key and its value."""
        if not (self._patterns and isinstance(fields, dict | list)):
            return fields
        pending: list[tuple[tuple[str, ...], Any]] = [(under, fields)]
        while pending:
            path, value = pending.pop()
            if isinstance(value, list):
                pending += [(path, item) for item in value if isinstance(item, dict | list)]
                continue
            for key, member in list(value.items()):
                inner = (*path, key)
                if self._is_ignored(inner):
                    del value[key]
                    if removed:
                        removed(key, member)
                elif isinstance(member, dict | list):
                    pending.append((inner, member))
        return fields

    def _matches(self, path: tuple[str, ...]) -> bool:
        return any(
            len(parts) <= len(path) and all(map(fnmatchcase, path[-len(parts) :], parts))
            for parts in self._patterns
        )
