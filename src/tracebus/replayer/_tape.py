"""The calls of a recording, indexed by name and arguments."""

import difflib
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from typing import Any

import msgspec

from tracebus.analysis import Ignored, describe_difference
from tracebus.recorder import ReplayError
from tracebus.store import Run, Step, build_tree, parse_time, printable, stored_snapshots
from tracebus.values import Masking, freeze

_MOST_COMPARED = 50
_MOST_DIFFERENCES_SHOWN = 8

_canonical = msgspec.json.Encoder(order="sorted").encode


class RecordedCall:
    """A call's last attempt, with the *retries* before it. *rank* orders calls by their ends."""

    __slots__ = ("kind", "rank", "retries", "run", "step", "used")

    def __init__(self, run: Run, step: Step, kind: str, rank: int) -> None:
        self.run = run
        self.step = step
        self.kind = kind
        self.rank = rank
        self.retries: list[Step] = []
        self.used = False

    @property
    def first(self) -> Step:
        return self.retries[0] if self.retries else self.step

    def __str__(self) -> str:
        return f"step {self.step.step_id} ({printable(self.step.name)}) of {self.run.id}"


class Tape:
    """Holds the outermost calls: the steps inside a call are replayed along with it."""

    def __init__(self, runs: Iterable[Run], ignore: Iterable[str]) -> None:
        self.calls: list[RecordedCall] = []
        self.step_ids: set[int] = set()
        # The call that each of its steps belongs to, its retries and inner steps included.
        self.owners: dict[int, RecordedCall] = {}
        self._ignored = Ignored(ignore)
        self._waiting: defaultdict[tuple[str, str, bytes], deque[RecordedCall]] = defaultdict(deque)
        self._by_name: defaultdict[tuple[str, str], deque[RecordedCall]] = defaultdict(deque)
        self._snapshots: dict[Run, dict[int | None, list[tuple[datetime, str]]]] = {}
        for run in runs:
            self._load(run)
        for call in self.calls:
            self._waiting[call.kind, call.step.name, self._key(call.first.input)].append(call)
            self._by_name[call.kind, call.step.name].append(call)

    def _load(self, run: Run) -> None:
        if "format_version" not in run.meta:
            raise ReplayError(
                f"{run.path} was written by the upstream ACP SDK, which keeps neither the names of "
                "arguments nor the types of results. Record the agent with tracebus to replay it."
            )
        steps = list(run.steps())
        ranks = {step.step_id: rank for rank, step in enumerate(steps, len(self.step_ids))}
        self.step_ids.update(ranks)
        found: list[tuple[Step, str]] = []
        pending = build_tree(steps)
        for step in pending:
            if kind := step._replay.get("call"):
                found.append((step, kind))
            else:
                pending += step.children

        retried: dict[int | None, RecordedCall] = {}
        for step, kind in sorted(found, key=lambda entry: entry[0].step_id):
            call = retried.pop(step.metadata.get("retry_of"), None) if retried else None
            if call:
                call.retries.append(call.step)
                call.step, call.rank = step, ranks[step.step_id]
            else:
                call = RecordedCall(run, step, kind, ranks[step.step_id])
                self.calls.append(call)
            if step.status == "retry":
                retried[step.step_id] = call
            inside = [step]
            for inner in inside:
                self.owners[inner.step_id] = call
                inside += inner.children

    def compares(self, argument: str) -> bool:
        return bool(self._compared({argument: None}))

    def _key(self, arguments: Any) -> bytes:
        return _canonical(self._compared(arguments))

    def _compared(self, arguments: Any) -> Any:
        return self._ignored.remove_from(arguments) if isinstance(arguments, dict) else arguments

    def take(self, kind: str, name: str, arguments: Any, masking: Masking) -> RecordedCall | None:
        """The earliest unused call with these *arguments*, which are plain data and masked."""
        key = self._key(arguments)
        equal = self._waiting.get((kind, name, key), ())
        while equal:
            if not (call := equal.popleft()).used:
                call.used = True
                return call
        # The recording may have been masked less than the live arguments are.
        for call in self._unused(kind, name):
            if self._key(msgspec.json.decode(freeze(call.first.input, masking))) == key:
                call.used = True
                return call
        return None

    def _unused(self, kind: str, name: str) -> list[RecordedCall]:
        calls = self._by_name[kind, name]
        while len(calls) > _MOST_COMPARED and calls[0].used:
            calls.popleft()
        return list(islice((call for call in calls if not call.used), _MOST_COMPARED))

    def explain_miss(self, kind: str, name: str, arguments: Any) -> str:
        """The recorded call nearest to one that has no recording, and how they differ."""
        live = self._compared(arguments)
        if (kind, name, _canonical(live)) in self._waiting:
            return "Each recorded call with these arguments has been used: this is one more."
        candidates = self._unused(kind, name) or self._by_name[kind, name]
        if not candidates:
            names = sorted({call.step.name for call in self.calls if call.kind == kind})
            close = difflib.get_close_matches(name, names, n=5, cutoff=0)
            listed = f" The nearest names are {', '.join(map(printable, close))}." if close else ""
            return f"No {kind} call of that name was recorded.{listed}"
        words = _words(_canonical(live))

        def distance(call: RecordedCall) -> int:
            theirs = _words(self._key(call.first.input))
            return (words - theirs).total() + (theirs - words).total()

        nearest = min(candidates, key=distance)
        lines = describe_difference(self._compared(nearest.first.input), live)
        if len(lines) > _MOST_DIFFERENCES_SHOWN:
            lines[_MOST_DIFFERENCES_SHOWN:] = [f"and {len(lines) - _MOST_DIFFERENCES_SHOWN} more"]
        heading = f"The nearest recorded call is {nearest}. From recorded to live:"
        return "\n  ".join([heading, *lines])

    def snapshots_of(self, run: Run, step: Step) -> list[tuple[datetime, str]]:
        """When *step* itself updated the memory, and with which snapshot."""
        if run not in self._snapshots:
            by_step = defaultdict(list)
            for snapshot_id, stored in stored_snapshots(run):
                if time := parse_time(stored.get("timestamp")):
                    by_step[stored.get("step_id")].append((time, snapshot_id))
            self._snapshots[run] = dict(by_step)
        return self._snapshots[run].get(step.step_id, [])


def _words(arguments: bytes) -> Counter[bytes]:
    return Counter(re.findall(rb"[\w\x80-\xff]+", arguments))
