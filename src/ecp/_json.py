"""JSON as the evaluator needs it: strict, pure ASCII, and with a form for every value.

Agents rely on all that the standard module accepts, so msgspec takes only the plainest values.
"""

import dataclasses
import json
import math
import numbers
from collections import deque
from collections.abc import Callable, Mapping, Set
from datetime import date, time
from enum import Enum
from typing import Any, NoReturn

import msgspec

# Both are far beyond real arguments, and keep a value that shares its parts from exploding.
_MOST_LEVELS = 200
_MOST_CONTAINERS = 1_000_000


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


_decode_quickly = msgspec.json.Decoder().decode
_encode_quickly = msgspec.json.Encoder().encode
_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def decode(data: bytes | bytearray) -> Any:
    """Raises ValueError or RecursionError."""
    try:
        return _decode_quickly(data)
    except ValueError:  # It also refuses a byte-order mark and an escaped lone surrogate.
        return _decode(data.decode("utf-8-sig"))


def encode(value: object) -> tuple[str, Any]:
    """Return the JSON text, and *value* in the form in which it was written."""
    try:
        data = _encode_quickly(value)
        if data.isascii() and _decode_quickly(data) == value:  # So nothing was converted.
            return data.decode(), value
    except (TypeError, ValueError, OverflowError, RecursionError):
        pass
    try:
        return _encode(value), value
    except (TypeError, ValueError, RecursionError):
        value = plain(value)
        return _encode(value), value


def as_text(value: object, convert: Callable[[object], str] = str) -> str:
    try:
        if isinstance(value, bytes | bytearray):
            return value.decode(errors="backslashreplace")
        return convert(value)
    except Exception:
        return f"<{type(value).__name__}>"


def plain(value: object) -> Any:
    """A copy of *value* as JSON data. What has no JSON form becomes text."""
    return _Copy(as_text).convert(value)


def snapshot(value: object) -> Any:
    """Like :func:`plain`, but keeps what has no JSON form, since ``str`` may have effects."""
    return _Copy(lambda other: other).convert(value)


class _Copy:
    def __init__(self, convert_other: Callable[[object], object]) -> None:
        self._convert_other = convert_other
        self._ancestors: set[int] = set()
        self._room = _MOST_CONTAINERS

    def convert(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind is str or kind is int or kind is bool:
            return value
        if kind is float:
            return value if math.isfinite(value) else None
        self._room -= 1  # Cycles count too, or a dense graph of objects would take for ever.
        if id(value) in self._ancestors:
            return "<cycle>"
        if self._room < 0 or len(self._ancestors) >= _MOST_LEVELS:
            return "<cut: too large>"
        self._ancestors.add(id(value))
        try:
            return self._content(value, kind)
        except Exception:
            return self._convert_other(value)
        finally:
            self._ancestors.remove(id(value))

    def _content(self, value: Any, kind: Any) -> Any:
        if issubclass(kind, Mapping):
            return {self._key(key): self.convert(item) for key, item in list(value.items())}
        if issubclass(kind, list | tuple | deque):
            return list(map(self.convert, value))
        if issubclass(kind, Set):
            items = list(map(self.convert, value))
            # The order of a set changes from one process to the next.
            return sorted(items, key=None if set(map(type, items)) <= {int, float} else as_text)
        if issubclass(kind, Enum):
            return self.convert(value.value)
        if issubclass(kind, str):
            return str.__str__(value)
        if issubclass(kind, numbers.Real):
            return self.convert(int(value) if issubclass(kind, numbers.Integral) else float(value))
        if issubclass(kind, date | time):
            return value.isoformat()
        if hasattr(kind, "model_dump"):
            return self.convert(value.model_dump())
        if dataclasses.is_dataclass(kind):
            return self.convert({f.name: getattr(value, f.name) for f in dataclasses.fields(kind)})
        if issubclass(kind, msgspec.Struct):
            return self.convert(msgspec.structs.asdict(value))
        return self._convert_other(value)

    @staticmethod
    def _key(key: object) -> str:
        name = key if type(key) is str else plain(key)
        return name if isinstance(name, str) else _encode(name)
