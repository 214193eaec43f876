"""What the wire formats share: the reply so far, and reading a field without ever raising."""

import contextlib
import json
from dataclasses import dataclass, field
from typing import Any

from tracebus.events import Usage


@dataclass
class PartialToolCall:
    id: str = ""
    name: str = ""
    arguments: Any = None
    pieces: list[str] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        arguments = "".join(self.pieces) or self.arguments
        # A cut-off stream, or a model that wrote no JSON, keeps its text.
        with contextlib.suppress(ValueError, RecursionError):
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        return {"id": self.id or None, "name": self.name, "arguments": arguments}


class PartialReply:
    def __init__(self) -> None:
        self.model = ""
        self.usage: Usage | None = None
        self.pieces: list[str] = []
        self.calls: dict[object, PartialToolCall] = {}

    def tool_call(self, key: object, id: str, name: str, arguments: Any = None) -> PartialToolCall:
        """The call that a stream's chunks know by *key*. With no key, a new call."""
        call = self.calls.setdefault(object() if key is None else key, PartialToolCall())
        call.id, call.name = call.id or id, call.name or name
        if arguments is not None:
            call.arguments = arguments
        return call


def value_at(value: Any, path: str) -> Any:
    """Follow a dotted *path* through dicts or objects."""
    try:
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
    except Exception:
        return None
    return value


def text_at(value: Any, path: str) -> str:
    found = value_at(value, path)
    return found if isinstance(found, str) else ""


def list_at(value: Any, path: str) -> list[Any]:
    found = value_at(value, path)
    return found if isinstance(found, list) else []


def count_at(value: Any, path: str) -> int:
    found = value_at(value, path)
    return found if type(found) is int else 0


def usage_at(value: Any, path: str, counts: tuple[str, ...]) -> Usage | None:
    """*counts* are a format's paths to the fields of ``Usage``, in their order."""
    found = value_at(value, path)
    return None if found is None else Usage(*(count_at(found, count) for count in counts))
