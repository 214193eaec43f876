"""numpy's arrays and scalars."""

import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec

from tracebus.values._contents import Entries, Numbers
from tracebus.values._libraries.common import (
    MOST_DIGESTED_VALUES,
    MOST_STORED_VALUES,
    Content,
    library,
    of_subclass,
    only_digest,
    shape_with,
)
from tracebus.values._shapes import TOO_LARGE, Shape

LIMIT = f"{MOST_STORED_VALUES:,} values"


def array_content(value: Any) -> Content:
    numpy = library("numpy")
    array = numpy.asarray(value)
    fields = {"type": "numpy.ndarray", "dtype": dtype_name(array.dtype), "shape": [*array.shape]}
    if hasattr(type(value), "mask") and isinstance(value, library("numpy.ma").MaskedArray):
        fields = {"type": "numpy.ma.MaskedArray", "data": array, "mask": value.mask}
        return Entries(fields.items()), shape_with("masked array", fill=value.fill_value)
    if array.size > MOST_STORED_VALUES:
        content = only_digest(fields, digest([array], array.size), LIMIT)
    else:
        content = Entries((fields | {"values": values_of(array)}).items()), Shape("array")
    return content if type(value) in (numpy.ndarray, numpy.memmap) else of_subclass(value, content)


def scalar_content(value: Any) -> Content:
    array = library("numpy").asarray(value)
    if array.dtype.kind in "mV":  # A duration or a record means nothing without its dtype.
        return array, shape_with("array item")
    return values_of(array), shape_with("array item", dtype=dtype_name(array.dtype))


def dtype_name(dtype: Any) -> str:
    return "T" if dtype.kind == "T" else str(dtype)  # numpy cannot read "StringDType()" back.


def values_of(array: Any) -> Any:
    """The elements as nested lists, from which :func:`filled` makes the same array."""
    numpy, dtype = library("numpy"), array.dtype
    if dtype.names:
        return {name: array[name] for name in dtype.names}
    if dtype.kind == "m":
        return Numbers(array.astype("int64").tolist(), array.size)
    if dtype.kind in "Mc" or dtype.char == "g":  # JSON's numbers would round a long double.
        return Numbers(array.astype(str).tolist(), array.size)
    if dtype.kind == "f" and not numpy.isfinite(array).all():
        spelt = array.astype(object)
        spelt[numpy.isnan(array)] = "NaN"
        spelt[array == numpy.inf] = "Infinity"
        spelt[array == -numpy.inf] = "-Infinity"
        array = spelt
    return Numbers(array.tolist(), array.size) if dtype.kind in "biuf" else array.tolist()


def filled(values: Any, dtype: str, shape: Iterable[int]) -> Any:
    numpy, shape = library("numpy"), tuple(shape)
    if dtype == "object":  # numpy.array would take an element that is a list for another axis.
        array = numpy.empty(shape, object)
        for place in numpy.ndindex(shape):
            element = values
            for index in place:
                element = element[index]
            array[place] = element
        return array
    if isinstance(values, dict):
        fields = [(name, part.dtype, part.shape[len(shape) :]) for name, part in values.items()]
        array = numpy.empty(shape, fields)
        for name, part in values.items():
            array[name] = part
        return array
    return numpy.array(values, dtype).reshape(shape)


def digest(arrays: Iterable[Any], size: int) -> str:
    """Of *size* elements in all. A marker takes its place if they cannot all be told apart."""
    if size > MOST_DIGESTED_VALUES:
        return TOO_LARGE
    hashed = hashlib.sha256()
    try:
        for array in arrays:
            hashed.update(_as_bytes(array))
    except (TypeError, ValueError, RecursionError):
        return TOO_LARGE
    return hashed.hexdigest()


def _as_bytes(array: Any) -> bytes:
    # The memory of other kinds holds addresses or padding.
    if array.dtype.kind in "biufcmMSU" and array.dtype.char not in "gG":
        return bytes(array.tobytes())
    return msgspec.json.encode(array.tolist(), enc_hook=_element)


def _element(element: Any) -> Any:
    numpy = library("numpy")
    if isinstance(element, numpy.ndarray):
        return [element.shape, hashlib.sha256(_as_bytes(element)).hexdigest()]
    is_pandas_scalar = type(element).__module__.startswith("pandas") and element.__hash__
    if isinstance(element, numpy.generic) or is_pandas_scalar:
        return str(element)
    raise TypeError


def _array_item(plain: Any, details: dict[str, Any]) -> Any:
    return (filled(plain, details["dtype"], ()) if details else plain)[()]


def _masked_array(plain: Any, details: dict[str, Any]) -> Any:
    return library("numpy").ma.MaskedArray(plain["data"], plain["mask"], fill_value=details["fill"])


BUILDERS = {
    "array": lambda plain, _: filled(plain["values"], plain["dtype"], plain["shape"]),
    "array item": _array_item,
    "masked array": _masked_array,
}
