"""What the formats share for putting a stream's events together into the whole reply."""

import base64
from collections.abc import Container
from enum import Enum
from typing import Any

Json = dict[str, Any]


class ReplyAssembler:
    """Takes a stream's events as JSON data, which it may change, and gives the whole reply.

    ``add`` may raise for a malformed event, and the assembler is still usable after that.
    """

    #: Whether the event has come after which no more tokens are counted.
    ended = False

    def add(self, event: Json) -> None:
        raise NotImplementedError

    def reply(self) -> Json:
        """What the same request would have got without streaming, as far as it has come."""
        raise NotImplementedError


class TextPieces(list[str]):
    """A text that is still growing. Joining it at each event would take quadratic time."""


def grow(holder: Json, key: str, text: str) -> None:
    pieces = holder.get(key)
    if not isinstance(pieces, TextPieces):
        pieces = holder[key] = TextPieces([pieces] if isinstance(pieces, str) else [])
    pieces.append(text)


def merge(holder: Json, delta: Json, labels: Container[str] = ()) -> None:
    """Texts and lists grow. The texts named in *labels* are whole each time, and may repeat."""
    for key, value in delta.items():
        earlier = holder.get(key)
        if isinstance(value, str) and key not in labels:
            grow(holder, key, value)
        elif isinstance(value, dict):
            if not isinstance(earlier, dict):
                holder[key] = {}
            merge(holder[key], value, labels)
        elif isinstance(value, list) and type(earlier) is list:
            earlier.extend(value)
        elif value or earlier is None:
            holder[key] = value


def overwrite(holder: Json, newer: Json, left_out: Container[str] = ()) -> None:
    """Take the members of *newer*. An empty one does not replace what is known."""
    for key, value in newer.items():
        if key not in left_out and (value or not holder.get(key)):
            holder[key] = value


def joined(value: Any) -> Any:
    """A copy of *value* in which each growing text is a string."""
    if isinstance(value, dict):
        return {key: joined(each) for key, each in value.items()}
    if isinstance(value, TextPieces):
        return "".join(value)
    return [joined(each) for each in value] if isinstance(value, list) else value


def as_json(value: Any, around: tuple[int, ...] = ()) -> Any:
    """A client's object as JSON data. It is a copy, since clients change events that they gave."""
    if isinstance(value, Enum):
        return value.value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if id(value) in around:
        return None
    around += (id(value),)
    if isinstance(value, dict):
        return {key: as_json(each, around) for key, each in value.items()}
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return [as_json(each, around) for each in value]
    members = _attributes(value)
    if not members:
        return {} if hasattr(value, "__dict__") else str(value)
    return {
        name: as_json(each, around)
        for name, each in members.items()
        if each is not None and not name.startswith("_")
    }


def _attributes(value: Any) -> Json:
    if hasattr(value, "__dict__"):
        return dict(vars(value)) | (getattr(value, "__pydantic_extra__", None) or {})
    names = getattr(value, "_fields", None) or getattr(value, "__slots__", ())
    return {name: getattr(value, name, None) for name in names}
