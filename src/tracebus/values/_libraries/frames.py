"""pandas' frames, series, indexes and scalars.

Values are stored under the name of their column, and those of a series under their labels as well,
so that masking by name reaches them.
"""

from typing import Any

from tracebus.events import MASK
from tracebus.values._contents import Entries, Numbers
from tracebus.values._libraries.arrays import LIMIT, digest, filled, values_of
from tracebus.values._libraries.common import (
    MOST_STORED_VALUES,
    Content,
    library,
    of_subclass,
    only_digest,
    shape_with,
)
from tracebus.values._shapes import Shape


def pandas_content(value: Any) -> Content | None:
    pandas, kind = library("pandas"), type(value)
    for base, read in ((pandas.DataFrame, _frame_content), (pandas.Series, _series_content)):
        if issubclass(kind, base):
            return read(value) if kind is base else of_subclass(value, read(value))
    if issubclass(kind, pandas.Index):
        return _index_content(value)
    if issubclass(kind, pandas.api.extensions.ExtensionArray):  # As `unique()` gives.
        return pandas.Series(value), Shape("pandas array")
    if kind is pandas.Timestamp:
        zone = getattr(value.tz, "key", None) or getattr(value.tz, "zone", None)
        return value.isoformat(), shape_with("timestamp", zone=zone, unit=value.unit)
    if kind is pandas.Timedelta:
        return str(value), shape_with("pandas duration", unit=value.unit)
    if kind is pandas.Period:
        return str(value), shape_with("period", frequency=value.freqstr, ordinal=value.ordinal)
    if kind is pandas.Interval:
        return {"left": value.left, "right": value.right, "closed": value.closed}, Shape("interval")
    if value is pandas.NaT or value is pandas.NA:
        return "NA" if value is pandas.NA else "NaT", Shape("missing")
    return None


def _frame_content(frame: Any) -> Content:
    dtypes = [*frame.dtypes]
    fields = {"type": "pandas.DataFrame", "shape": [*frame.shape], "dtypes": [*map(str, dtypes)]}
    if frame.size > MOST_STORED_VALUES:
        parts = [frame.index, *(column for _, column in frame.items())]
        fields["columns"] = [*frame.columns]
        return only_digest(fields, digest(map(_as_array, parts), frame.size), LIMIT)
    # A list, since the order of columns counts and their names may repeat.
    fields["columns"] = [{name: _values(column)} for name, column in frame.items()]
    # The index of the columns is emptied: only its type and its names are needed.
    shape = shape_with("frame", dtypes=[*map(_described, dtypes)], header=frame.columns[:0])
    return Entries((fields | _labelling(frame)).items()), shape


def _series_content(series: Any) -> Content:
    fields = {"type": "pandas.Series", "name": series.name, "dtype": str(series.dtype)}
    fields["shape"] = [len(series)]
    if len(series) > MOST_STORED_VALUES:
        return only_digest(
            fields, digest(map(_as_array, [series.index, series]), len(series)), LIMIT
        )
    values, index = _values(series), series.index
    if index.inferred_type == "string" and not index.has_duplicates:  # Such as a frame's row.
        values = dict(zip(index, values.plain if type(values) is Numbers else values, strict=True))
    fields["values"] = {series.name: values} if type(series.name) is str else values
    shape = shape_with("series", dtype=_described(series.dtype))
    return Entries((fields | _labelling(series)).items()), shape


def _index_content(index: Any) -> Content:
    pandas = library("pandas")
    if isinstance(index, pandas.MultiIndex):
        levels = [*map(index.get_level_values, range(index.nlevels))]
        return {"type": "pandas.MultiIndex", "levels": levels}, Shape("multi-index")
    fields = {"type": "pandas.Index", "name": index.name, "dtype": str(index.dtype)}
    if isinstance(index, pandas.RangeIndex):
        values = range(index.start, index.stop, index.step)
    elif len(index) > MOST_STORED_VALUES:
        fields["shape"] = [len(index)]
        return only_digest(fields, digest(map(_as_array, [index]), len(index)), LIMIT)
    else:
        values = _values(index)
    fields["values"] = {index.name: values} if type(index.name) is str else values
    frequency = index.freqstr if index.dtype.kind in "mM" and hasattr(index, "freqstr") else None
    shape = shape_with("index", dtype=_described(index.dtype), size=len(index), frequency=frequency)
    return Entries(fields.items()), shape


def _labelling(table: Any) -> dict[str, Any]:
    """Its index and its ``attrs``, where they are not the default ones."""
    index, pandas = table.index, library("pandas")
    counts_rows = isinstance(index, pandas.RangeIndex) and (index.start, index.step) == (0, 1)
    fields = {} if counts_rows and index.name is None else {"index": index}
    return fields | ({"attrs": table.attrs} if table.attrs else {})


