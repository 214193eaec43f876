"""What each kind of Python object holds, and what it takes to make such an object again.

The type decides, since a proxy or a mock may claim anything of itself. No iterator is read and no
``repr`` is called, which could run a query or show a key.
"""

import dataclasses
import numbers
import sys
import zlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from functools import cached_property
from pathlib import PurePath
from types import MappingProxyType, SimpleNamespace
from typing import Any

import msgspec

from tracebus.values._shapes import Embedded, Shape, lost

# By module and class, so that none of them has to be imported.
TEXT_TYPES = (
    ("decimal", "Decimal"),
    ("fractions", "Fraction"),
    ("uuid", "UUID"),
    ("pydantic.networks", "AnyUrl"),
)
DEFAULT_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str, bool)}
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_CLIENT_PACKAGES = ("openai.", "anthropic.")


@dataclasses.dataclass(slots=True)
class Entries:
    pairs: Iterable[tuple[Any, Any]]


@dataclasses.dataclass(slots=True)
class Items:
    items: Iterable[Any]
    unordered: bool = False


@dataclasses.dataclass(slots=True)
class Numbers:
    """Plain data with *count* numbers or times in it, and nothing to mask or to convert."""

    plain: Any
    count: int


def module_name(name: str) -> str:
    """A script goes by its file's name, as it does when a test imports it."""
    if name in ("__main__", "__mp_main__"):
        file = getattr(sys.modules.get(name), "__file__", None)
        return PurePath(file).stem if isinstance(file, str) else "__main__"
    return name


def class_name(kind: type) -> str:
    read = type.__getattribute__
    return f"{module_name(read(kind, '__module__'))}:{read(kind, '__qualname__')}"


def stand_in(value: Any) -> str:
    """A stand-in for a value that is not recorded."""

    def dotted(kind: type) -> str:
        return class_name(kind).removeprefix("builtins:").replace(":", ".")

    kind = type(value)
    if kind is bytes or kind is bytearray:
        return f"<{dotted(kind)}, {len(value)} long, crc {zlib.crc32(value):08x}>"
    return f"<class {dotted(value)}>" if issubclass(kind, type) else f"<{dotted(kind)}>"


def instance(kind: str, value: object, fields: Iterable[str] = ()) -> Shape:
    """The shape of an object of some class, with its attributes beyond *fields*."""
    cls = type(value)
    shape = Shape(kind, class_name(cls))
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return shape
    others = {
        name: item
        for name, item in attributes.items()
        if name not in fields
        and not name.startswith("__")
        and not isinstance(getattr(cls, name, None), cached_property)
    }
    if private := [name for name in others if name.startswith("_")]:
        return lost(f"the private attribute {cls.__name__}.{private[0]} is not recorded")
    if others:
        shape.extras = {"attributes": Embedded(others)}
    return shape


def content(value: Any) -> tuple[Any, Shape | None]:
    """What *value* holds: :class:`Entries`, :class:`Items` or another value. And its shape.

    The shape is a new one, and its ``extras`` are still the live values.
    """
    kind: Any = type(value)
    if kind is dict:
        return Entries(value.items()), None
    if kind is list:
        return Items(value), None
    if kind is tuple:
        return Items(value), Shape("tuple")
    if issubclass(kind, dict):
        return _dict_content(value)
    for base in (list, tuple, deque):
        if issubclass(kind, base):
            shape = instance(base.__name__, value)
            shape.maxlen = value.maxlen if base is deque else None
            return Items(base.__iter__(value)), shape
    if issubclass(kind, set | frozenset):
        base_name = "set" if issubclass(kind, set) else "frozenset"
        return Items(value, unordered=True), instance(base_name, value)
    if kind in _VIEWS:
        return Items(value), lost("a view of a dict cannot be made again")
    if kind is MappingProxyType:
        return Entries(value.items()), Shape("mappingproxy")
    if kind is SimpleNamespace:
        return Entries(vars(value).items()), Shape("namespace")
    if issubclass(kind, date | time):
        return value.isoformat(), _moment_shape(value)
    if kind is range:
        return {"start": value.start, "stop": value.stop, "step": value.step}, Shape("range")
    if is_http_response(kind) and hasattr(value, "_content"):  # Its body has been read.
        return _response_content(value), Shape("response", class_name(kind))
    # What a handler of Starlette or FastAPI returns. A stream has no body.
    if issubclass(kind, loaded_class("starlette.responses", "Response")) and hasattr(value, "body"):
        return _served_content(value), lost("a server's response cannot be made again")
    if kind is timedelta:
        return msgspec.to_builtins(value), Shape("timedelta")
    if is_text_type(kind):
        return str(value), Shape("text", class_name(kind))
    if issubclass(kind, numbers.Real):
        number = int(value) if issubclass(kind, numbers.Integral) else float(value)
        return number, Shape("number", class_name(kind))
    if issubclass(kind, BaseException):
        return f"{kind.__name__}: {value}", exception_shape(value)
    if callable(getattr(kind, "model_dump", None)):
        return _model_content(value)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return Entries(_fields(value, names)), instance("dataclass", value, names)
    if issubclass(kind, msgspec.Struct):
        return Entries(_fields(value, kind.__struct_fields__)), instance("struct", value)
    return stand_in(value), lost(f"only a stand-in for {stand_in(value)} is recorded")


