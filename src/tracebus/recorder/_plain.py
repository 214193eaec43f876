"""The careful path: copying any Python value into plain JSON data, within fixed bounds.

It reads no iterator and calls no ``repr``, which could run a query or show a key.
"""

import dataclasses
import math
import numbers
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from datetime import date, time, timedelta
from enum import Enum
from itertools import islice
from pathlib import PurePath
from types import MappingProxyType, SimpleNamespace
from typing import Any

import msgspec

from tracebus.recorder._masking import MASK, Masking

MAX_DEPTH = 200
MAX_VALUES = 5_000_000
MAX_CHARACTERS = 256 * 2**20
# Sharing makes a small value huge when written out, so what repeats has tighter bounds.
MAX_REPEATED_VALUES = 200_000
MAX_REPEATED_CHARACTERS = 32 * 2**20

# Python refuses to convert integers of over 4,300 digits to or from decimal text.
_MOST_INTEGER_BITS = 14_000
_SHORT_TEXT = 256

CYCLE = "<cycle>"
TOO_DEEP = "<cut: nested too deeply>"
TOO_LARGE = "<cut: too large>"

# By module and class, so that none of them has to be imported.
_TEXT_TYPES = (
    ("decimal", "Decimal"),
    ("fractions", "Fraction"),
    ("uuid", "UUID"),
    ("pydantic.networks", "AnyUrl"),
)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


def valid_text(text: str) -> str:
    """An exact ``str`` with any lone surrogate written as its escape."""
    if type(text) is str and text.isascii():
        return text
    return str.encode(text, errors="backslashreplace").decode()


def label(value: object) -> str:
    kind = type(value)
    size = f", {len(value)} long" if kind in (bytes, bytearray) else ""  # type: ignore[arg-type]
    module = type.__getattribute__(kind, "__module__")
    name = type.__getattribute__(kind, "__qualname__")
    return f"<{name if module == 'builtins' else f'{module}.{name}'}{size}>"


def put_unique(mapping: dict[str, Any], key: str, value: Any) -> None:
    """Keep both entries when two keys have become the same text."""
    name, number = key, 1
    while name in mapping:
        number = max(number + 1, len(mapping))
        name = f"{key} ({number})"
    mapping[name] = value


