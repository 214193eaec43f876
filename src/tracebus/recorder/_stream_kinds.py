"""Telling kinds of stream apart, so that a replay can hand out the same kind."""

from types import AsyncGeneratorType, GeneratorType
from typing import Any

from tracebus.values import class_name


def is_stream_manager(value: object) -> bool:
    """Whether *value* is what the ``stream()`` helper of a model client returns."""
    return value.__class__.__name__.endswith("StreamManager")


def describe_stream(stream: Any) -> dict[str, Any]:
    kind = stream.__class__  # A proxy gives its target's.
    asynchronous = hasattr(kind, "__anext__") or hasattr(kind, "__aenter__")
    if kind is GeneratorType or kind is AsyncGeneratorType:
        return {"is": "generator", "async": asynchronous}
    about = {"is": "object", "async": asynchronous, "class": class_name(kind)}
    if is_stream_manager(stream):
        return about | {
            "is": "manager",
            "parses": any(map(_asks_for_parsing, vars(stream).values())),
        }
    return about | {"attributes": [name for name in dir(stream) if not name.startswith("_")]}


def _asks_for_parsing(setting: object) -> bool:
    """An output class or a strict tool, by which a helper adds parsed values to its events."""
    if isinstance(setting, list | tuple):
        tools = [tool.get("function", tool) for tool in setting if isinstance(tool, dict)]
        return any(isinstance(tool, dict) and tool.get("strict") for tool in tools)
    return isinstance(setting, type)
