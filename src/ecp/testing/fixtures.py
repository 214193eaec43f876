"""A framework's objects as JSON data, and stand-ins rebuilt from that."""

import base64
import contextlib
import inspect
import numbers
from collections.abc import Iterator, Mapping, Set
from datetime import date, datetime, time
from enum import Enum
from typing import Any

from ecp._json import as_text, plain
from ecp.adaptors._reading import ARGUMENT_KEYS, NAME_KEYS, THOUGHT_KEYS
from tracebus.models import COUNT_NAMES

__all__ = [
    "CALLABLE_ATTRS",
    "DEFAULT_MAX_DEPTH",
    "PROBE_ATTRS",
    "RecordedObject",
    "iter_recorded_types",
    "rebuild",
    "record",
]

DEFAULT_MAX_DEPTH = 12
PROBE_ATTRS = (
    *("raw", "output", "content", "result", "final_output", "response", "text", "metadata"),
    *("tasks_output", "messages", "tool_calls", "tools", "actions", "events", "tool_usage", "data"),
    *("generations", "message", "additional_kwargs", "new_messages", "all_messages", "parts"),
)
CALLABLE_ATTRS = ("usage", "new_messages", "all_messages")

# The rest of what the adaptors read, which may also be a property or belong to the class.
_ADAPTORS_READ = (
    *("kind", "part_kind", "role", "type", "function", "logs", "structured_response"),
    *("usage", "usage_metadata", "token_usage", "llm_output"),
    *THOUGHT_KEYS,
    *NAME_KEYS,
    *ARGUMENT_KEYS,
    *COUNT_NAMES,
)
_TIMES: dict[str, Any] = {"datetime": datetime, "date": date, "time": time}
_LONGEST_REPR = 200
# Objects that refer to one another in many ways would otherwise be written out without end.
_MOST_CONTAINERS = 200_000
_MISSING: Any = object()


class RecordedObject:
    """Stands in for a recorded object. ``vars()`` gives its attributes and nothing else."""

    __slots__ = ("__dict__", "_dumps", "_returned", "_text", "_type_name")

    def __init__(
        self,
        type_name: str,
        attrs: Mapping[str, Any],
        methods: Mapping[str, Any] | None = None,
        has_model_dump: bool = False,
        has_dict: bool = False,
    ) -> None:
        self._type_name = type_name
        self._text: str | None = None
        self._returned = dict(methods or {})
        self._dumps = {"model_dump": has_model_dump, "dict": has_dict}
        vars(self).update(attrs)

    def __getattr__(self, name: str) -> Any:
        if name in RecordedObject.__slots__:  # A copy that is still being built.
            raise AttributeError(name)
        if self._dumps.get(name):
            return lambda **_: dict(vars(self))
        if name in self._returned:
            return lambda: self._returned[name]
        raise AttributeError(f"The recorded {self._type_name} has no attribute {name!r}.")

    def __repr__(self) -> str:
        return f"<recorded {self._type_name}>"

    def __str__(self) -> str:
        return repr(self) if self._text is None else self._text


def record(value: object, *, max_depth: int = DEFAULT_MAX_DEPTH) -> Any:
    """*value* as JSON data for :func:`rebuild`, with what lies below *max_depth* as text."""
    return _Recorder(for_adaptors=False).record(value, max_depth)


def record_for_adaptors(value: object) -> Any:
    """Like :func:`record`, with all that the bundled adaptors read, and whole tool arguments."""
    return _Recorder(for_adaptors=True).record(value, DEFAULT_MAX_DEPTH)