class PlainCopy:
    """One value's conversion. Values under secret names are masked on the way."""

    def __init__(self, masking: Masking) -> None:
        self._is_secret = masking._is_secret
        self._ancestors: set[int] = set()
        self._seen: dict[int, object] = {}  # Holds each object, so that its id is not reused.
        self._repeating = 0
        self._values = MAX_VALUES
        self._characters = MAX_CHARACTERS
        self._repeated_values = MAX_REPEATED_VALUES
        self._repeated_characters = MAX_REPEATED_CHARACTERS

    def convert(self, value: Any) -> Any:
        self._values -= 1
        if self._repeating:
            self._repeated_values -= 1
        kind = type(value)
        if value is None or kind is bool:
            return value
        try:
            if issubclass(kind, Enum):
                return self.convert(value.value)
            if issubclass(kind, str):
                return self._text(value)
            if issubclass(kind, int):
                return self._integer(int.__int__(value))
            if issubclass(kind, float):
                return _number(float.__float__(value))
            return self._composite(value)
        except Exception:
            return label(value)

    def _integer(self, number: int) -> int | str:
        bits = number.bit_length()
        if bits > _MOST_INTEGER_BITS:
            return self._text(hex(number))
        self._characters -= bits // 3
        return number if self._characters >= 0 else TOO_LARGE

    def _text(self, text: str) -> str:
        size = str.__len__(text)
        if size > _SHORT_TEXT:
            if id(text) in self._seen:
                self._repeated_characters -= size
                if self._repeated_characters < 0:
                    return TOO_LARGE
            if size > self._characters:
                return TOO_LARGE
            self._seen[id(text)] = text
        self._characters -= size
        return valid_text(text)

    def _composite(self, value: Any) -> Any:
        identity = id(value)
        if identity in self._ancestors:
            return CYCLE
        if len(self._ancestors) >= MAX_DEPTH:
            return TOO_DEEP
        repeated = identity in self._seen
        self._seen[identity] = value
        self._ancestors.add(identity)
        self._repeating += repeated
        try:
            content = _content(value)
            if _is_secret_pair(value, self._is_secret):
                return [self.convert(value[0]), MASK]
            if isinstance(content, _Entries):
                return self._mapping(content.pairs)
            if isinstance(content, _Items):
                return self._sequence(content.items)
            return self.convert(content)
        finally:
            self._repeating -= repeated
            self._ancestors.remove(identity)

    def _spent(self) -> bool:
        too_repetitive = self._repeating > 0 and self._repeated_values <= 0
        return too_repetitive or self._values <= 0 or self._characters <= 0

    def _snapshot(self, members: Iterable[Any]) -> list[Any]:
        """Taken at once, since another thread may change the container."""
        room = min(self._values, self._repeated_values) if self._repeating else self._values
        return list(islice(members, max(room, 0) + 1))

    def _sequence(self, items: Iterable[Any]) -> list[Any]:
        copy = []
        for item in self._snapshot(items):
            if self._spent():
                copy.append(TOO_LARGE)
                break
            copy.append(self.convert(item))
        return copy

    def _mapping(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        # Text keys go first, so that they keep their names in a collision.
        entries = self._snapshot(pairs)
        if any(type(key) is not str for key, _ in entries):
            entries.sort(key=lambda entry: type(entry[0]) is not str)
        for key, item in entries:
            if self._spent():
                put_unique(copy, TOO_LARGE, None)
                break
            name = self._text(key) if type(key) is str else self._key(key)
            hidden = item is not None and self._is_secret(name)
            put_unique(copy, name, MASK if hidden else self.convert(item))
        return copy

    def _key(self, key: Any) -> str:
        plain = key.decode(errors="backslashreplace") if type(key) is bytes else self.convert(key)
        return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()


@dataclasses.dataclass(slots=True)
class _Entries:
    pairs: Iterable[tuple[Any, Any]]


@dataclasses.dataclass(slots=True)
class _Items:
    items: Iterable[Any]


def _number(number: float) -> float | str:
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def _content(value: Any) -> Any:
    """What *value* holds. Its type decides: a proxy or a mock may claim anything of itself."""
    kind: Any = type(value)
    if issubclass(kind, dict):
        return _Entries(dict.items(value))
    for base in (list, tuple, deque):
        if issubclass(kind, base):
            return _Items(base.__iter__(value))
    if issubclass(kind, set | frozenset):
        return _Items(_in_stable_order(value))
    if kind in _VIEWS:
        return _Items(value)
    if kind is MappingProxyType:
        return _Entries(value.items())
    if kind is SimpleNamespace:
        return _Entries(vars(value).items())
    if issubclass(kind, date | time):
        return value.isoformat()
    if kind is timedelta:
        return msgspec.to_builtins(value)
    if issubclass(kind, PurePath) or _is_text_type(kind):
        return str(value)
    if issubclass(kind, numbers.Real):
        return int(value) if issubclass(kind, numbers.Integral) else float(value)
    if issubclass(kind, BaseException):
        return f"{kind.__name__}: {value}"
    if callable(getattr(kind, "model_dump", None)):
        return _model_content(value)
    if dataclasses.is_dataclass(kind):
        return _Entries(_fields(value, [field.name for field in dataclasses.fields(kind)]))
    if issubclass(kind, msgspec.Struct):
        return _Entries(_fields(value, kind.__struct_fields__))
    return label(value)


def _is_secret_pair(value: Any, is_secret: Callable[[str], bool]) -> bool:
    """Headers often come as a list of tuples. Two plain words are more likely just words."""
    if type(value) is not tuple or len(value) != 2 or not all(type(v) is str for v in value):
        return False
    return " " not in value[0] and not value[1].isalpha() and is_secret(value[0])


def _is_text_type(kind: type) -> bool:
    return any(issubclass(kind, getattr(sys.modules.get(m), name, ())) for m, name in _TEXT_TYPES)


def _in_stable_order(members: set[Any] | frozenset[Any]) -> Iterable[Any]:
    """The order of a set changes from one process to the next."""
    kinds = set(map(type, members))
    return sorted(members) if kinds == {str} or kinds <= {int, float} else members


def _fields(value: object, names: Iterable[str]) -> Iterator[tuple[str, Any]]:
    for name in names:
        try:
            yield name, getattr(value, name)
        except Exception:
            yield name, "<unreadable>"


def _model_content(model: Any) -> Any:
    """Read a pydantic model's fields directly, since its own dump is unbounded and may warn."""
    kind = type(model)
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    if base is None or not issubclass(kind, base) or kind.model_dump is not base.model_dump:
        return model.model_dump()
    decorators = kind.__pydantic_decorators__
    if decorators.field_serializers or decorators.model_serializers:
        return model.model_dump(warnings=False)  # They may be there to hide something.
    if kind.__pydantic_root_model__:
        return model.root
    values = vars(model)
    fields = kind.__pydantic_fields__
    shown = {k: v for k, v in values.items() if k in fields and not fields[k].exclude}
    return shown | (model.__pydantic_extra__ or {})
