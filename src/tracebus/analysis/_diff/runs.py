"""Comparing two runs.

Both trees are hashed once, then walked together without recursion. Every step of either run ends
up in exactly one row. Values are decoded again only where hashes differ.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal, get_args

from msgspec import Struct

from tracebus.analysis._diff.divergence import Difference, earliest
from tracebus.analysis._diff.hashed_run import HashedRun
from tracebus.analysis._diff.ignored import Ignored
from tracebus.analysis._diff.long_lists import ValueComparer
from tracebus.analysis._diff.siblings import HashedStep, Match, align
from tracebus.analysis._diff.unrecorded import NotCompared, Unrecorded, find_unrecorded
from tracebus.analysis._diff.values import Change, find_changes
from tracebus.analysis._loaded import LoadedRun
from tracebus.analysis._prices import format_usd
from tracebus.store import Run, Step, format_duration
from tracebus.values import canonical_json

RowKind = Literal["same", "changed", "moved", "added", "removed"]

_GENERATED_KEY = re.compile(
    r"(?:^|\.)(\w+(?:_id|Id|ID)|\w+(?:\[\d+\])*\.id|\w*(?i:uuid|timestamp))$"
)
_INDEX = re.compile(r"\[\d+\]")
_MOST_GENERATED_KEYS = 8


class Row(Struct, eq=False):
    """A step of each run, side by side. An added step has no ``left``, a removed one no ``right``.

    ``reordered`` also marks another order that is no difference, as among parallel calls.
    """

    kind: RowKind
    depth: int
    left: Step | None
    right: Step | None
    changes: tuple[Change, ...] = ()
    reordered: bool = False

    @property
    def step(self) -> Step:
        step = self.left or self.right
        assert step
        return step

    def record(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "depth": self.depth,
            "left": self.left and self.left.step_id,
            "right": self.right and self.right.step_id,
            "phase": self.step.phase,
            "name": self.step.name,
            "reordered": self.reordered,
            "changes": [change.record() for change in self.changes],
        }


class RunDiff(Struct, frozen=True):
    """``rows`` holds every step of both runs, parents first.

    ``first_divergence`` is the position of the row whose difference came first in time.
    ``run_changes`` are those of the status, the error and the final memory that no row shows.
    ``final_memory`` has all the changes of that.
    ``not_compared`` lists the values that look equal, but are not known to be.
    """

    left: LoadedRun
    right: LoadedRun
    rows: list[Row]
    first_divergence: int | None
    run_changes: list[Change]
    not_compared: list[NotCompared]
    final_memory: list[Change]

    @property
    def differs(self) -> bool:
        return self.first_divergence is not None or bool(self.run_changes)

    @property
    def same(self) -> bool:
        """Never true of an incomplete run, even if no difference shows. See ``not_compared``."""
        return not (self.differs or self.left.gaps or self.right.gaps)

    @property
    def counts(self) -> dict[str, int]:
        return dict.fromkeys(get_args(RowKind), 0) | Counter(row.kind for row in self.rows)

    @property
    def generated_keys(self) -> list[str]:
        """Changed keys that look like ids or times, in the form that ``ignore`` takes."""
        paths = {c.path for row in self.rows for c in row.changes if c.kind == "changed"}
        found = filter(None, map(_GENERATED_KEY.search, paths))
        return sorted({_INDEX.sub("", match[1]) for match in found})[:_MOST_GENERATED_KEYS]

    @property
    def delta(self) -> dict[str, float | None]:
        """Right minus left; None where either is unknown."""
        left, right = self.left.totals, self.right.totals
        pairs = {
            "steps": (left.steps, right.steps),
            "duration_ms": (left.duration_ms, right.duration_ms),
            "tokens": (
                left.tokens,
                None if left.unmetered_calls or right.unmetered_calls else right.tokens,
            ),
            "cost_usd": (left.cost.usd, right.cost.usd),
        }
        return {
            name: None if old is None or new is None else round(new - old, 12)
            for name, (old, new) in pairs.items()
        }

    def figures(self) -> list[tuple[str, str, str, str]]:
        """The name of each total, its text in both runs, and the change."""
        both, count = (self.left.totals, self.right.totals), "{:,}".format
        table = []
        for name, key, show, values in (
            ("steps", "steps", count, [count(totals.steps) for totals in both]),
            (
                "time",
                "duration_ms",
                format_duration,
                [format_duration(t.duration_ms) for t in both],
            ),
            ("tokens", "tokens", count, [count(totals.tokens) for totals in both]),
            ("cost", "cost_usd", format_usd, [str(totals.cost) for totals in both]),
        ):
            is_replays_time = name == "time" and (self.left.is_replay or self.right.is_replay)
            delta = None if is_replays_time else self.delta[key]
            change = "unknown" if delta is None else "none"
            if delta:
                change = ("+" if delta > 0 else "-") + show(abs(delta))
            table.append((name, values[0] or "unknown", values[1] or "unknown", change))
        return table

    def record(self) -> dict[str, Any]:
        return {
            "same": self.same,
            "not_compared": [value.record() for value in self.not_compared],
            "left": _side_record(self.left),
            "right": _side_record(self.right),
            "delta": self.delta,
            "counts": self.counts,
            "first_divergence": self.first_divergence,
            "run_changes": [change.record() for change in self.run_changes],
            "rows": [row.record() for row in self.rows],
        }


def _side_record(side: LoadedRun) -> dict[str, Any]:
    identity = {"run_id": side.run.id, "path": str(side.run.path), "status": side.run.status}
    return identity | side.totals.record() | {"gaps": side.gaps}


def diff_runs(
    left: Run, right: Run, *, ignore: Iterable[str] = (), ignore_order: bool = False
) -> RunDiff:
    """Raises ValueError for an empty pattern in *ignore*."""
    ignored = Ignored(ignore)
    return _TreeComparer(HashedRun(left, ignored), HashedRun(right, ignored), ignore_order).result()


class _TreeComparer:
    def __init__(self, left: HashedRun, right: HashedRun, ignore_order: bool) -> None:
        self._left, self._right = left, right
        # Replayed calls take no time, so nothing shows which of them were parallel.
        self._any_order = ignore_order or left.loaded.is_replay or right.loaded.is_replay
        self._snapshots: tuple[str | None, str | None] = (None, None)
        self._memory_changes: set[bytes] = set()
        self._values = ValueComparer(left.counted_leaves, right.counted_leaves, once=True)
        self._memories = ValueComparer(left.counted_leaves, right.counted_leaves, once=True)
        self._as_recorded = ValueComparer(left.recorded_leaves, right.recorded_leaves, once=True)
        self._not_compared: list[NotCompared] = []
        self._unrecorded_memory: dict[Unrecorded, None] = {}

    def result(self) -> RunDiff:
        rows: list[Row] = []
        differences: list[Difference] = []
        # A changed result waits here until the step's children have all been visited.
        pending: list[tuple[Match, int, bool] | Difference] = []

        def descend(
            left: list[HashedStep], right: list[HashedStep], depth: int, parallel: bool
        ) -> None:
            matches = align(left, right, any_order=self._any_order)
            pending.extend((match, depth, parallel) for match in reversed(matches))

        descend(self._left.roots, self._right.roots, 0, False)
        while pending:
            entry = pending.pop()
            if isinstance(entry, Difference):
                differences.append(entry)
                continue
            match, depth, parallel = entry
            left, right = match.left, match.right
            parallel = (
                parallel or match.crossed or any(n and n.timing.overlaps for n in (left, right))
            )
            row = self._row(match, depth, parallel)
            if row.kind != "same":
                at_start = _differs_from_the_start(row, moved=match.moved and not self._any_order)
                difference = Difference(len(rows), (row.left, row.right), at_start, parallel)
                (differences if at_start else pending).append(difference)
            rows.append(row)
            children = left.children if left else [], right.children if right else []
            if any(children):
                descend(*children, depth + 1, parallel)

        outcomes = self._left.outcome(self._right), self._right.outcome(self._left)
        run_changes = find_changes(*outcomes)
        ours, theirs = self._left, self._right
        final = ours.loaded.last_snapshot, theirs.loaded.last_snapshot
        run_changes += self._new_memory_changes(*final)
        afresh = ValueComparer(ours.counted_leaves, theirs.counted_leaves, once=False)
        final_memory = afresh.changes(ours.memory(final[0]), theirs.memory(final[1]))
        runs = self._left.loaded, self._right.loaded
        of_the_run = [*self._unrecorded_memory, *_in_both(*map(find_unrecorded, outcomes))]
        self._not_compared += [NotCompared(None, *place) for place in of_the_run]
        first = earliest(differences, runs)
        return RunDiff(*runs, rows, first, run_changes, self._not_compared, final_memory)

    def _row(self, match: Match, depth: int, parallel: bool) -> Row:
        left, right = match.left, match.right
        if left is None or right is None:
            kind: RowKind = "removed" if left else "added"
            return Row(kind, depth, left.step if left else None, right.step if right else None)
        changes = []
        # Which snapshot a step finds amid parallel work is a matter of scheduling.
        if not parallel:
            changes += self._new_memory_changes(left.step.snapshot_id, right.step.snapshot_id)
        differing = (left.call, left.result) != (right.call, right.result)
        own_changes = self._changes(left.step, right.step) if differing else []
        changes += own_changes
        unrecorded = self._left.unrecorded(left.step)
        if own_changes:
            unrecorded = _in_both(unrecorded, self._right.unrecorded(right.step))
        self._not_compared += [NotCompared(left.step, *place) for place in unrecorded]
        kind = "changed" if changes else "moved" if match.moved and not self._any_order else "same"
        return Row(kind, depth, left.step, right.step, tuple(changes), match.crossed)

    def _changes(self, left: Step, right: Step) -> list[Change]:
        """A text that both runs share may have a stand-in in only one, which is no change."""
        ours, theirs = self._left, self._right
        changes, of_lists = self._values.changes_apart(
            ours.behaviour(left), theirs.behaviour(right)
        )
        if changes and self._left.ignored:
            found, _ = self._as_recorded.changes_apart(
                ours.as_recorded(left), theirs.as_recorded(right)
            )
            paths = tuple(change.path for change in found)
            changes = [
                change
                for change in changes
                if change.path.startswith(paths) or any(p.startswith(change.path) for p in paths)
            ]
        # Those of the input come first.
        return sorted(changes + of_lists, key=lambda c: not c.path.startswith(("name", "input")))

    def _new_memory_changes(self, left: str | None, right: str | None) -> list[Change]:
        """A difference that stays in memory is reported once, where it first shows."""
        if (left, right) == self._snapshots:
            return []
        self._snapshots = left, right
        ours = self._left.loaded.memory_digests.get(left)
        changes = {}
        if ours is None or ours != self._right.loaded.memory_digests.get(right):
            found = self._memories.changes(self._left.memory(left), self._right.memory(right))
            changes = {canonical_json(change): change for change in found}
        unrecorded = self._left.unrecorded_memory(left)
        if unrecorded and changes:
            unrecorded = _in_both(unrecorded, self._right.unrecorded_memory(right))
        self._unrecorded_memory |= dict.fromkeys(unrecorded)
        known, self._memory_changes = self._memory_changes, set(changes)
        return [change for key, change in changes.items() if key not in known]


def _in_both(left: list[Unrecorded], right: list[Unrecorded]) -> list[Unrecorded]:
    """A value that only one run lacks shows as a change."""
    theirs = set(right)
    return [place for place in left if place in theirs]


def _differs_from_the_start(row: Row, *, moved: bool) -> bool:
    at_start = (change.path.startswith(("memory", "name", "input")) for change in row.changes)
    return row.kind != "changed" or moved or any(at_start)
