"""The runs of one trace folder: which may be served, and their list, kept up to date."""

import contextlib
import json
import os
import secrets
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from msgspec import Struct

from tracebus.analysis import run_cost
from tracebus.concurrency import start_thread
from tracebus.store import Run, RunFolderError, RunFolders, RunFollower, RunRewritten, printable

# A writer makes a run's folder a moment before its meta.json.
_CREATION_SECONDS = 2.0

_SEARCHED_METADATA_CHARACTERS = 500


class NotFound(Exception):
    """There is no such run or step. The message is for the page to show."""


class Cursors:
    """Positions that a page hands back, to get only what is new. Another object's mean nothing."""

    def __init__(self) -> None:
        self._epoch = secrets.token_hex(4)

    def at(self, position: int) -> str:
        return f"{self._epoch}.{position}"

    def position(self, cursor: str) -> int | None:
        epoch, _, position = cursor.partition(".")
        return int(position) if epoch == self._epoch and position.isdecimal() else None


class _Entry(Struct):
    stamp: object = None
    version: int = 0
    summary: dict[str, Any] | None = None
    follower: RunFollower | None = None
    unpriced: Run | None = None


class RunList:
    """*directory* may also be one run's folder, and then no other run is served."""

    def __init__(self, directory: Path) -> None:
        self._folders = RunFolders(directory)
        self._entries: dict[str, _Entry] = {}
        self._removed: dict[str, int] = {}
        self._version = 0
        self._pricing = False
        self._cursors = Cursors()
        self._lock = threading.Lock()

    def folder(self, name: str) -> Path:
        """Where the run that an address calls *name* is."""
        plain = unquote(name, errors="surrogateescape")
        folder = self._folders.directory / plain
        is_child = folder.name == plain and plain not in ("", "..")
        if not (is_child and self._folders.only in (None, plain) and os.path.lexists(folder)):
            raise NotFound(
                f"There is no run {printable(plain)} in {printable(self._folders.path)}."
            )
        return folder

    def load(self, name: str) -> Run:
        return self._load(self.folder(name))

    def _load(self, folder: Path) -> Run:
        target = os.path.islink(folder) and Path(os.path.realpath(folder))
        if target and not target.is_relative_to(self._folders.path):
            raise RunFolderError(
                f"{folder} is a link that leads out of the trace folder, so it is not served. "
                "Copy the run here, or pass its own folder to `tracebus view`."
            )
        return self._folders.load(folder.name)

    def changes(self, cursor: str) -> dict[str, Any]:
        """The runs that are new, changed or gone since the answer that gave *cursor*.

        Prices are slow to load, so answers are ``partial``, with no costs, until a page asks again.
        """
        with self._lock:
            since = self._cursors.position(cursor)
            self._pricing = self._pricing or since is not None
            self._refresh()
            entries = self._entries.values()
            return {
                "cursor": self._cursors.at(self._version),
                "whole": since is None,
                "partial": not self._pricing,
                "runs": [entry.summary for entry in entries if entry.version > (since or 0)],
                "removed": [name for name, at in self._removed.items() if at > (since or 0)],
                "directory": printable(self._folders.path, 1000),
                "now": time.time() * 1000,
            }

    def read_ahead(self) -> None:
        """Read the list now, on a thread, while the browser is still starting."""

        def read() -> None:
            with contextlib.suppress(RunFolderError):  # The page will be told when it asks.
                self.changes("")

        start_thread("tracebus list", read)

    def _refresh(self) -> None:
        self._version += 1
        earlier, self._entries = self._entries, {}
        for name in self._folders.names():
            entry = self._entries[name] = earlier.pop(name) if name in earlier else _Entry()
            stamp = self._folders.stamp(name)
            if stamp is None or stamp != entry.stamp or entry.follower:
                entry.stamp = stamp
                summary = self._summarise(self._folders.directory / name, entry)
                if summary and summary != entry.summary:
                    entry.summary, entry.version = summary, self._version
            elif self._pricing and entry.summary and (run := entry.unpriced):
                entry.unpriced = None
                entry.summary, entry.version = entry.summary | _price(run), self._version
        self._removed |= dict.fromkeys(map(address_name, earlier), self._version)

    def _summarise(self, folder: Path, entry: _Entry) -> dict[str, Any] | None:
        follower, entry.follower, entry.unpriced = entry.follower, None, None
        try:
            run = self._load(folder)
            if run.status == "active":
                follower = follower or RunFollower(run)
                deque(follower.poll(), maxlen=0)
                run, entry.follower = follower.run, follower
            summary = summarise(address_name(folder.name), run)
            if self._pricing:
                return summary | _price(run)
            entry.unpriced = run if summary["tokens"] else None
            return summary
        except RunRewritten:
            return self._summarise(folder, entry)
        except Exception as error:  # Whatever is wrong with one run must hide no other.
            being_created = entry.stamp is None and _is_new(folder)
            entry.stamp = None
            return None if being_created else summarise_damage(folder, error)


def _is_new(folder: Path) -> bool:
    try:
        return abs(time.time() - folder.stat().st_mtime) < _CREATION_SECONDS
    except OSError:
        return False


def address_name(folder_name: str) -> str:
    """What addresses call a run: its folder's name, which need not even be valid text."""
    return quote(folder_name, safe="", errors="surrogateescape")


def summarise(name: str, run: Run) -> dict[str, Any]:
    """A run as one row of the list, and as the heading of its page."""
    meta, usage = run.meta, run.usage_by_model
    tokens = sum(each.total_tokens for each in usage.values())
    tags = meta.get("tags")
    metadata = json.dumps(meta["metadata"], ensure_ascii=False) if meta.get("metadata") else ""
    models = [*usage] or [str(meta.get("llm") or "")]
    return {
        "name": name,
        "id": printable(run.id),
        "status": printable(run.status),
        "start": run.start_time and run.start_time.timestamp() * 1000,
        "duration": run.duration_ms,
        "steps": run.step_count,
        "tokens": tokens,
        "agent": printable(meta.get("agent_version") or ""),
        "models": [printable(model) for model in models if model and model != "unknown"],
        "tags": [printable(tag) for tag in tags] if isinstance(tags, list) else [],
        "error": run.error and printable(run.error, 500),
        "metadata": metadata[:_SEARCHED_METADATA_CHARACTERS],
    }


def _price(run: Run) -> dict[str, Any]:
    """The rest of a summary. It is apart because the first call takes half a second."""
    cost = run_cost(run) if run.usage_by_model else None
    return {"usd": cost and cost.usd, "cost": cost and str(cost)}


def summarise_damage(folder: Path, error: Exception) -> dict[str, Any]:
    return {
        "name": address_name(folder.name),
        "id": printable(folder.name),
        "status": "damaged",
        "problem": printable(error, 2000),
    }
