"""The documented tables as Parquet files, for DuckDB and its like."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tracebus import store

TABLES = ("runs", "steps", "labels")

_BATCH_BYTES = 32 * 2**20
_WHOLE_NUMBERS = {"seed", "step_count", "step_id", "parent_id"}
_BOOLEANS = {"truncated", "replayed", "cost_is_exact"}
_TIMES = {"start_time", "end_time", "timestamp", "time"}
# A column of Parquet has one type, so a label's value is text, and is beside that a number.
_LABELS = """
SELECT run_id, name,
    iif(type = 'boolean', iif(value, 'true', 'false'), CAST(value AS TEXT)) AS value,
    iif(type = 'text', NULL, CAST(value AS REAL)) AS number, type, note, time
FROM labels
"""


def write_parquet(session: "store.IndexSession", folder: Path) -> dict[str, int]:
    """Returns the number of rows in each table. Raises ModuleNotFoundError and OSError."""
    import pyarrow
    import pyarrow.parquet

    def type_of(name: str) -> Any:
        if name in _WHOLE_NUMBERS or name.endswith("_tokens"):
            return pyarrow.int64()
        if name in ("duration_ms", "cost_usd", "number"):
            return pyarrow.float64()
        if name in _TIMES:
            return pyarrow.timestamp("us", "UTC")
        return pyarrow.bool_() if name in _BOOLEANS else pyarrow.string()

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    counts = dict.fromkeys(TABLES, 0)
    for table in TABLES:
        cursor = session.database.execute(
            _LABELS if table == "labels" else f"SELECT * FROM {table}"
        )
        schema = pyarrow.schema([(name, type_of(name)) for name, *_ in cursor.description])
        draft = folder / f".{table}.partial"
        try:
            with pyarrow.parquet.ParquetWriter(draft, schema, compression="zstd") as writer:
                for rows in _batches(cursor):
                    columns = map(pyarrow.array, zip(*rows, strict=True))
                    writer.write_table(pyarrow.table([*columns], names=schema.names).cast(schema))
                    counts[table] += len(rows)
            os.replace(draft, folder / f"{table}.parquet")
        finally:
            draft.unlink(missing_ok=True)
    return counts


def _batches(rows: Iterator[tuple[Any, ...]]) -> Iterator[list[tuple[Any, ...]]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(len(value) if type(value) is str else 32 for value in row)
        if size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
