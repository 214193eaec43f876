"""One run as its page sees it: a row for each step, and the rest on request."""

import bisect
import contextlib
import secrets
import threading
import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from tracebus import store
from tracebus.analysis import INSTALL_HINT, have_prices, step_cost
from tracebus.events import OPEN_STATUSES
from tracebus.viewer import _run_facts
from tracebus.viewer._chat import chat_in_step
from tracebus.viewer._context import SentPrompt, context_changes, prompt_of
from tracebus.viewer._folder import NotFound
from tracebus.viewer._memory import MemoryHistory
from tracebus.viewer._values import UNREADABLE, Wrap, joined_packet, split_packet

VALUE_FIELDS = ("input", "output", "metadata")

_LONGEST_NAME = 300
# Several conversations may take turns, so the previous call is looked for among this many.
_EARLIER_CALLS = 8


class RunPage:
    """Holds no step's values, so a run of gigabytes takes little memory. Safe across threads.

    *where* are the words that tell a command in which folder the run is.
    """

    def __init__(self, name: str, load: Callable[[], store.Run], where: list[str]) -> None:
        self._name = name
        self._load = load
        self._where = where
        self._lock = threading.RLock()
        self._analysis_lock = threading.Lock()
        self._analysis: tuple[object, dict[str, Any]] = (None, {})
        self._start_over()

    def _start_over(self) -> None:
        self._follower = store.RunFollower(self._load())
        # A step that was seen open has a later row too, which takes the first one's place.
        self._rows: list[tuple[Any, ...]] = []
        self._origin = self.run.start_time.timestamp() if self.run.start_time else None
        self._epoch = secrets.token_hex(4)  # A cursor from another epoch means nothing.
        self._is_replay = bool(store.replay_origin(self.run))
        self._damage = store.RunDamage(self.run)
        self._model_calls: list[int] = []
        self._snapshots_seen: set[str | None] = set()
        self._prompt = lru_cache(_EARLIER_CALLS + 1)(self._read_prompt)

    @property
    def run(self) -> store.Run:
        return self._follower.run

    def catch_up(self) -> None:
        with self._lock:
            try:
                self._rows.extend(map(self._take_in, self._follower.poll()))
            except store.RunFolderError as error:
                self._start_over()
                if not isinstance(error, store.RunRewritten):
                    raise
                self.catch_up()

    def changes_since(self, cursor: str) -> dict[str, Any]:
        with self._lock:
            run, (epoch, _, position) = self.run, cursor.partition(".")
            since = int(position) if epoch == self._epoch and position.isdecimal() else None
            self._damage.run = run
            faults, labels = self._damage.faults(), list[store.Label]()
            try:
                labels += store.current_labels(run.path).values()
            except store.RunFolderError:
                faults.append("labels.jsonl cannot be read")
            warnings = [f"This run is damaged: {fault}." for fault in faults]
            if run.meta.get("truncated"):
                warnings.append("This run is truncated: not all of its steps could be stored.")
            return {
                "cursor": f"{self._epoch}.{len(self._rows)}",
                "whole": since is None,
                "rows": self._rows[since:],
                "run": _run_facts.heading(self._name, run, faults),
                "details": {
                    "origin": self._origin and self._origin * 1000,
                    "usage": run.usage,
                    "error": run.error,
                    "labels": labels,
                    "warnings": warnings,
                    "price_hint": None if have_prices() else INSTALL_HINT,
                    "settings": _run_facts.settings_of(run),
                    "snapshots": self._snapshot_count() if run.status == "active" else None,
                },
                "now": time.time() * 1000,
            }

    def find(self, step_id: int) -> store.Step:
        if step := self._follower.step(step_id):
            return step
        raise NotFound(f"{store.printable(self.run.id)} has no step {step_id}.")

    def _take_in(self, step: store.Step) -> tuple[Any, ...]:
        """Returns the step's row."""
        if step.status not in OPEN_STATUSES:
            self._damage.add_quickly(step)
        self._snapshots_seen.add(step.snapshot_id)
        if step.phase == "reason":
            at = bisect.bisect(self._model_calls, step.step_id)
            if self._model_calls[at - 1 : at] != [step.step_id]:
                self._model_calls.insert(at, step.step_id)
        start = None
        if step.start_time:
            start = step.start_time.timestamp()
            self._origin = self._origin or start
            start = round((start - self._origin) * 1000, 3)
        return (
            step.step_id,
            step.parent_id,
            step.phase,
            store.shown_name(step)[:_LONGEST_NAME],
            step.status,
            start,
            step.duration_ms,
            step.usage.total_tokens if step.usage else 0,
            step.error and store.printable(step.error),
            step.usage.input_tokens if step.usage else 0,
            _part_in_replay(step) if self._is_replay else None,
        )

    def _snapshot_count(self) -> int:
        return len(store.snapshot_ids(self.run))

    def analysis(self) -> dict[str, Any]:
        with self._analysis_lock:
            version = self._epoch, len(self._rows), self.run.status, self._snapshot_count()
            if self._analysis[0] != version:
                self._analysis = version, _run_facts.overview(self.run, self._where)
            return self._analysis[1]

    def describe(self, step: store.Step, history: MemoryHistory) -> dict[str, Any]:
        cost, context, is_call = step_cost(step), None, False
        with contextlib.suppress(*UNREADABLE):  # Its values then say what is wrong.
            is_call = bool(store.stored_call(step, store.CallHeader).kind)
            context = self._context(step)
        return {
            "step": store.step_record(step, values=False),
            "cost": cost and str(cost),
            "is_call": is_call,
            "values": {field: step_value(step, field, history.wrap) for field in VALUE_FIELDS},
            "context": context,
            "memory": history.around(step, self._snapshots_seen),
        }

    def _context(self, step: store.Step) -> dict[str, Any] | None:
        now = self._prompt(step.step_id) if step.phase == "reason" else None
        at = bisect.bisect_left(self._model_calls, step.step_id)
        earlier = reversed(self._model_calls[max(0, at - _EARLIER_CALLS) : at])
        return context_changes(now, filter(None, map(self._prompt, earlier))) if now else None

    def _read_prompt(self, step_id: int) -> SentPrompt | None:
        step = self._follower.step(step_id)
        return prompt_of(step) if step else None


def step_value(
    step: store.Step, field: str, wrap: Wrap = joined_packet, *, whole: bool = False
) -> dict[str, Any]:
    read, find_chat = partial(store.stored_split, step, field), partial(chat_in_step, step, field)
    return split_packet(read, wrap, find_chat, whole=whole)


def search(run: store.Run, text: str) -> dict[str, list[Any]]:
    """The steps and the snapshots that hold *text*."""
    wanted = store.TextSearch(text)
    steps = [step.step_id for step in run.steps() if wanted.is_in_step(step)]
    return {"steps": steps, "snapshots": wanted.snapshots_in(run)}


def _part_in_replay(step: store.Step) -> str | None:
    """None for a step that is as it was recorded, or is no call."""
    with contextlib.suppress(*UNREADABLE):
        if not store.is_replayed(step):
            was_refused = step.error and step.error.type.startswith("Replay")
            is_call = store.stored_call(step, store.CallHeader).kind
            return "live" if is_call and not was_refused else None
        metadata = step.metadata
        return "overridden" if "overrides" in metadata else metadata.get("drifted") and "drifted"
    return None
