"""Making recorded plain data into Python values again, by their shapes.

A trace is data. It picks one of the builders here, each of which accepts only its own kind of
class, and no ``__init__`` of the user's runs.
"""

import base64
import copy
import dataclasses
import numbers
import pathlib
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from types import MappingProxyType, SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec

from tracebus.values._classes import NotFaithful, find_class
from tracebus.values._contents import (
    DEFAULT_FACTORIES,
    class_name,
    is_http_response,
    is_text_type,
    is_validation_error,
)
from tracebus.values._libraries import BUILDERS
from tracebus.values._shapes import Embedded, Shape

_STANDARD_TEXT_TYPES = {class_name(kind): kind for kind in (Decimal, Fraction, UUID)}


# Gives the exception to raise when the program uses a part of a value that was not captured.
Refuse = Callable[[str], Exception]


class Rebuilder:
    """Keeps the classes that it has found, since a search for one is slow."""

    def __init__(self, refuse: Refuse) -> None:
        self._refuse = refuse
        self._classes: dict[tuple[str, Any], Any] = {}

    def rebuild(self, plain: Any, shape: Shape | None) -> Any:
        """*plain* is changed, and becomes part of the result. Raises :class:`NotFaithful`."""
        try:
            return self._value(plain, shape, "")
        except NotFaithful:
            raise
        except Exception as error:
            raise NotFaithful(f"making it again failed with {error!r}") from error

    def _value(self, plain: Any, shape: Shape | None, path: str) -> Any:
        if shape is None:
            return plain
        kind = shape.kind
        if kind in ("lost", "digest"):
            raise NotFaithful(f"at {path}, {shape.why}" if path else shape.why)
        plain = self._value(plain, shape.wrapped, path)
        for key, inner in shape.members.items():
            place: Any = int(key) if isinstance(plain, list) else key
            if key in plain if isinstance(plain, dict) else place < len(plain):
                plain[place] = self._value(plain[place], inner, f"{path}[{place!r}]")
        if shape.keys:
            real = {name: self._embedded(key, path) for name, key in shape.keys.items()}
            plain = {real.get(name, name): item for name, item in plain.items()}
        if kind is None:
            return plain
        if kind in _SIMPLE:
            return _SIMPLE[kind](plain, shape)
        if kind in _BUILT_IN_BASES:
            return self._built_in(plain, shape, _BUILT_IN_BASES[kind])
        if kind in BUILDERS:
            details = {name: self._embedded(part, path) for name, part in shape.extras.items()}
            if shape.base64:
                details["bytes"] = base64.b64decode(shape.base64)
            return BUILDERS[kind](plain, details)
        if kind not in _BY_CLASS:
            raise NotFaithful(f"its kind {kind!r} is unknown. Upgrade tracebus")
        return _BY_CLASS[kind](self, plain, shape)

    def _embedded(self, part: Embedded, path: str = "") -> Any:
        # A copy, since one shape may serve many items of a stream.
        return self._value(copy.deepcopy(part.value), part.shape, path)

    def _class(self, shape: Shape, base: Any = object) -> Any:
        key = (shape.class_name, base)
        if key not in self._classes:
            self._classes[key] = find_class(*key)
        return self._classes[key]

    def _with_attributes(self, made: Any, shape: Shape) -> Any:
        if "attributes" in shape.extras:
            vars(made).update(self._embedded(shape.extras["attributes"], "its attributes"))
        return made

    def _built_in(self, plain: Any, shape: Shape, base: Any) -> Any:
        if not shape.class_name:
            return base(plain)
        kind = self._class(shape, base)
        if base in (str, int, float, tuple, frozenset):
            return self._with_attributes(base.__new__(kind, plain), shape)
        if issubclass(kind, defaultdict):
            made = defaultdict.__new__(kind)
            made.default_factory = DEFAULT_FACTORIES.get(shape.factory)
        else:
            made = base.__new__(kind)
        if base is OrderedDict:
            for key, item in plain.items():
                OrderedDict.__setitem__(made, key, item)
        else:
            base.__init__(made, plain, *([shape.maxlen] if base is deque else []))
        return self._with_attributes(made, shape)

    def _enum(self, plain: Any, shape: Shape) -> Any:
        return self._class(shape, Enum)(plain)

    def _number(self, plain: Any, shape: Shape) -> Any:
        return self._class(shape, numbers.Real)(plain)

    def _text(self, plain: Any, shape: Shape) -> Any:
        module, _, name = shape.class_name.partition(":")
        kind = _STANDARD_TEXT_TYPES.get(shape.class_name)
        if module.partition(".")[0] == "pathlib":  # Its classes move between Python's versions.
            kind = vars(pathlib).get(name)
        kind = kind or self._class(shape)
        if not is_text_type(kind):
            raise NotFaithful(f"{shape.class_name} cannot be made from text")
        return kind(plain)

    def _dataclass(self, plain: Any, shape: Shape) -> Any:
        kind = self._class(shape)
        _require_fields(kind, plain, {field.name for field in dataclasses.fields(kind)})
        made = object.__new__(kind)
        for name, item in plain.items():
            object.__setattr__(made, name, item)
        return self._with_attributes(made, shape)

    def _struct(self, plain: Any, shape: Shape) -> Any:
        return self._class(shape, msgspec.Struct)(**plain)

    def _root_model(self, plain: Any, shape: Shape) -> Any:
        return self._class(shape, find_class("pydantic.root_model:RootModel")).model_construct(
            plain
        )

    def _model(self, plain: Any, shape: Shape) -> Any:
        base = find_class("pydantic.main:BaseModel")
        kind = self._class(shape, base)
        fields = kind.__pydantic_fields__
        extra = {name: item for name, item in plain.items() if name not in fields}
        if extra and kind.model_config.get("extra") != "allow":
            _require_fields(kind, plain, set(fields))
        # Pydantic's own model_construct fills in defaults and validates nothing. Some clients
        # override it with one that converts the values.
        declared = {name: item for name, item in plain.items() if name in fields}
        made = base.model_construct.__func__(kind, **declared)
        vars(made).update(declared)
        _require_fields(kind, vars(made).keys() & fields.keys(), set(fields))
        if extra:
            made.__pydantic_extra__.update(extra)
        object.__setattr__(made, "__pydantic_fields_set__", plain.keys() - shape.unset)
        return made

    def _response(self, plain: Any, shape: Shape) -> Any:
        kind = self._class(shape)
        if not is_http_response(kind):
            raise NotFaithful(f"{shape.class_name} is no HTTP response")
        request = plain.pop("request")
        return kind(**plain, request=request and sys.modules[kind.__module__].Request(**request))

    def _exception(self, plain: Any, shape: Shape) -> Any:
        kind = self._class(shape, BaseException)
        message = plain.partition(": ")[2]

        def member(group: str, key: int | str) -> Any:
            whole = shape.extras[group]
            shapes = whole.shape.members if whole.shape else {}
            try:
                return self._embedded(Embedded(whole.value[key], shapes.get(str(key))))
            except NotFaithful as why:
                name = f"{kind.__name__}.{key if group == 'attributes' else group}"
                problem = f"{name} was not captured faithfully: {why}."
                return _Uncaptured(problem, self._refuse, message if group == "args" else None)

        arguments = [member("args", index) for index in range(len(shape.extras["args"].value))]
        if is_validation_error(kind):
            return kind.from_exception_data(*arguments)
        base = next(base for base in kind.__mro__ if base.__module__ == "builtins")
        error = base.__new__(kind, *arguments)
        base.__init__(error, *arguments)
        vars(error).update(
            {key: member("attributes", key) for key in shape.extras["attributes"].value}
        )
        cause = shape.extras["cause"]
        if cause.shape:
            try:
                error.__cause__ = self._embedded(cause)
            except NotFaithful as why:  # Such as a class of a network library that is not loaded.
                error.__cause__ = NotFaithful(f"The cause was {cause.value}, but {why}.")
        return error