def _values(column: Any) -> Any:
    return values_of(_as_array(column))


def _as_array(column: Any) -> Any:
    """A series or an index as a numpy array. Times with a zone are in UTC, and a gap is None."""
    if isinstance(column.dtype, library("numpy").dtype):
        return column.to_numpy()
    if isinstance(column.dtype, library("pandas").DatetimeTZDtype):
        return column.array.tz_convert(None).to_numpy()
    array = library("numpy").array(column.astype(object), dtype=object)
    array[library("numpy").asarray(column.isna())] = None
    return array


def _described(dtype: Any) -> Any:
    """What :func:`_column` needs to know of a dtype."""
    pandas = library("pandas")
    if isinstance(dtype, pandas.CategoricalDtype):
        return {"categories": dtype.categories, "ordered": dtype.ordered}
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return {"unit": dtype.unit, "zone": str(dtype.tz)}
    return str(dtype)


def _column(values: Any, dtype: Any, size: int) -> Any:
    """A series with the default index."""
    pandas = library("pandas")
    if isinstance(values, dict):
        values = [*values.values()]
    if values == MASK:
        values = [MASK] * size
    if dtype not in ("str", "string") and any(type(v) is str and MASK in v for v in values):
        dtype = "object"
    if isinstance(dtype, dict) and "zone" in dtype:
        in_utc = pandas.Series(filled(values, f"datetime64[{dtype['unit']}]", [size]))
        return in_utc.dt.tz_localize("UTC").dt.tz_convert(dtype["zone"])
    if isinstance(dtype, dict):
        return pandas.Series(pandas.Categorical(values, dtype["categories"], dtype["ordered"]))
    dtype = pandas.api.types.pandas_dtype(dtype)
    if isinstance(dtype, library("numpy").dtype):
        values = filled(values, str(dtype), [size])
    return pandas.Series(values, dtype=dtype)


def _labelled(table: Any, plain: dict[str, Any]) -> Any:
    if "index" in plain:
        table.index = plain["index"]
    table.attrs = plain.get("attrs", {})
    return table


def _under_name(plain: dict[str, Any]) -> Any:
    return plain["values"][plain["name"]] if type(plain["name"]) is str else plain["values"]


def _frame(plain: Any, details: dict[str, Any]) -> Any:
    pandas, header, rows = library("pandas"), details["header"], plain["shape"][0]
    names, columns = [], {}
    for position, (column, dtype) in enumerate(
        zip(plain["columns"], details["dtypes"], strict=True)
    ):
        ((name, values),) = column.items()
        names.append(name)
        columns[position] = _column(values, dtype, rows)
    frame = pandas.DataFrame(columns, index=pandas.RangeIndex(rows))
    if isinstance(header, pandas.MultiIndex):
        frame.columns = pandas.MultiIndex.from_tuples(names, names=header.names)
    else:
        frame.columns = pandas.Index(names, header.dtype, name=header.name, tupleize_cols=False)
    return _labelled(frame, plain)


def _series(plain: Any, details: dict[str, Any]) -> Any:
    series = _column(_under_name(plain), details["dtype"], plain["shape"][0])
    series.name = plain["name"]
    return _labelled(series, plain)


def _index(plain: Any, details: dict[str, Any]) -> Any:
    pandas, values = library("pandas"), _under_name(plain)
    if isinstance(values, range):
        return pandas.RangeIndex.from_range(values, name=plain["name"])
    column = _column(values, details["dtype"], details["size"])
    index = pandas.Index(column, column.dtype, name=plain["name"], tupleize_cols=False)
    if details["frequency"]:
        index.freq = details["frequency"]
    return index


def _timestamp(text: str, details: dict[str, Any]) -> Any:
    moment = library("pandas").Timestamp(text).as_unit(details["unit"])
    return moment.tz_convert(details["zone"]) if details["zone"] else moment


def _period(_: str, details: dict[str, Any]) -> Any:
    return library("pandas").Period(ordinal=details["ordinal"], freq=details["frequency"])


def _duration(text: str, details: dict[str, Any]) -> Any:
    return library("pandas").Timedelta(text).as_unit(details["unit"])


BUILDERS = {
    "frame": _frame,
    "index": _index,
    "interval": lambda bounds, _: library("pandas").Interval(**bounds),
    "missing": lambda text, _: library("pandas").NA if text == "NA" else library("pandas").NaT,
    "multi-index": lambda plain, _: library("pandas").MultiIndex.from_arrays(plain["levels"]),
    "pandas array": lambda series, _: series.array,
    "pandas duration": _duration,
    "period": _period,
    "series": _series,
    "timestamp": _timestamp,
}
