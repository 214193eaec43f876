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
from tracebus.analysis._diff.ignored import Ignored
from tracebus.analysis._diff.order import Timing, timings
from tracebus.analysis._diff.siblings import HashedStep, Match, align
from tracebus.analysis._diff.values import Change, find_changes
from tracebus.analysis._loaded import LoadedRun
from tracebus.events import ErrorInfo
from tracebus.models import beyond_the_text
from tracebus.store import Run, Step, canonical_json

RowKind = Literal["same", "changed", "moved", "added", "removed"]

_GENERATED_KEY = re.compile(r"(?:^|\.)(\w+_id|\w+(?:\[\d+\])*\.id|\w*uuid|timestamp)$")
_INDEX = re.compile(r"\[\d+\]")
_MOST_GENERATED_KEYS = 5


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
    ``run_changes`` are those of the status, the error and the final memory.
    """

    left: LoadedRun
    right: LoadedRun
    rows: list[Row]
    first_divergence: int | None
    run_changes: list[Change]

    @property
    def differs(self) -> bool:
        return self.first_divergence is not None or bool(self.run_changes)

    @property
    def same(self) -> bool:
        """Never true of an incomplete run, even if no difference shows."""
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
            "tokens": (left.tokens, right.tokens),
            "cost_usd": (left.cost.usd, right.cost.usd),
        }
        return {
            name: None if old is None or new is None else round(new - old, 12)
            for name, (old, new) in pairs.items()
        }

    def record(self) -> dict[str, Any]:
        return {
            "same": self.same,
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
    return _TreeComparer(_Tree(left, ignored), _Tree(right, ignored), ignore_order).result()


class _Tree:
    def __init__(self, run: Run, ignored: Ignored) -> None:
        self.loaded = loaded = LoadedRun(run)
        self._ignored = ignored
        timed = self._timings(loaded.roots)
        for step in loaded.steps:
            if step.children:
                timed |= self._timings(step.children)
        nodes: dict[Step, HashedStep] = {}
        for step in reversed(loaded.steps):  # Children come first.
            node = nodes[step] = self._node(step, timed[step])
            node.children = [nodes[child] for child in step.children]
            node.whole = hash((node.call, node.result, *sorted(n.whole for n in node.children)))
        self.roots = [nodes[step] for step in loaded.roots]

    def behaviour(self, step: Step) -> dict[str, Any]:
        """What counts of a step, without what differs on every run."""
        given, output = step.input, step.output
        if isinstance(output, dict):
            has_reply = "text" in output and isinstance(output.get("response"), dict)
            if step.phase == "reason" and has_reply:
                output |= beyond_the_text(output.pop("response"))  # Its ids and times are noise.
            if self.loaded.is_upstream and isinstance(given, dict) and "toolName" in given:
                output.pop("duration", None)
            if self.loaded.is_upstream and step.error:
                output.pop("traceback", None)
                output.pop("error", None)
        fields = {"name": step.name, "input": given, "model": step.model, "status": step.status}
        # The message of a cancellation names objects of the event loop.
        error = None if step.status == "cancelled" else _error_fields(step.error)
        return self._ignored.remove_from(fields | {"error": error, "output": output})

    def memory(self, snapshot_id: str | None) -> dict[str, Any]:
        return self._ignored.remove_from({"memory": self.loaded.memory(snapshot_id)})

    def outcome(self) -> dict[str, Any]:
        run = self.loaded.run
        return self._ignored.remove_from({"status": run.status, "error": _error_fields(run.error)})

    def _node(self, step: Step, timing: Timing) -> HashedStep:
        fields = self.behaviour(step)
        # A flow names a model's step after the model, and another model is still the same call.
        kind = (step.phase, "" if step.name == step.model else step.name)
        given = canonical_json(fields.pop("input", None))
        call, result = hash((kind, given)), hash((kind, canonical_json(fields)))
        return HashedStep(step, kind, call, result, timing)

    def _timings(self, siblings: list[Step]) -> dict[Step, Timing]:
        spans, next_attempts = self.loaded.spans, self.loaded.next_attempts
        busy = []
        for step in siblings:
            start, end = spans[step]
            if step in next_attempts:  # A call is still under way in the pause before the next.
                end = max(end, spans[next_attempts[step]][0])
            busy.append((start, end))
        return dict(zip(siblings, timings(busy), strict=True))


def _error_fields(error: ErrorInfo | None) -> dict[str, str] | None:
    return {"type": error.type, "message": error.message} if error else None


class _TreeComparer:
    def __init__(self, left: _Tree, right: _Tree, ignore_order: bool) -> None:
        self._left, self._right = left, right
        # Replayed calls take no time, so nothing shows which of them were parallel.
        self._any_order = ignore_order or left.loaded.is_replay or right.loaded.is_replay
        self._snapshots: tuple[str | None, str | None] = (None, None)
        self._memory_changes: set[bytes] = set()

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

        run_changes = find_changes(self._left.outcome(), self._right.outcome())
        final = (tree.loaded.last_snapshot for tree in (self._left, self._right))
        run_changes += self._new_memory_changes(*final)
        runs = self._left.loaded, self._right.loaded
        return RunDiff(*runs, rows, earliest(differences, runs), run_changes)

    def _row(self, match: Match, depth: int, parallel: bool) -> Row:
        left, right = match.left, match.right
        if left is None or right is None:
            kind: RowKind = "removed" if left else "added"
            return Row(kind, depth, left.step if left else None, right.step if right else None)
        changes = []
        # Which snapshot a step finds amid parallel work is a matter of scheduling.
        if not parallel:
            changes += self._new_memory_changes(left.step.snapshot_id, right.step.snapshot_id)
        if left.call != right.call or left.result != right.result:
            ours, theirs = self._left.behaviour(left.step), self._right.behaviour(right.step)
            changes += find_changes(ours, theirs)
        kind = "changed" if changes else "moved" if match.moved and not self._any_order else "same"
        return Row(kind, depth, left.step, right.step, tuple(changes), match.crossed)

    def _new_memory_changes(self, left: str | None, right: str | None) -> list[Change]:
        """A difference that stays in memory is reported once, where it first shows."""
        if (left, right) == self._snapshots:
            return []
        self._snapshots = left, right
        ours = self._left.loaded.memory_digests.get(left)
        changes = {}
        if ours is None or ours != self._right.loaded.memory_digests.get(right):
            found = find_changes(self._left.memory(left), self._right.memory(right))
            changes = {canonical_json(change): change for change in found}
        known, self._memory_changes = self._memory_changes, set(changes)
        return [change for key, change in changes.items() if key not in known]


def _differs_from_the_start(row: Row, *, moved: bool) -> bool:
    at_start = (change.path.startswith(("memory", "name", "input")) for change in row.changes)
    return row.kind != "changed" or moved or any(at_start)