class _Recorder:
    def __init__(self, *, for_adaptors: bool) -> None:
        self._probed = (*PROBE_ATTRS, *_ADAPTORS_READ) if for_adaptors else PROBE_ATTRS
        self._called = (*CALLABLE_ATTRS, "args_as_dict") if for_adaptors else CALLABLE_ATTRS
        self._whole = (*ARGUMENT_KEYS, "args_as_dict") if for_adaptors else ()
        self._room = _MOST_CONTAINERS

    def record(self, value: Any, depth: int) -> Any:
        if isinstance(value, Enum):
            return self.record(value.value, depth)
        if value is None or isinstance(value, str | numbers.Real):
            return plain(value)
        for name, kind in _TIMES.items():
            if isinstance(value, kind):
                return {"__kind__": name, "value": value.isoformat()}
        if isinstance(value, bytes | bytearray):
            return {"__kind__": "bytes", "value": base64.b64encode(value).decode()}
        self._room -= 1
        if depth <= 0 or self._room < 0:
            return {"__kind__": "truncated", "repr": as_text(value, repr)[:_LONGEST_REPR]}
        if isinstance(value, Mapping):
            return {"__kind__": "dict", "items": self._members(value, depth)}
        if isinstance(value, Set):
            return {"__kind__": "set", "items": _tagged(plain(value))}
        if isinstance(value, list | tuple):
            return [self.record(item, depth - 1) for item in value]
        return self._object(value, depth)

    def _members(self, members: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        return {
            str(key): _tagged(plain(item)) if key in self._whole else self.record(item, depth - 1)
            for key, item in members.items()
        }

    def _object(self, value: Any, depth: int) -> dict[str, Any]:
        own = getattr(value, "__dict__", {})
        slots = (name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ()))
        names = [name for name in (*own, *slots, *self._probed) if not name.startswith("_")]
        found = {name: own[name] if name in own else _read(value, name) for name in names}
        attrs = {k: v for k, v in found.items() if v is not _MISSING and not callable(v)}
        methods = {}
        for name in self._called:
            if callable(method := _read(value, name)):
                # pydantic-ai's usage is now the value itself, which warns when it is called.
                is_property = isinstance(inspect.getattr_static(value, name, None), property)
                is_value = is_property and not inspect.isroutine(method)
                with contextlib.suppress(Exception):
                    methods[name] = method if is_value else method()
        recorded = {
            "__kind__": "object",
            "type": value._type_name if type(value) is RecordedObject else type(value).__name__,
            "attrs": self._members(attrs, depth),
            "methods": self._members(methods, depth),
            "has_model_dump": callable(_read(value, "model_dump")),
            "has_dict": callable(_read(value, "dict")),
        }
        kind: Any = type(value)
        if kind.__str__ is not object.__str__ or kind.__repr__ is not object.__repr__:
            recorded["str"] = as_text(value)
        return recorded


def _read(value: object, name: str) -> Any:
    try:
        return getattr(value, name)
    except Exception:
        return _MISSING


def _tagged(data: Any) -> Any:
    if isinstance(data, dict):
        return {"__kind__": "dict", "items": {key: _tagged(item) for key, item in data.items()}}
    return list(map(_tagged, data)) if isinstance(data, list) else data


def rebuild(payload: Any) -> Any:
    """The value that *payload* records, with a :class:`RecordedObject` for each object."""
    if isinstance(payload, list):
        return list(map(rebuild, payload))
    if not isinstance(payload, dict):
        return payload
    kind = payload.get("__kind__")
    if kind == "truncated":
        return payload.get("repr", "")
    if kind in _TIMES:
        return _TIMES[kind].fromisoformat(payload["value"])
    if kind == "bytes":
        return base64.b64decode(payload["value"])
    if kind == "set":
        members = rebuild(payload["items"])
        # Tuples and objects come back as lists and dicts, which no set can hold.
        return members if any(isinstance(each, list | dict) for each in members) else set(members)
    if kind != "object":
        return _rebuild_members(payload.get("items") if kind == "dict" else payload)
    rebuilt = RecordedObject(
        payload.get("type", "object"),
        _rebuild_members(payload.get("attrs")),
        _rebuild_members(payload.get("methods")),
        bool(payload.get("has_model_dump")),
        bool(payload.get("has_dict")),
    )
    rebuilt._text = payload.get("str")
    return rebuilt


def _rebuild_members(members: dict[str, Any] | None) -> dict[str, Any]:
    return {name: rebuild(member) for name, member in (members or {}).items()}


def iter_recorded_types(payload: Any) -> Iterator[str]:
    """Yield the class name of each object in *payload*, depth first."""
    if isinstance(payload, dict):
        if payload.get("__kind__") == "object":
            yield payload.get("type", "object")
        payload = list(payload.values())
    if isinstance(payload, list):
        for member in payload:
            yield from iter_recorded_types(member)
