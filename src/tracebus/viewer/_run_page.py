"""One run as its page sees it: a row for each step, and the rest on request."""

import heapq
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from tracebus import store
from tracebus.analysis import INSTALL_HINT, analyze_run, have_prices, step_cost
from tracebus.viewer._chat import chat_in_step
from tracebus.viewer._memory import MemoryHistory
from tracebus.viewer._run_list import Cursors, NotFound, summarise
from tracebus.viewer._values import UNREADABLE, Wrap, joined_packet, packet, problem, split_packet

VALUE_FIELDS = ("input", "output", "metadata")

_LONGEST_NAME = 300
_MOST_FINDINGS = 200
_SLOWEST_STEPS = 5
_SETTINGS = ("agent_version", "llm", "seed", "tools", "tags", "termination_reason", "metadata")


class RunPage:
    """Holds no step's values, so a run of gigabytes takes little memory. Safe across threads."""

    def __init__(self, name: str, load: Callable[[], store.Run]) -> None:
        self._name = name
        self._load = load
        self._lock = threading.RLock()
        self._analysis_lock = threading.Lock()
        self._analysis: tuple[object, dict[str, Any]] = (None, {})
        self._start_over()

    def _start_over(self) -> None:
        self._follower = store.RunFollower(self._load())
        # A step that was seen open has a later row too, which takes the first one's place.
        self._rows: list[tuple[Any, ...]] = []
        self._origin = self.run.start_time.timestamp() if self.run.start_time else None
        self._cursors = Cursors()

    @property
    def run(self) -> store.Run:
        return self._follower.run

    def catch_up(self) -> None:
        with self._lock:
            try:
                self._rows.extend(map(self._row, self._follower.poll()))
            except store.RunFolderError as error:
                self._start_over()
                if not isinstance(error, store.RunRewritten):
                    raise
                self.catch_up()

    def changes_since(self, cursor: str) -> dict[str, Any]:
        with self._lock:
            run, since = self.run, self._cursors.position(cursor)
            return {
                "cursor": self._cursors.at(len(self._rows)),
                "whole": since is None,
                "rows": self._rows[since:],
                "run": summarise(self._name, run),
                "details": {
                    "origin": self._origin and self._origin * 1000,
                    "usage": run.usage,
                    "error": run.error,
                    "warnings": _warnings(run),
                    "price_hint": None if have_prices() else INSTALL_HINT,
                    "settings": _settings(run),
                },
                "now": time.time() * 1000,
            }

    def find(self, step_id: int) -> store.Step:
        if step := self._follower.step(step_id):
            return step
        raise NotFound(f"{store.printable(self.run.id)} has no step {step_id}.")

    def _row(self, step: store.Step) -> tuple[Any, ...]:
        start = None
        if step.start_time:
            start = step.start_time.timestamp()
            self._origin = self._origin or start
            start = round((start - self._origin) * 1000, 3)
        return (
            step.step_id,
            step.parent_id,
            step.phase,
            step.name[:_LONGEST_NAME],
            step.status,
            start,
            step.duration_ms,
            step.usage.total_tokens if step.usage else 0,
            step.error and store.printable(step.error),
        )

    def analysis(self) -> dict[str, Any]:
        with self._analysis_lock:
            version = self._cursors.at(len(self._rows)), self.run.status
            if self._analysis[0] != version:
                self._analysis = version, _analyse(self.run)
            return self._analysis[1]


def describe_step(step: store.Step, history: MemoryHistory) -> dict[str, Any]:
    cost = step_cost(step)
    return {
        "step": store.step_record(step, values=False),
        "cost": cost and str(cost),
        "values": {field: step_value(step, field, history.wrap) for field in VALUE_FIELDS},
        "memory": history.around(step),
    }


def step_value(
    step: store.Step, field: str, wrap: Wrap = joined_packet, *, whole: bool = False
) -> dict[str, Any]:
    read, find_chat = partial(store.stored_split, step, field), partial(chat_in_step, step, field)
    return split_packet(read, wrap, find_chat, whole=whole)


def _settings(run: store.Run) -> dict[str, Any]:
    """They are sent at each poll, so a large one is cut."""
    packets = {key: packet(partial(run.meta.get, key)) for key in _SETTINGS if run.meta.get(key)}
    return {
        key: sent.get("value") or sent.get("problem") or f"{sent['preview']}… (see meta.json)"
        for key, sent in packets.items()
    }


def _warnings(run: store.Run) -> list[str]:
    warnings = []
    if lines := run.unreadable_lines:
        shown = store.abridged(lines)
        warnings.append(f"Steps are missing: steps.jsonl has unreadable lines ({shown}).")
    if run.meta.get("truncated"):
        warnings.append("This run is truncated: not all of its steps could be stored.")
    return warnings


def _analyse(run: store.Run) -> dict[str, Any]:
    try:
        analysis = analyze_run(run)
    except UNREADABLE as error:
        return problem(error) | {"findings": []}
    slowest = heapq.nlargest(_SLOWEST_STEPS, analysis.critical_path, key=lambda part: part.own_ms)
    totals = analysis.totals
    # That a live run has not ended yet is plain from the page.
    findings = [f for f in analysis.findings if (f.kind, f.severity) != ("incomplete", "info")]
    return {
        "findings": findings[:_MOST_FINDINGS],
        "left_out": max(0, len(findings) - _MOST_FINDINGS),
        "cost": str(totals.cost) if totals.tokens or totals.unmetered_calls else None,
        "slowest": [(part.step.step_id, part.own_ms) for part in slowest if part.own_ms],
        "costliest": [(c.step.step_id, c.tokens, str(c.cost)) for c in analysis.costliest],
    }
