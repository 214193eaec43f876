"""The careful path: copying any Python value into plain JSON data, within fixed bounds.

- The value is only read. No iterator is advanced, and an error while reading becomes a stand-in.
- Depth, members and characters are budgets for the whole value. What passes one is cut, with a
  marker, and its shape is ``lost``.
- The copy is masked by name here, and its text by the caller. The caller does not scan shapes, so
  text that goes into a shape is masked here.
"""

import base64
import math
from collections.abc import Iterable
from enum import Enum
from itertools import islice
from typing import Any

import msgspec

from tracebus.events import MASK
from tracebus.values._contents import (
    Entries,
    Items,
    Numbers,
    class_name,
    content,
    instance,
    stand_in,
)
from tracebus.values._libraries import library_content
from tracebus.values._masking import Masking
from tracebus.values._secrets import Secrecy
from tracebus.values._shapes import TOO_DEEP, TOO_LARGE, Embedded, Shape, lost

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

_CUT = lost("it was too large to record whole")

_encode = msgspec.json.encode

Copy = tuple[Any, Shape | None]


def valid_text(text: str) -> str:
    """An exact ``str`` with any lone surrogate written as its escape."""
    if type(text) is str and text.isascii():
        return text
    return str.encode(text, errors="backslashreplace").decode()


def mask_strings(value: Any, changes: dict[str, str]) -> Any:
    """A copy of plain data in which each key or text in *changes* has its masked form."""
    if type(value) is str:
        return changes.get(value, value)
    if type(value) is list:
        return [mask_strings(item, changes) for item in value]
    if type(value) is dict:
        copy: dict[str, Any] = {}
        for key, item in value.items():
            copy[_unique(changes.get(key) or key, copy)] = mask_strings(item, changes)
        return copy
    return value


def _unique(key: str, *taken: dict[str, Any]) -> str:
    """Keeps both entries when two keys have become the same text."""
    name, number = key, 1
    while any(name in names for names in taken):
        number = max(number + 1, len(taken[0]))
        name = f"{key} ({number})"
    return name


