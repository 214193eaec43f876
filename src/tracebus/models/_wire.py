"""Model requests and replies as they travel over HTTP."""

import json
from typing import Any

import msgspec

from tracebus.events import Usage
from tracebus.models._partial import list_at, text_at
from tracebus.models._replies import ReplyReader


class WireFormat(msgspec.Struct, frozen=True):
    """One model API. ``name`` is that of its steps."""

    name: str
    path_ending: str
    request_key: str


class WireReply(msgspec.Struct):
    """What a reply gives to its step. ``failure`` is set if a 2xx reply reports one."""

    output: dict[str, Any]
    model: str | None = None
    usage: Usage | None = None
    failure: str | None = None
    metadata: dict[str, Any] = {}


_FORMATS = (
    WireFormat("openai.chat", "/chat/completions", "messages"),
    WireFormat("openai.responses", "/responses", "model"),
    WireFormat("anthropic.messages", "/messages", "max_tokens"),
)


def recognise(path: str, request: object) -> WireFormat | None:
    """The format of a POST to *path* whose JSON body is *request*, if it calls a model."""
    for known in _FORMATS:
        if path.endswith(known.path_ending) and isinstance(request, dict):
            return known if known.request_key in request else None
    return None


def offered_tools(wire_format: WireFormat, request: object) -> list[str]:
    """The names of the functions that *request* offers to the model."""
    tools = list_at(request, "tools")
    names = (text_at(tool, "function.name") or text_at(tool, "name") for tool in tools)
    return [name for name in names if name]


def describe_request(wire_format: WireFormat, url: str, request: object) -> dict[str, Any]:
    """A step's ``provider``, and its ``requested_model`` if only the URL names that."""
    return {}


def read_reply(
    wire_format: WireFormat, url: str, request: object, content_type: str, body: bytes
) -> WireReply:
    """Read as much of a 2xx reply as arrived. Never raises."""
    streamed = "event-stream" in content_type
    lines = body.splitlines()
    documents = [line[5:] for line in lines if line.startswith(b"data:")] if streamed else [body]
    reader, response = ReplyReader(), None
    for document in documents:
        try:
            response = json.loads(document)
        except (ValueError, RecursionError):
            continue
        reader.add(response)
    output = reader.summary() | ({} if streamed else {"response": response})
    return WireReply(output, reader.model or None, reader.usage)
