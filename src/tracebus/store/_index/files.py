"""Where a folder's indexes lie, and opening one. There is one for each set of prices in use."""

import contextlib
import hashlib
import os
import sqlite3
import time
from collections.abc import Iterable
from pathlib import Path

from tracebus.store._index import schema

_BUSY_SECONDS = 30
_UNUSED_SECONDS = 30 * 86400


def index_file(directory: Path, prices: str) -> Path:
    return _folder_for(directory) / f"{schema.VERSION}-{_digest(prices)}.sqlite"


def _folder_for(directory: Path) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "tracebus", _digest(os.path.realpath(directory)))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def connect(file: Path | None) -> sqlite3.Connection:
    """With no *file*, to a database that goes with its connection. Raises OSError too."""
    if file and not file.exists():
        for folder in (file.parents[2], file.parents[1], file.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        delete(file)  # A log that was left without its database must not be applied to this one.
        file.touch(mode=0o600)
        _delete_unused(file.parents[1])
    database = sqlite3.connect(
        file or "", _BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    try:
        database.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;")
        if not database.execute("PRAGMA user_version").fetchone()[0]:
            database.executescript(
                f"PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {schema.TABLES}"
                "INSERT INTO state SELECT random() >> 1, NULL, '[]' WHERE NOT EXISTS "
                "(SELECT 1 FROM state); PRAGMA user_version = 1; COMMIT;"
            )
    except BaseException:
        database.close()
        raise
    return database


def delete(file: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        with contextlib.suppress(OSError):
            os.unlink(f"{file}{suffix}")


def _delete_unused(cache: Path) -> None:
    """An index holds recorded values, so it should not long outlive a folder that is gone."""
    for file in cache.glob("*/*.sqlite"):
        with contextlib.suppress(OSError):
            status = file.stat()
            if time.time() - max(status.st_mtime, status.st_atime) > _UNUSED_SECONDS:
                delete(file)


def remove_rows(database: sqlite3.Connection, names: Iterable[bytes]) -> None:
    for name in names:
        for key in database.execute("SELECT key FROM folders WHERE name = ?", [name]).fetchall():
            database.execute(f"DELETE FROM step_rows AS s WHERE {schema.steps_of('?')}", key * 2)
            database.execute("DELETE FROM label_rows WHERE run = ?", key)
            database.execute("DELETE FROM run_rows WHERE key = ?", key)
            database.execute("DELETE FROM folders WHERE key = ?", key)


def clear_from_indexes(directory: Path, names: list[str]) -> None:
    """Leave nothing of those runs in any index of *directory*."""
    for file in _folder_for(directory).glob("*.sqlite"):
        try:
            with contextlib.closing(connect(file)) as database:
                database.execute("BEGIN IMMEDIATE")
                remove_rows(database, map(os.fsencode, names))
                database.execute("UPDATE state SET generation = generation + 1, listing = NULL")
                database.execute("COMMIT")
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except (sqlite3.Error, OSError):
            delete(file)
