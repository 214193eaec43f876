"""Running a user's SQL, which may only read, for a limited time."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tracebus.store._index.index import IndexSession

SECONDS = 10.0

_MOST_RESULT_BYTES = 512 * 2**20
_MOST_VALUE_BYTES = 256 * 2**20
_CELL_BYTES = 40
_INSTRUCTIONS_BETWEEN_CHECKS = 1000
_READING = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
# These say that the index is at fault, and not the query.
_INDEX_FAULTS = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_IOERR")
_TABLES = "The tables are runs, steps and labels; `tracebus sql --help` lists their columns."


class QueryError(ValueError):
    """The message names the cause and the remedy."""


class Table(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]

    def records(self) -> list[dict[str, Any]]:
        """A repeated name gets a number, so that no column is lost."""
        keys: list[str] = []
        for position, name in enumerate(self.columns, 1):
            keys.append(f"{name}:{position}" if name in keys else name)
        return [dict(zip(keys, row, strict=True)) for row in self.rows]


def run_sql(session: IndexSession, sql: str, seconds: float = SECONDS) -> Table:
    rows, size = [], 0
    try:
        with _read_only(session.database, time.monotonic() + seconds):
            cursor = session.database.execute(sql)
            for row in cursor:
                rows.append(tuple(v.hex() if type(v) is bytes else v for v in row))
                size += sum(_CELL_BYTES + (len(v) if type(v) is str else 0) for v in rows[-1])
                if size > _MOST_RESULT_BYTES:
                    raise QueryError(
                        f"The result is over {_MOST_RESULT_BYTES >> 20} MiB. Add a LIMIT, or use "
                        "`tracebus export --to parquet`."
                    )
    except (sqlite3.Error, UnicodeError) as error:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(_INDEX_FAULTS):
            raise
        raise session.failure or QueryError(_explained(error, code, seconds)) from None
    if cursor.description is None:
        raise QueryError(f"The query is empty. {_TABLES}")
    return Table([column[0] for column in cursor.description], rows)


def _explained(error: Exception, code: str, seconds: float) -> str:
    if code == "SQLITE_INTERRUPT":
        return f"The query was stopped after {seconds:g} s. Narrow it, or raise --timeout."
    if code == "SQLITE_AUTH" or "cannot modify" in str(error) or "authoriz" in str(error):
        return "The query may only read: give one SELECT statement."
    return f"The query failed: {str(error).rstrip('.')}. {_TABLES}"


@contextmanager
def _read_only(database: sqlite3.Connection, deadline: float) -> Iterator[None]:
    # The first use of a table-valued function registers it, which the authorizer would refuse.
    database.execute("SELECT 1 FROM json_each('[]'), json_tree('[]')").fetchall()
    longest = database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MOST_VALUE_BYTES)
    database.set_authorizer(
        lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
    )
    database.set_progress_handler(lambda: time.monotonic() > deadline, _INSTRUCTIONS_BETWEEN_CHECKS)
    try:
        yield
    finally:
        database.set_progress_handler(None, 0)
        database.set_authorizer(None)
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, longest)