class _Uncaptured:
    """Stands for a lost part of an exception, and raises when it is used.

    In place of an argument it prints as *message*, so that ``str(error)`` still works.
    """

    def __init__(self, problem: str, refuse: Refuse, message: str | None) -> None:
        self._problem, self._error_for, self._message = problem, refuse, message

    def __repr__(self) -> str:
        return f"<{self._problem}>"

    def __str__(self) -> str:
        return self._refuse() if self._message is None else self._message

    def _refuse(self, *_: object) -> Any:
        raise self._error_for(self._problem)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._refuse()

    __bool__ = __eq__ = __getitem__ = __iter__ = __call__ = _refuse


def _require_fields(kind: type, recorded: Any, declared: set[str]) -> None:
    if changed := declared.symmetric_difference(recorded):
        raise NotFaithful(
            f"the fields of {kind.__name__} have changed since: {', '.join(sorted(changed))}"
        )


def _moment(kind: Any) -> Callable[[str, Shape], Any]:
    def parse(text: str, shape: Shape) -> Any:
        moment = kind.fromisoformat(text)
        if shape.zone:
            from zoneinfo import ZoneInfo  # Slow to load.

            zone = ZoneInfo(shape.zone)
            return moment.astimezone(zone) if kind is datetime else moment.replace(tzinfo=zone)
        return moment

    return parse


_SIMPLE: dict[str, Callable[[Any, Shape], Any]] = {
    "bytes": lambda _, shape: base64.b64decode(shape.base64),
    "bytearray": lambda _, shape: bytearray(base64.b64decode(shape.base64)),
    "date": _moment(date),
    "datetime": _moment(datetime),
    "hex": lambda text, _: int(text, 16),
    "mappingproxy": lambda entries, _: MappingProxyType(entries),
    "namespace": lambda entries, _: SimpleNamespace(**entries),
    "nonfinite": lambda text, _: float(text),
    "range": lambda bounds, _: range(bounds["start"], bounds["stop"], bounds["step"]),
    "time": _moment(time),
    "timedelta": lambda text, _: msgspec.convert(text, timedelta),
}
_BUILT_IN_BASES = {
    base.__name__: base
    for base in (str, int, float, list, tuple, deque, set, frozenset, dict, OrderedDict)
}
_BY_CLASS: dict[str, Callable[[Rebuilder, Any, Shape], Any]] = {
    "dataclass": Rebuilder._dataclass,
    "enum": Rebuilder._enum,
    "exception": Rebuilder._exception,
    "model": Rebuilder._model,
    "number": Rebuilder._number,
    "response": Rebuilder._response,
    "root": Rebuilder._root_model,
    "struct": Rebuilder._struct,
    "text": Rebuilder._text,
}
