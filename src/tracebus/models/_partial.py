"""A reply as far as it has been read, in the same terms for every wire format."""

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