class PlainCopy:
    """One value's conversion. Values under secret names are masked on the way.

    Each method returns the plain data and its shape. Only with *shapes* are those complete.
    """

    def __init__(self, masking: Masking, *, shapes: bool = False) -> None:
        self.masked = False
        self._masking = masking
        self._shapes = shapes
        self._ancestors: set[int] = set()
        self._seen: dict[int, object] = {}  # Holds each object, so that its id is not reused.
        self._repeating = 0
        self._values = MAX_VALUES
        self._characters = MAX_CHARACTERS
        self._repeated_values = MAX_REPEATED_VALUES
        self._repeated_characters = MAX_REPEATED_CHARACTERS

    def convert(self, value: Any) -> Copy:
        self._values -= 1
        if self._repeating:
            self._repeated_values -= 1
        kind = type(value)
        if value is None or kind is bool:
            return value, None
        try:
            if kind is str:
                return self._text(value)
            if kind is int:
                return self._integer(value)
            if kind is float:
                return _number(value)
            if kind is bytes or kind is bytearray:
                return stand_in(value), self._bytes_shape(value) if self._shapes else None
            if kind is Numbers:
                self._values -= value.count
                return (value.plain, None) if self._values >= 0 else (TOO_LARGE, _CUT)
            return self._composite(value)
        except Exception:
            return stand_in(value), lost(f"{stand_in(value)} raised an error when it was read")

    def _integer(self, number: int) -> Copy:
        bits = number.bit_length()
        if bits > _MOST_INTEGER_BITS:
            text, shape = self._text(hex(number))
            return text, shape or Shape("hex")
        self._characters -= bits // 3
        return (number, None) if self._characters >= 0 else (TOO_LARGE, _CUT)

    def _afford(self, value: str | bytes | bytearray) -> bool:
        """Charge *value* to the budgets, and say whether they cover it."""
        size = len(value)
        if size > _SHORT_TEXT:
            if id(value) in self._seen:
                self._repeated_characters -= size
                if self._repeated_characters < 0:
                    return False
            if size > self._characters:
                return False
            self._seen[id(value)] = value
        self._characters -= size
        return True

    def _text(self, text: str) -> Copy:
        if not self._afford(text):
            return TOO_LARGE, _CUT
        valid = valid_text(text)
        return valid, None if len(valid) == len(text) else lost("it held half a surrogate pair")

    def _bytes_shape(self, value: bytes | bytearray) -> Shape:
        if not self._afford(value):
            return _CUT
        text = self._masked(value.decode("latin-1"))
        return Shape(type(value).__name__, base64=base64.b64encode(text.encode("latin-1")).decode())

    def _masked(self, plain: Any) -> Any:
        """For what goes into a shape, which is not masked as a whole."""
        changes = self._masking._changes(_encode(plain))
        self.masked = self.masked or bool(changes)
        return mask_strings(plain, changes) if changes else plain

    def _composite(self, value: Any) -> Copy:
        identity = id(value)
        if identity in self._ancestors:
            return CYCLE, lost("it refers to itself")
        if len(self._ancestors) >= MAX_DEPTH:
            return TOO_DEEP, lost("it is nested too deeply to record whole")
        repeated = identity in self._seen
        self._seen[identity] = value
        self._ancestors.add(identity)
        self._repeating += repeated
        try:
            special = library_content(value, shapes=self._shapes) or _scalar_content(value)
            held, shape = special or content(value)
            self._characters -= len(shape.base64) if shape else 0  # The pixels of an image.
            if (
                type(value) in (tuple, list)
                and len(value) == 2
                and self._masking._is_secret_pair(value)
            ):
                self.masked = True
                held = Items([value[0], MASK])
            if isinstance(held, Entries):
                plain, inner = self._mapping(held.pairs)
            elif isinstance(held, Items):
                plain, inner = self._sequence(held)
            else:
                plain, wrapped = self.convert(held)
                inner = wrapped and Shape(wrapped=wrapped)
            if not self._shapes:
                return plain, None
            return plain, self._completed(shape, inner)
        finally:
            self._repeating -= repeated
            self._ancestors.remove(identity)

    def _completed(self, shape: Shape | None, inner: Shape | None) -> Shape | None:
        """Join the *shape* of an object with the *inner* one of what it holds."""
        if shape and shape.kind == "lost":
            return shape
        if shape is None or inner is _CUT:
            return inner
        shape.extras = {name: self._embedded(live.value) for name, live in shape.extras.items()}
        if inner:
            shape.members, shape.wrapped, shape.keys = inner.members, inner.wrapped, inner.keys
        return shape

    def _embedded(self, value: object) -> Embedded:
        plain, shape = self.convert(value)
        return Embedded(self._masked(plain), shape)

    def _spent(self) -> bool:
        too_repetitive = self._repeating > 0 and self._repeated_values <= 0
        return too_repetitive or self._values <= 0 or self._characters <= 0

    def _snapshot(self, members: Iterable[Any]) -> list[Any]:
        """Taken at once, since another thread may change the container."""
        room = min(self._values, self._repeated_values) if self._repeating else self._values
        return list(islice(members, max(room, 0) + 1))

    def _sequence(self, held: Items) -> Copy:
        copies: list[Copy] = []
        for item in self._snapshot(held.items):
            if self._spent():
                return [*(plain for plain, _ in copies), TOO_LARGE], _CUT
            copies.append(self.convert(item))
        if held.unordered:  # The order of a set changes from one process to the next.
            copies.sort(key=_set_order)
        shapes = {str(index): shape for index, (_, shape) in enumerate(copies) if shape}
        return [plain for plain, _ in copies], Shape(members=shapes) if shapes else None

    def _mapping(self, pairs: Iterable[tuple[Any, Any]]) -> Copy:
        copy: dict[str, Any] = {}
        shapes, keys = {}, {}
        entries = self._snapshot(pairs)
        # In a collision, a key that is text keeps its name.
        texts = {key: item for key, item in entries if type(key) is str}
        for key, item in entries:
            if self._spent():
                return copy | {_unique(TOO_LARGE, copy): None}, _CUT
            name, key_shape = self._text(key) if type(key) is str else (None, None)
            if name is None or key_shape or name in copy:
                embedded = self._embedded(key)
                name = _unique(_key_text(key, embedded.value), copy, texts)
                keys[self._masked(name)] = embedded
            secrecy = self._masking._secrecy(name, texts)
            copy[name], shape = self._secret(item, secrecy) if secrecy else self.convert(item)
            if shape and self._shapes:
                shapes[self._masked(name)] = shape
        return copy, Shape(members=shapes, keys=keys) if shapes or keys else None

    def _secret(self, value: Any, secrecy: Secrecy) -> Copy:
        """Convert what lies under a secret's name."""
        plain, shape = self.convert(value)
        judged = value.decode("latin-1") if type(value) in (bytes, bytearray) else plain
        hidden = self._masking._hidden(judged, secrecy)
        if hidden == judged:
            is_certain = secrecy >= Secrecy.CERTAIN
            self.masked = self.masked or hidden == MASK
            return plain, _without_secrets(shape, plain, plain) if is_certain else shape
        self.masked = True
        return hidden, _without_secrets(shape, plain, hidden)


def _without_secrets(shape: Shape | None, plain: Any, hidden: Any) -> Shape | None:
    """The part of *shape* that still fits once *plain* is *hidden*, and holds no data itself."""
    if shape is None or (hidden != plain and type(hidden) is str):
        return None
    if shape.base64 or shape.extras or shape.keys:
        return lost("it lay under a secret's name") if hidden == plain else None
    members = {}
    for name, member in shape.members.items():
        key: Any = int(name) if type(plain) is list else name
        if type(plain) is list or key in hidden:
            members[name] = _without_secrets(member, plain[key], hidden[key])
    shape.members = {name: member for name, member in members.items() if member}
    shape.wrapped = _without_secrets(shape.wrapped, plain, hidden)
    return shape


def _scalar_content(value: Any) -> tuple[Any, Shape] | None:
    kind = type(value)
    if issubclass(kind, Enum):
        return value.value, Shape("enum", class_name(kind))
    for base, exact in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
        if issubclass(kind, base):
            return exact(value), instance(base.__name__, value)
    return None


def _set_order(copy: Copy) -> tuple[float, bytes]:
    plain = copy[0]
    return plain if type(plain) in (int, float) else math.inf, _encode(plain)


def _key_text(key: object, plain: object) -> str:
    if type(key) is bytes:
        return key.decode(errors="backslashreplace")
    return plain if isinstance(plain, str) else _encode(plain).decode()


def _number(number: float) -> Copy:
    if math.isfinite(number):
        return number, None
    text = "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    return text, Shape("nonfinite")
