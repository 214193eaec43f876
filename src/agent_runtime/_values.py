"""The values that flows pass around: JSON with one number type, and files.

Nothing changes a value once it is inside the engine, so values are shared freely there and
copied on their way in and out.
"""

import json
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

Object = dict[str, Any]

# Far beyond real data, and low enough that walking a value never exhausts the stack.
MAX_DEPTH = 128
# JSON from the Go binary has no exponent below this, so Python reads such a number as an int.
_EXPONENT_FROM = 1e21


@dataclass(frozen=True, slots=True)
class FileValue:
    name: str
    media_type: str
    data: bytes


class NotJSON(TypeError):
    """A value that a flow cannot carry. `path` leads to the part at fault."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.path: list[str] = []

    def __str__(self) -> str:
        shown = self.path if len(self.path) <= 8 else [*self.path[:8], "..."]
        return f"{self.args[0]} at {'.'.join(shown)!r}" if shown else str(self.args[0])


def admit(value: Any, depth: int = 0) -> Any:
    """Copy *value* as plain JSON data, with whole floats as ints, or raise `NotJSON`."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise NotJSON(f"{value} is not a JSON number")
        whole = value.is_integer() and abs(value) < _EXPONENT_FROM
        return int(Decimal(float.__repr__(value))) if whole else float(value)
    if isinstance(value, dict | list | tuple):
        if depth >= MAX_DEPTH:
            raise NotJSON(f"nesting is deeper than {MAX_DEPTH} levels")
        key: Any = None
        try:
            if isinstance(value, dict):
                copy = {}
                for key, item in value.items():
                    copy[key if type(key) is str else _admit_key(key)] = admit(item, depth + 1)
                return copy
            items = []
            for key, item in enumerate(value):  # noqa: B007 - the handler names it
                items.append(admit(item, depth + 1))
            return items
        except NotJSON as error:
            error.path.insert(0, str(key))
            raise
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    raise NotJSON(f"a value of type {kind.__name__} is not JSON serializable")


def _admit_key(key: Any) -> str:
    if isinstance(key, str):
        return str.__str__(key)
    if key is None or isinstance(key, int | float):
        return json.dumps(key)
    raise NotJSON(f"a key of type {type(key).__name__} is not JSON serializable")


def parse_json(text: str | bytes, extra_depth: int = 0) -> Any:
    """Parse strict JSON into an admitted value, or raise `ValueError`."""
    try:
        return admit(json.loads(text), -extra_depth)
    except RecursionError:
        raise ValueError(f"nesting is deeper than {MAX_DEPTH} levels") from None
    except NotJSON as error:
        raise ValueError(str(error)) from None


def parse_object(text: str | bytes) -> Object | None:
    """Return the JSON object that *text* is, or None if it is anything else."""
    try:
        value = parse_json(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def export(value: Any) -> Any:
    """Copy a value for someone outside the engine. A file is described, without its bytes."""
    kind = type(value)
    if kind is dict:
        return {key: export(item) for key, item in value.items()}
    if kind is list:
        return [export(item) for item in value]
    if kind is FileValue:
        size = len(value.data)
        return {"type": "file", "name": value.name, "mediaType": value.media_type, "size": size}
    return value


def kind_of(value: Any) -> str:
    """Name the JSON type of *value*, for a message."""
    return _KINDS.get(type(value), "null")


_KINDS = {
    str: "a string",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    list: "an array",
    dict: "an object",
    FileValue: "a file",
}


def is_number(value: Any) -> bool:
    return type(value) is int or type(value) is float


def equal(left: Any, right: Any) -> bool:
    """Compare as JSON does: unlike in Python, `true` is not `1`."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(v, right[k]) for k, v in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(equal, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def as_text(value: Any) -> str:
    """Render *value* as a template does."""
    kind = type(value)
    if kind is str or kind is int:
        return str(value)
    if value is None:
        return ""
    if kind is float:
        return format(Decimal(repr(value)), "f")
    if kind is FileValue:
        return str(value.name)
    return compact_json(value)


def compact_json(value: Any) -> str:
    """Write JSON with no spaces and sorted keys, and its numbers as the Go binary does."""
    kind = type(value)
    if kind is dict:
        pairs = [f"{_encode(key)}:{compact_json(value[key])}" for key in sorted(value)]
        return "{" + ",".join(pairs) + "}"
    if kind is list:
        return "[" + ",".join([compact_json(item) for item in value]) + "]"
    if kind is float:
        return format(Decimal(repr(value)), "f" if 1e-6 <= abs(value) < _EXPONENT_FROM else "e")
    if kind is FileValue:
        return compact_json(export(value))
    return _encode(value)


_encode = json.JSONEncoder(ensure_ascii=False).encode
