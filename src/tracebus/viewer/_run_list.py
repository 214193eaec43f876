"""The list of runs, a window at a time, from the index.

A page asks again and again. Each time, the runs that it shows and the unsettled ones are looked at.
All the others are looked at in the background, as often as leaves the processor nearly idle.
"""

import contextlib
import threading
import time
from collections.abc import Mapping
from datetime import date, timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from tracebus import store
from tracebus.analysis import indexed_cost, open_index
from tracebus.concurrency import start_thread
from tracebus.events import ErrorInfo
from tracebus.viewer._folder import LEADS_OUT, ServedFolder, address_name

WINDOW = 100

_REST_PER_SECOND_OF_WORK = 300
_LEAST_REST_SECONDS = 0.5
# A live run is read whole at each change, so a long one is read less often.
_REST_PER_SECOND_OF_READING = 10
_KEPT_ANSWERS = 32
_SORTED_BY = {
    "id": "r.run_id",
    "status": "r.status",
    "agent": "r.agent_version",
    "start": "r.started",
    "duration": "coalesce(r.duration_ms, iif(r.status = 'active', "
    "(julianday() - julianday(r.start_time)) * 86400000, NULL))",
    "steps": "r.step_count + r.open_steps",
    "tokens": "nullif(r.input_tokens + r.output_tokens, 0)",
    "cost": "nullif(r.cost_usd, 0)",
}


def selection_in(query: Mapping[str, str]) -> store.Selection:
    """Raises ValueError."""

    def given(key: str) -> tuple[str, ...]:
        return (query[key],) if key in query else ()

    since, until = query.get("since"), None
    if day := query.get("day"):
        since, until = day, str(date.fromisoformat(day) + timedelta(1))
    return store.Selection(
        since=store.parse_moment(since) if since else None,
        until=store.parse_moment(until) if until else None,
        statuses=tuple(filter(None, query.get("status", "").split(","))),
        agents=given("agent"),
        tools=given("tool"),
        models=given("model"),
        that_failed="failed" in query,
        cause=query.get("cause"),
        texts=tuple(query.get("q", "").split()),
        with_replays="recordings" not in query,
        with_outside_links=False,
    )


class RunList:
    def __init__(self, folder: ServedFolder) -> None:
        self.index = open_index(folder.path)
        self._folder = folder
        self._lock = threading.Lock()
        self._shown: dict[str, list[bytes]] = {}  # By cursor.
        self._next_check = 0.0
        self._resting: tuple[float, list[bytes]] = 0.0, []

    def window(self, query: Mapping[str, str]) -> dict[str, Any]:
        """The runs from the position ``from`` on, unless ``cursor`` says that they are known."""
        with self._lock:
            answer = self.index.ask(partial(self._window, query))
        if time.monotonic() > self._next_check:
            self._next_check = float("inf")
            start_thread("tracebus list", self._check_all)
        return answer | {"now": time.time() * 1000}

    def read_ahead(self) -> None:
        """Read the list now, on a thread, while the browser is still starting."""

        def read() -> None:
            with contextlib.suppress(store.RunFolderError):  # The page will be told when it asks.
                self.window({})

        start_thread("tracebus list", read)

    def _check_all(self) -> None:
        time.sleep(_LEAST_REST_SECONDS)  # The first screen comes first.
        began = time.thread_time()
        try:
            with contextlib.suppress(store.RunFolderError):
                self.index.ask(lambda session: session.refresher.refresh(thorough=True))
        finally:
            rest = (time.thread_time() - began) * _REST_PER_SECOND_OF_WORK
            self._next_check = time.monotonic() + min(rest, 600)

    def _refresh(self, session: store.IndexSession, *, thorough: bool) -> None:
        began, (until, names) = time.monotonic(), self._resting
        is_resting = began < until and not thorough
        read = session.refresher.refresh(thorough=thorough, skipping=names if is_resting else ())
        if not is_resting:
            rest = min((time.monotonic() - began) * _REST_PER_SECOND_OF_READING, 10)
            self._resting = time.monotonic() + rest, read

    def _window(self, query: Mapping[str, str], session: store.IndexSession) -> dict[str, Any]:
        selection, cursor = selection_in(query), query.get("cursor", "")
        self._refresh(session, thorough=selection.has_filters and not cursor)
        session.refresher.verify(self._shown.get(cursor, []))
        asked = sorted(pair for pair in query.items() if pair[0] != "cursor")
        if cursor == f"{session.generation}.{hash(repr(asked))}" and cursor in self._shown:
            return {"cursor": cursor}

        sort = query.get("sort", "")
        column = _SORTED_BY.get(sort.removeprefix("-"))
        direction = "DESC" if sort.startswith("-") else "ASC"
        order = f"{column} {direction} NULLS LAST, " * bool(column) + store.LATEST_FIRST
        first = max(0, min(int(query.get("from", "0")), 2**40))
        read = partial(session.rows, replace(selection, limit=WINDOW), order, first)
        rows = read()
        if not session.refresher.verify([row.folder for row in rows]):
            rows = read()
        cursor = f"{session.generation}.{hash(repr(asked))}"
        self._shown[cursor] = [row.folder for row in rows]
        if len(self._shown) > _KEPT_ANSWERS:
            del self._shown[next(iter(self._shown))]

        everything = session.counts_by_status(store.Selection(with_outside_links=False))
        others = replace(selection, statuses=())
        counts = (
            session.counts_by_status(others)
            if others.has_filters or not others.with_replays
            else everything
        )
        wanted = selection.statuses or counts
        return {
            "cursor": cursor,
            "from": first,
            "runs": [self._summary(session, row) for row in rows],
            "count": sum(counts.get(status, 0) for status in wanted),
            "total": sum(everything.values()),
            "statuses": counts,
            "directory": store.printable(self._folder.path, 1000),
            "warnings": [
                f"{store.printable(name)}: {LEADS_OUT}" for name in session.outside_links()
            ],
            "elsewhere": None if everything else self._folder_of_runs_inside(),
        }

    def _folder_of_runs_inside(self) -> str | None:
        for name in sorted(self._folder.listing().other_folders, key=lambda n: n != "traces")[:50]:
            with contextlib.suppress(store.RunFolderError):
                if not name.startswith(".") and store.RunFolders(self._folder.path / name).names():
                    return store.printable(self._folder.path / name, 1000)
        return None

    def _summary(self, session: store.IndexSession, row: store.RunRow) -> dict[str, Any]:
        error = row.error and msgspec.json.decode(row.error, type=ErrorInfo)
        models = msgspec.json.decode(row.models) or [row.llm]
        problem = (row.problem or "").replace(f"{self._folder.directory / row.name}/", "")
        return {
            "name": address_name(row.name),
            "id": store.printable(row.run_id),
            "status": store.printable(row.status),
            "start": row.started and row.started * 1000,
            "duration": row.duration_ms,
            "steps": None if row.step_count is None else row.step_count + row.open_steps,
            "tokens": row.tokens,
            "cost": str(indexed_cost(row.cost_usd, row.cost_doubt))
            * bool(row.tokens or row.cost_doubt),
            "agent": store.printable(row.agent_version or ""),
            "models": [store.printable(model) for model in models if model and model != "unknown"],
            "tags": list(map(store.printable, msgspec.json.decode(row.tags))),
            "good": session.label_of(row.folder, "good"),
            "is_replay": bool(row.replay_of),
            "error": error and store.printable(error, 500),
            "problem": problem.replace(str(self._folder.directory / row.name), "It") or None,
        }
