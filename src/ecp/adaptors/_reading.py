"""Reading text, tool calls and usage out of whatever a framework returns.

Values are known by their shape, as objects or as dicts, so no framework is imported.
"""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ecp._json import as_text, plain
from tracebus.events import Usage
from tracebus.models import value_at

ToolCall = dict[str, Any]

THOUGHT_KEYS = (
    "evaluation_context",
    "private_thought",
    "thought",
    "reasoning",
    "trace",
    "analysis",
)
NAME_KEYS = ("name", "tool_name", "tool", "tool_used", "id")
ARGUMENT_KEYS = ("arguments", "args", "parameters", "kwargs", "tool_kwargs", "tool_input", "input")


def first(value: Any, names: Iterable[str]) -> Any:
    """The first member among *names* that is neither missing nor empty."""
    for name in names:
        member = value_at(value, name)
        if member is not None and not (
            isinstance(member, str | list | tuple | dict) and not member
        ):
            return member
    return None


def first_text(value: Any, names: Iterable[str]) -> str | None:
    members = (value_at(value, name) for name in names)
    return next((text for text in members if isinstance(text, str) and text.strip()), None)


def items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []


def flatten(content: Any) -> str:
    """The text of a message's content, which is a string or a list of blocks."""
    if isinstance(content, str):
        return str(content)
    blocks = (block for block in items(content) if value_at(block, "type") in ("text", None))
    texts = (block if isinstance(block, str) else value_at(block, "text") for block in blocks)
    return "".join(text for text in texts if isinstance(text, str))


def content_of(message: Any) -> str:
    return flatten(message if isinstance(message, str) else value_at(message, "content"))


def last_content(messages: Any) -> str | None:
    texts = (flatten(value_at(message, "content")) for message in reversed(items(messages)))
    return next(filter(str.strip, texts), None)


def thoughts_in(metadata: Any, keys: Iterable[str] = THOUGHT_KEYS) -> list[str]:
    members = (value_at(metadata, key) for key in keys)
    return [text.strip() for text in members if isinstance(text, str) and text.strip()]


def structured_text(value: Any) -> str:
    """JSON for a structured answer, and ``str`` for any other."""
    if hasattr(type(value), "model_dump_json"):
        return str(value.model_dump_json())
    structured = isinstance(value, Mapping | list | tuple) or dataclasses.is_dataclass(value)
    if structured or hasattr(type(value), "model_dump"):
        return json.dumps(plain(value), ensure_ascii=False, separators=(",", ":"))
    return as_text(value)


def arguments_from(given: Any) -> dict[str, Any]:
    if isinstance(given, str):
        try:
            given = json.loads(given) if given.strip() else None
        except (ValueError, RecursionError):
            return {"raw": given}
    arguments = {} if given is None else plain(given)
    return arguments if isinstance(arguments, dict) else {"value": arguments}


def tool_call(name: str, arguments: Any) -> ToolCall:
    return {"name": str(name), "arguments": arguments_from(arguments)}


def calls_in(found: Any) -> list[ToolCall]:
    """The calls of a list, or of one dict. Those with no name are left out."""
    calls = []
    for call in [found] if isinstance(found, Mapping) else items(found):
        nested = (call, value_at(call, "function"), value_at(call, "tool"))
        described = next((each for each in nested if first_text(each, ["name"])), call)
        if name := first_text(described, NAME_KEYS):
            arguments = first(described, ARGUMENT_KEYS)
            calls.append(
                tool_call(name, first(call, ARGUMENT_KEYS) if arguments is None else arguments)
            )
    return calls


def total(usages: Iterable[Usage | None]) -> Usage | None:
    known = [usage for usage in usages if usage]
    return sum(known, Usage()) if known else None


def growth(before: Usage | None, after: Usage | None) -> Usage | None:
    """What a running total has gained. One that has shrunk has started again."""
    if before is None or after is None or after.total_tokens < before.total_tokens:
        return after
    pairs = zip(after.counts, before.counts, strict=True)
    given, made, cached, written, reasoning = (max(0, now - then) for now, then in pairs)
    gained = Usage(given, made, cached, written, reasoning)
    return gained if gained.total_tokens else None
