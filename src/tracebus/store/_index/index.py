"""Asking the index, which is first brought up to date as far as the answer depends on it.

An index that is corrupt is made again. One that cannot be written is replaced by a temporary one.
"""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from tracebus.store._finding import RunFolders
from tracebus.store._format import RunFolderError
from tracebus.store._index import files, schema
from tracebus.store._index.freshness import Progress, Refresher
from tracebus.store._index.rows import Price, RunRow
from tracebus.store._index.selection import Selection
from tracebus.store._search import TextSearch
from tracebus.store._step import Step, stored_json

T = TypeVar("T")

LATEST_FIRST = "r.started DESC, r.key DESC"


class IndexSession:
    """One connection to an index, for the length of one question."""

    def __init__(self, database: sqlite3.Connection, folders: RunFolders, refresher: Refresher):
        self.database = database
        self.refresher = refresher
        self.failure: RunFolderError | None = None  # SQLite hides what a function has raised.
        self._folders = folders
        self._search = cache(TextSearch)
        self._steps = lru_cache(2)(self._read_steps)
        database.create_function("holds", 2, self._holds)
        database.create_function("files_hold", 2, self._files_hold)
        database.create_function("large_value", 3, self._large_value)
        database.create_function("path_of", 1, self._path_of)

    @property
    def generation(self) -> int:
        """It changes whenever the content does."""
        return int(self.database.execute("SELECT generation FROM state").fetchone()[0])

    def rows(
        self, selection: Selection, order: str = LATEST_FIRST, offset: int = 0
    ) -> list[RunRow]:
        condition, parameters = selection.condition()
        query = f"SELECT * FROM run_rows r WHERE {condition} ORDER BY {order} LIMIT ? OFFSET ?"
        limit = -1 if selection.limit is None else selection.limit
        return [
            RunRow(*row[1:]) for row in self.database.execute(query, [*parameters, limit, offset])
        ]

    def counts_by_status(self, selection: Selection) -> dict[str, int]:
        condition, parameters = selection.condition()
        query = f"SELECT status, count(*) FROM run_rows r WHERE {condition} GROUP BY status"
        return dict(self.database.execute(query, parameters))

    def outside_links(self) -> list[str]:
        found = self.database.execute("SELECT folder FROM run_rows WHERE leads_out")
        return [os.fsdecode(folder) for (folder,) in found]

    def label_of(self, folder: bytes, name: str) -> Any:
        query = (
            "SELECT value, type FROM label_rows JOIN folders f ON f.key = run "
            "WHERE f.name = ? AND label_rows.name = ?"
        )
        value, kind = self.database.execute(query, [folder, name]).fetchone() or (None, None)
        return bool(value) if kind == "boolean" else value

    def choose(self, selection: Selection) -> None:
        """Define the view ``chosen_runs`` and the documented ones, on data that holds still."""
        execute = self.database.execute
        execute("BEGIN")
        source = "run_rows"
        if selection != Selection():
            condition, parameters = selection.condition()
            latest = "" if selection.limit is None else f"ORDER BY {LATEST_FIRST} LIMIT ?"
            execute("CREATE TEMP TABLE chosen (key INTEGER PRIMARY KEY)")
            query = f"INSERT INTO chosen SELECT key FROM run_rows r WHERE {condition} {latest}"
            execute(query, parameters + [selection.limit] * bool(latest))
            source = "run_rows WHERE key IN chosen"
        execute(f"CREATE TEMP VIEW chosen_runs AS SELECT * FROM {source}")
        for view in filter(str.strip, schema.VIEWS.split(";")):
            execute(view)

    def _holds(self, text: str, json: str) -> bool:
        return self._search(text).is_in(json)

    def _files_hold(self, text: str, folder: bytes) -> bool:
        with contextlib.suppress(RunFolderError):
            return TextSearch(text).is_in_run(self._folders.load(os.fsdecode(folder)))
        return False

    def _read_steps(self, folder: bytes) -> dict[int, Step]:
        return {step.step_id: step for step in self._folders.load(os.fsdecode(folder)).steps()}

    def _large_value(self, folder: bytes, step_id: int, field: str) -> str:
        try:
            return str(stored_json(self._steps(folder)[step_id], field), "utf-8")
        except (RunFolderError, KeyError, UnicodeError) as error:
            self.failure = RunFolderError(
                f"The {field} of step {step_id} in {self._path_of(folder)} cannot be read "
                f"({error}). Leave damaged runs out with --status."
            )
            raise

    def _path_of(self, folder: bytes) -> str:
        return (os.fsencode(self._folders.directory / os.fsdecode(folder))).decode(errors="replace")


class RunIndex:
    """*prices* names the prices that *price* goes by. Safe across threads."""

    def __init__(
        self,
        directory: Path,
        price: Price,
        prices: str,
        progress: Progress = lambda done, total: None,
    ) -> None:
        self.folders = RunFolders(directory)
        self._price = price
        self._progress = progress
        self._file: Path | None = files.index_file(directory, prices)
        if self.folders.only or not os.path.isdir(directory):
            self._file = None
        self._temporary: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def runs(self, selection: Selection) -> list[RunRow]:
        """Latest first."""

        def read(session: IndexSession) -> list[RunRow]:
            # The latest few depend only on which runs there are, and on those few themselves.
            is_quick = selection.limit is not None and not selection.has_filters
            session.refresher.refresh(thorough=not is_quick)
            rows = session.rows(selection)
            if is_quick and not session.refresher.verify([row.folder for row in rows]):
                session.refresher.refresh(thorough=True)
                return session.rows(selection)
            return rows

        return self.ask(read)

    def query(self, selection: Selection, question: Callable[[IndexSession], T]) -> T:
        """*question* can read the views of :meth:`IndexSession.choose`."""

        def read(session: IndexSession) -> T:
            session.refresher.refresh(thorough=True)
            session.choose(selection)
            return question(session)

        return self.ask(read)

    def ask(self, question: Callable[[IndexSession], T]) -> T:
        """*question* refreshes the index itself. It is asked again if the index fails it."""
        for is_retry in (False, True):
            if not (file := self._file):
                break
            try:
                with contextlib.closing(files.connect(file)) as database:
                    return self._ask(database, question)
            except (sqlite3.DatabaseError, OSError) as error:
                if is_retry or getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                    self._file = None
                else:
                    files.delete(file)
        with self._lock:
            self._temporary = self._temporary or files.connect(None)
            return self._ask(self._temporary, question)

    def _ask(self, database: sqlite3.Connection, question: Callable[[IndexSession], T]) -> T:
        refresher = Refresher(database, self.folders, self._price, self._progress)
        session = IndexSession(database, self.folders, refresher)
        try:
            return question(session)
        except sqlite3.OperationalError as error:
            raise session.failure or error from None
        finally:
            database.rollback()  # This also drops the views.

    def __del__(self) -> None:
        if database := getattr(self, "_temporary", None):
            database.close()
