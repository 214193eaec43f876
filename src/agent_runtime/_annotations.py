"""What a tool's annotations say: how to convert its arguments, and what to tell a model."""

import functools
import inspect
import itertools
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

import msgspec

from ._values import Object, admit

_UNSUITABLE = (msgspec.MsgspecError, TypeError, ValueError, NameError, RecursionError)
_TYPE_NAMED = {
    "string": str, "integer": int, "number": float, "boolean": bool, "array": list,
    "object": dict, "null": types.NoneType,
}  # fmt: skip


class Parameters:
    """The parameters of a function that can be given by name.

    A *schema* describes them in place of the annotations, and gives those without one a type.
    """

    def __init__(self, function: Callable[..., Any], schema: Object | None = None) -> None:
        self._given_schema = schema
        try:
            declared = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):  # Some built-in functions have no signature.
            declared = inspect.Signature().parameters.values()
        named = [p for p in declared if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self._required = [p.name for p in named if p.default is p.empty]
        self._hints = {p.name: _resolve(p.annotation, function) for p in named}
        self._options = {name: _options(hint) for name, hint in self._hints.items()}
        for name, described in (schema or {}).get("properties", {}).items():
            if self._hints.get(name, Any) is Any:
                self._options[name] = _options_in(described)

    def convert(self, args: Object) -> None:
        """Convert each argument, in place, to its annotation, where that can be done."""
        for name, options in self._options.items():
            if name in args and type(args[name]) not in options and Any not in options:
                args[name] = _convert(args[name], options)

    @functools.cached_property
    def schema(self) -> Object:
        """The JSON Schema of the arguments."""
        if self._given_schema is not None:
            return self._given_schema
        definitions: Object = {}

        def model_schema(kind: Any) -> Object:
            if not hasattr(kind, "model_json_schema"):
                raise NotImplementedError
            schema: Object = kind.model_json_schema()
            definitions.update(schema.pop("$defs", {}))
            return schema

        properties = {}
        for name, hint in self._hints.items():
            try:
                properties[name] = admit(msgspec.json.schema(hint, schema_hook=model_schema))
            except _UNSUITABLE:
                properties[name] = {}
            definitions.update(properties[name].pop("$defs", {}))
        schema = {"type": "object", "properties": properties, "required": self._required}
        return {**schema, "$defs": definitions} if definitions else schema


def _resolve(annotation: Any, function: Any) -> Any:
    """Evaluate one annotation, so that another's undefined name does not spoil it."""
    if annotation is inspect.Parameter.empty:
        return Any
    function = inspect.unwrap(getattr(function, "func", function))
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(function, "__globals__", None) or getattr(module, "__dict__", {})
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, names, include_extras=True)["value"]
    except Exception:
        return Any


def _options(hint: Any) -> tuple[Any, ...]:
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        return _options(typing.get_args(hint)[0])
    if origin in (typing.Union, types.UnionType):
        return tuple(option for member in typing.get_args(hint) for option in _options(member))
    if isinstance(hint, typing.NewType):
        return _options(hint.__supertype__)
    if isinstance(hint, typing.TypeVar):
        return _options(hint.__bound__ or Any)
    if hint is object:
        return (Any,)
    return (dict if typing.is_typeddict(hint) else hint,)  # msgspec would drop undeclared keys.


def _options_in(schema: Any) -> tuple[Any, ...]:
    if not isinstance(schema, dict):
        return (Any,)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return tuple(option for member in members for option in _options_in(member))
    names = schema.get("type") or ("object" if "$ref" in schema else "")
    return tuple(_TYPE_NAMED.get(name, Any) for name in ([names] if type(names) is str else names))


def _convert(value: Any, options: tuple[Any, ...]) -> Any:
    if value == "" and types.NoneType in options:
        return None  # A template renders null as nothing.
    # An exact fit goes first, or "1" would become True for `bool | int`.
    for strict, option in itertools.product((True, False), options):
        if isinstance(value, str):
            try:
                return msgspec.json.decode(value, type=option, strict=strict, dec_hook=_build_model)
            except _UNSUITABLE:
                pass  # Text that is not JSON may still be a date or an enum's value.
        try:
            return msgspec.convert(value, option, strict=strict, dec_hook=_build_model)
        except _UNSUITABLE:
            continue
    return value


def _build_model(kind: Any, value: Any) -> Any:
    if not hasattr(kind, "model_validate"):
        raise TypeError(f"no conversion to {kind}")
    return kind.model_validate(value)
