"""What is kept beside a value's JSON, so that it can become its Python self again.

The short names in the stored form are those of docs/trace-format.md.
"""

from typing import Any

from msgspec import Raw, Struct, field

from tracebus.events import NULL

TOO_DEEP = "<cut: nested too deeply>"
TOO_LARGE = "<cut: too large>"


class Embedded(Struct, array_like=True):
    """A value that is part of a shape, and not of the JSON that people read."""

    value: Any
    shape: "Shape | None" = None


class Shape(Struct, omit_defaults=True):
    """How some JSON data differs from the Python value. Plain data has no shape."""

    kind: str | None = field(default=None, name="is")
    class_name: str = field(default="", name="class")
    # By key or by index, for the members that have one.
    members: "dict[str, Shape]" = field(default={}, name="at")
    # That of the value inside, as in an enum.
    wrapped: "Shape | None" = field(default=None, name="of")
    # The keys that were not text, by the text that stands for each.
    keys: dict[str, Embedded] = {}
    # An object's further attributes, and an exception's arguments and cause.
    extras: dict[str, Embedded] = field(default={}, name="with")

    # Each of these belongs to one or two kinds.
    why: str = ""
    base64: str = ""
    zone: str = ""
    factory: str = ""
    maxlen: int | None = None
    unset: list[str] = []

    def has_lost_part(self) -> bool:
        inner = [*self.members.values(), self.wrapped]
        inner += [part.shape for part in (*self.keys.values(), *self.extras.values())]
        return self.kind == "lost" or any(shape.has_lost_part() for shape in inner if shape)


def lost(why: str) -> Shape:
    """The shape of a value that cannot be made again."""
    return Shape("lost", why=why)


class Captured(Struct, omit_defaults=True):
    """A frozen value. *masked* says that masking changed some of it."""

    value: Raw = NULL
    shape: Shape | None = None
    masked: bool = False
