"""Bringing the index up to date with the folders.

- A run is read again whenever its *stamp*, of its files' sizes and times, has changed. The stamp is
  taken before the reading, so a change during it shows next time.
- A file system's clock is coarse, so a stamp of files that have just changed is not kept.
- Each run is replaced in one transaction. Other processes may do the same work at once.
"""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterable

from msgspec.structs import astuple

from tracebus.store._finding import RunFolders, stamp_of
from tracebus.store._format import LABELS, META, OPEN_STEPS, SHARED, SNAPSHOTS, STEPS
from tracebus.store._index.files import remove_rows
from tracebus.store._index.rows import FolderRows, Price, damaged, read_rows
from tracebus.store._index.schema import STEPS_PER_RUN
from tracebus.store._run import load_run

# Takes how many runs have been read, and of how many.
Progress = Callable[[int, int], None]

# The folder's own time shows when one of these comes or goes. A bit says which a run has.
_FILES = [f"/{name}".encode() for name in (META, STEPS, LABELS, SHARED, OPEN_STEPS, SNAPSHOTS)]
_FILES_BY_BITS = [
    [b"", *(name for bit, name in enumerate(_FILES) if bits >> bit & 1)]
    for bits in range(2 ** len(_FILES))
]
_BATCH_SECONDS = 0.25
# A writer makes a run's folder a moment before its meta.json.
_CREATION_SECONDS = 2.0


class Refresher:
    def __init__(
        self, database: sqlite3.Connection, folders: RunFolders, price: Price, progress: Progress
    ) -> None:
        self._database = database
        self._folders = folders
        self._price = price
        self._progress = progress
        self._prefix = os.fsencode(folders.directory) + b"/"

    def refresh(self, *, thorough: bool, skipping: Iterable[bytes] = ()) -> list[bytes]:
        """Unless *thorough*, it trusts the settled runs. Returns the names that it has read."""
        known, others = self._database.execute(
            "SELECT listing, other_folders FROM state"
        ).fetchone()
        new: list[bytes] = []
        listing = None
        if thorough or known is None or known != self._folders.listing_stamp(json.loads(others)):
            listing = self._folders.listing()
            present = set(map(os.fsencode, listing.names))
            indexed = {name for (name,) in self._database.execute("SELECT name FROM folders")}
            new = sorted(present - indexed)
            if gone := indexed - present:
                self._replace(dict.fromkeys(gone))
        skipped = set(skipping)
        changed = self._changed("true" if thorough else "NOT is_settled")
        names = new + [name for name in changed if name not in skipped]
        is_whole = self._read(names)
        if listing and (stamp := listing.stamp if is_whole else None) != known:
            state = stamp, json.dumps(listing.other_folders)
            self._database.execute("UPDATE state SET listing = ?, other_folders = ?", state)
        return names

    def verify(self, names: list[bytes]) -> bool:
        """Whether those of *names* that are settled were up to date. The others are by now."""
        changed = [
            each for name in names for each in self._changed("is_settled AND name = ?", name)
        ]
        self._read(changed)
        return not changed

    def _changed(self, condition: str, *parameters: bytes) -> list[bytes]:
        query = f"SELECT name, stamp, files, is_settled FROM folders WHERE {condition}"
        return [
            name
            for name, stamp, files, is_settled in self._database.execute(query, parameters)
            if stamp is None
            or stamp != self._stamp(name, files)
            or not (is_settled or self._is_as_it_was(name))
        ]

    def _is_as_it_was(self, name: bytes) -> bool:
        """A run's process can die without a change to any file."""
        query = "SELECT status FROM run_rows WHERE key = (SELECT key FROM folders WHERE name = ?)"
        if self._database.execute(query, [name]).fetchone() != ("active",):
            return True
        try:
            return load_run(os.fsdecode(self._prefix + name)).status == "active"
        except Exception:
            return False

    def _stamp(self, name: bytes, files: int) -> int | None:
        folder = self._prefix + name
        return stamp_of([folder + file for file in _FILES_BY_BITS[files]])

    def _read(self, names: list[bytes]) -> bool:
        """Whether each has a row now."""
        batch: dict[bytes, tuple[int | None, int, FolderRows] | None] = {}
        deadline, is_whole = time.monotonic() + _BATCH_SECONDS, True
        for done, name in enumerate(names, 1):
            batch[name] = entry = self._entry(name)
            is_whole &= entry is not None
            if done == len(names) or time.monotonic() > deadline:
                self._replace(batch)
                self._progress(done, len(names))
                batch, deadline = {}, time.monotonic() + _BATCH_SECONDS
        return is_whole

    def _entry(self, name: bytes) -> tuple[int | None, int, FolderRows] | None:
        """None for a folder that is gone, or is only just being made."""
        folder = self._prefix + name
        try:
            present = {b"/" + each for each in os.listdir(folder)}
            if _FILES[0] not in present:
                age = time.time() - os.stat(folder).st_mtime
                if abs(age) < _CREATION_SECONDS and not present - {
                    b"/.partial",
                    b"/tools",
                    *_FILES,
                }:
                    return None
        except FileNotFoundError:
            return None
        except OSError:
            present = set()
        files = sum(1 << bit for bit, file in enumerate(_FILES) if file in present)
        stamp = self._stamp(name, files)
        return stamp, files, read_rows(self._folders, os.fsdecode(name), self._price)

    def _replace(self, entries: dict[bytes, tuple[int | None, int, FolderRows] | None]) -> None:
        database = self._database
        database.execute("BEGIN IMMEDIATE")
        with database:
            remove_rows(database, entries)
            for name, entry in entries.items():
                if entry:
                    try:
                        self._insert(name, *entry)
                    except (OverflowError, UnicodeError) as error:  # SQLite cannot hold a value.
                        remove_rows(database, [name])
                        rows = FolderRows(damaged(entry[2].run, error), [], [], False)
                        self._insert(name, entry[0], entry[1], rows)
            database.execute("UPDATE state SET generation = generation + 1")

    def _insert(self, name: bytes, stamp: int | None, files: int, rows: FolderRows) -> None:
        database = self._database
        is_settled = rows.is_settled and stamp is not None
        entry = name, stamp, files, is_settled
        key = database.execute("INSERT INTO folders VALUES (NULL, ?, ?, ?, ?)", entry).lastrowid
        assert key
        numbered = enumerate(rows.steps, key * STEPS_PER_RUN)
        for table, values in (
            ("run_rows", [(key, *astuple(rows.run))]),
            ("step_rows", [(position, key, *step) for position, step in numbered]),
            ("label_rows", [(key, *label) for label in rows.labels]),
        ):
            if values:
                marks = ",".join("?" * len(values[0]))
                database.executemany(f"INSERT INTO {table} VALUES ({marks})", values)
