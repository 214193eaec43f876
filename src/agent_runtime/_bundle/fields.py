"""Reading the keys of a bundle's JSON, noting every mistake and carrying on."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from .._failure import nearest
from .._values import Object, is_number

T = TypeVar("T")

_WANTED = {
    str: "a string",
    bool: "true or false",
    int: "an integer",
    float: "a number",
    list: "an array",
    dict: "an object",
}


@dataclass
class Findings:
    """Errors refuse the bundle. Warnings are about what the Go binary would also start."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: The warnings that `validate` counts as errors. A run starts, as it may never meet them.
    mistakes: list[str] = field(default_factory=list)
    unreadable: bool = False  # Some error is about a file's form, not a rule.


def shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:57]}..."


class Fields:
    """One JSON object in *file*, at the key path *place*. Null counts as absent."""

    def __init__(
        self, data: Object, file: str, findings: Findings, place: str = "", *, any_case: bool = True
    ) -> None:
        self.data = data
        self.file = file
        self.findings = findings
        self._place = place
        self._any_case = any_case
        self._values = {key.lower(): value for key, value in data.items()} if any_case else data
        self._known = {"description"}

    def has(self, key: str) -> bool:
        """Tell whether *key* is written, even as null."""
        self._known.add(key)
        return key in self._values

    def raw(self, key: str) -> Any:
        return self._values[key] if self.has(key) else None

    def get(self, key: str, kind: type[T]) -> T | None:
        return self._typed(key, self.raw(key), kind)

    def text(self, key: str, *, required: bool = False) -> str:
        if required and self.raw(key) in (None, ""):
            self.error(key, "is required.")
        return self.get(key, str) or ""

    def at_least(self, key: str, minimum: int) -> int | None:
        value = self.get(key, int)
        if value is not None and value < minimum:
            self.error(key, f"must be at least {minimum}, not {value}.")
        return value

    def texts(self, key: str) -> list[str]:
        return [self._typed(place, item, str) or "" for place, item in self._items(key)]

    def texts_by_name(self, key: str) -> dict[str, str]:
        entries = (self.get(key, dict) or {}).items()
        return {name: self._typed(f"{key}.{name}", item, str) or "" for name, item in entries}

    def child(self, key: str) -> Iterator["Fields"]:
        """Yield the object at *key*, if there is one."""
        if self.raw(key) is not None:
            yield from self._open(key, self.raw(key))

    def children(self, key: str) -> Iterator["Fields"]:
        for place, item in self._items(key):
            yield from self._open(place, item)

    def children_by_name(self, key: str) -> Iterator[tuple[str, "Fields"]]:
        for name, item in (self.get(key, dict) or {}).items():
            for fields in self._open(f"{key}.{name}", item):
                yield name, fields

    def allow(self, *keys: str) -> None:
        """Accept keys that are for the reader of the file alone."""
        self._known.update(keys)

    def error(self, key: str, message: str) -> None:
        self.findings.errors.append(self._finding(key, message))

    def mistake(self, key: str, problem: str) -> None:
        self.warn(key, problem)
        self.findings.mistakes.append(self.findings.warnings[-1])

    def warn(self, key: str, message: str) -> None:
        self.findings.warnings.append(self._finding(key, message))

    def warn_of_unread_keys(self) -> None:
        for key in self.data:
            known = (key.lower() if self._any_case else key) in self._known
            if not known and not key.startswith(("$", "_")):  # `$schema`, `_comment`
                self.warn(key, f"is not a known key, and is ignored.{nearest(key, self._known)}")

    def _finding(self, key: str, message: str) -> str:
        return f"{self.file}: {'.'.join(filter(None, [self._place, key]))}: {message}"

    def _items(self, key: str) -> list[tuple[str, Any]]:
        return [(f"{key}[{index}]", item) for index, item in enumerate(self.get(key, list) or [])]

    def _open(self, key: str, value: Any) -> Iterator["Fields"]:
        data = {} if value is None else self._typed(key, value, dict)
        if data is not None:
            place = f"{self._place}.{key}" if self._place else key
            fields = Fields(data, self.file, self.findings, place)
            yield fields
            fields.warn_of_unread_keys()

    def _typed(self, key: str, value: Any, kind: type[T]) -> T | None:
        if value is None or type(value) is kind or (kind is float and is_number(value)):
            return cast("T | None", value)
        self.error(key, f"must be {_WANTED[kind]}, not {shown(value)}.")
        self.findings.unreadable = True
        return None