def _dict_content(value: Any) -> tuple[Entries, Shape]:
    if isinstance(value, OrderedDict):
        return Entries(OrderedDict.items(value)), instance("OrderedDict", value)
    shape = instance("dict", value)
    if isinstance(value, defaultdict) and (factory := value.default_factory):
        if factory in DEFAULT_FACTORIES.values():
            shape.factory = factory.__name__
        else:
            shape = lost("the factory of a defaultdict is not recorded")
    return Entries(dict.items(value)), shape


def _moment_shape(value: date | time) -> Shape:
    if type(value) not in (date, time, datetime):
        return lost(f"only the text of {stand_in(value)} is recorded")
    zone = getattr(getattr(value, "tzinfo", None), "key", None)
    return Shape(type(value).__name__, zone=zone if isinstance(zone, str) else "")


def is_http_response(kind: type) -> bool:
    return class_name(kind) in ("httpx:Response", "httpx2:Response")


def _response_content(response: Any) -> dict[str, Any]:
    request = response._request
    # The body is stored decoded, and a cookie would only come back masked.
    left_out = ("content-encoding", "content-length", "set-cookie")
    return {
        "request": request and {"method": request.method, "url": str(request.url)},
        "status_code": response.status_code,
        "headers": {k: v for k, v in response.headers.items() if k not in left_out},
        "content": _text_or_bytes(response.content),
    }


def loaded_class(module: str, name: str) -> Any:
    """The class, or else an empty tuple, of which nothing is a subclass."""
    return getattr(sys.modules.get(module), "__dict__", {}).get(name, ())


def _served_content(response: Any) -> dict[str, Any]:
    headers = {name.decode(): text.decode("latin-1") for name, text in response.raw_headers}
    return {
        "status_code": response.status_code,
        "headers": {k: v for k, v in headers.items() if k not in ("content-length", "set-cookie")},
        "content": _text_or_bytes(bytes(response.body)),
    }


def _text_or_bytes(body: bytes) -> str | bytes:
    try:
        return body.decode()
    except UnicodeDecodeError:
        return body


def is_text_type(kind: type) -> bool:
    loaded = (loaded_class(module, name) for module, name in TEXT_TYPES)
    return issubclass(kind, (PurePath, *loaded))


def _fields(value: object, names: Iterable[str]) -> Iterator[tuple[str, Any]]:
    for name in names:
        try:
            yield name, getattr(value, name)
        except Exception:
            yield name, Unreadable()


class Unreadable:
    """Takes the place of a field that raised when it was read."""


def is_validation_error(kind: type) -> bool:
    """Pydantic's is a native class, which keeps nothing in ``args``."""
    return kind is loaded_class("pydantic_core", "ValidationError")


def exception_shape(error: BaseException) -> Shape:
    kind = type(error)
    arguments = error.args
    if isinstance(error, OSError) and error.filename is not None:
        arguments = (error.errno, error.strerror, error.filename, None, error.filename2)
    attributes = {name: item for name, item in vars(error).items() if not name.startswith("__")}
    values = {"args": list(arguments), "attributes": attributes, "cause": error.__cause__}
    if is_validation_error(kind):
        invalid: Any = error
        values["args"] = [invalid.title, invalid.errors(include_url=False)]
    extras = {name: Embedded(item) for name, item in values.items()}
    return Shape("exception", class_name(kind), extras=extras)


def _model_content(model: Any) -> tuple[Any, Shape]:
    """Read a pydantic model's fields directly, since its own dump is unbounded and may warn."""
    kind = type(model)
    dumped = lost(f"only what {kind.__name__} dumps of itself is recorded")
    base = loaded_class("pydantic.main", "BaseModel")
    if not issubclass(kind, base) or kind.model_dump is not base.model_dump:
        return model.model_dump(), dumped
    decorators = kind.__pydantic_decorators__
    if decorators.field_serializers or decorators.model_serializers:
        return model.model_dump(warnings=False), dumped  # They may be there to hide something.
    # The class Model[T] exists only once some code has spelt it out, so Model is named instead.
    origin = kind.__pydantic_generic_metadata__["origin"] or kind
    shape = Shape("model", class_name(origin))
    if kind.__pydantic_root_model__:
        return model.root, Shape("root", shape.class_name)

    # What a model client hides in its replies, such as the request's id, is no loss.
    of_client = kind.__module__.startswith(_CLIENT_PACKAGES)
    fields, shown, hidden = kind.__pydantic_fields__, {}, []
    for name, value in vars(model).items():
        if name in fields and (of_client or not fields[name].exclude):
            shown[name] = value
        elif name in fields and name in model.__pydantic_fields_set__:
            hidden.append(name)
    shape.unset = [name for name in shown if name not in model.__pydantic_fields_set__]
    if model.__pydantic_private__ and not of_client:
        declared = kind.__private_attributes__
        private = model.__pydantic_private__.items()
        hidden += [name for name, value in private if value is not declared[name].default]
    if hidden:
        shape = lost(f"the hidden field {kind.__name__}.{hidden[0]} is not recorded")
    return Entries((shown | (model.__pydantic_extra__ or {})).items()), shape
