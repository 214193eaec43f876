"""A run read into memory once, with the facts that diff, check and analyse all need."""

import contextlib
import heapq
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec

from tracebus import store
from tracebus.analysis._diff.unrecorded import may_be_unrecorded
from tracebus.analysis._prices import Cost, total_cost
from tracebus.events import NULL, OPEN_STATUSES, Usage
from tracebus.values import Fingerprints, Frozen, size_of, tree_of

_NO_TIME = datetime.min.replace(tzinfo=UTC)


class Totals(msgspec.Struct, frozen=True):
    """``unmetered_calls`` counts the model calls that reported no tokens: their cost is unknown."""

    steps: int
    duration_ms: float | None
    tokens: int
    usage: Usage
    cost: Cost
    unmetered_calls: int

    def record(self) -> dict[str, Any]:
        return {**msgspec.to_builtins(self), "cost": self.cost.record()}


class LoadedRun:
    """``steps`` are in starting order. ``gaps`` says why they may not be the whole story."""

    def __init__(self, run: store.Run) -> None:
        self.run = run
        self.is_upstream = store.is_upstream(run)
        self.steps: list[store.Step] = []
        self._damage = store.RunDamage(run)
        self._ending_order = {step: position for position, step in enumerate(run.steps())}
        self.steps += filter(
            self._damage.add, sorted(self._ending_order, key=attrgetter("step_id"))
        )
        self.snapshot_ids = store.snapshot_ids(run)
        self.last_snapshot = self.snapshot_ids[-1] if self.snapshot_ids else None
        self.roots = store.build_tree(self.steps)
        self._whole_snapshots: set[str] = set()

    @cached_property
    def gaps(self) -> list[str]:
        if self.run.status == "killed":
            return [*self.damage, "its process died before the run ended"]
        if self.run.status == "active":
            reason = "it has not ended: it is still running, or tracebus.stop() was never called"
            return [*self.damage, reason]
        still_open = [step for step in self.steps if step.status in OPEN_STATUSES]
        return self.damage + [
            f"{store.step_reference(step)} never ended" for step in still_open[-1:]
        ]

    @cached_property
    def damage(self) -> list[str]:
        """The gaps that are faults of the files, and say nothing about the agent."""
        found = self._damage.faults(self._unreadable_snapshots)
        if self.run.meta.get("truncated"):
            found.append("it is truncated: not everything could be stored")
        return found

    def outlived(self, child: store.Step, parent: store.Step) -> bool:
        """Whether *child* ended later. The order of lines is exact, and the times are not."""
        ended_later = self._ending_order[child] > self._ending_order[parent]
        return ended_later and parent.status not in OPEN_STATUSES

    def memory(self, snapshot_id: str | None) -> Any:
        """None if the snapshot is missing or unreadable."""
        return None if snapshot_id in self._unreadable_snapshots else self.run.memory(snapshot_id)

    def split_memory(self, snapshot_id: str | None) -> Frozen:
        if snapshot_id is None or snapshot_id in self._unreadable_snapshots:
            return NULL
        return store.memory_in(self.run, store.stored_snapshot(self.run, snapshot_id))

    @cached_property
    def memory_digests(self) -> dict[str | None, tuple[int, int]]:
        """The hash and the size as JSON of each readable snapshot's memory, oldest first."""
        digests: dict[str | None, tuple[int, int]] = {}
        fingerprints = Fingerprints()
        for snapshot_id in self.snapshot_ids:
            with contextlib.suppress(store.RunFolderError, RecursionError, ValueError):
                memory = store.memory_in(self.run, store.stored_snapshot(self.run, snapshot_id))
                size = size_of(memory)
                digests[snapshot_id] = fingerprints.of(tree_of(memory), size), size
                if isinstance(memory, msgspec.Raw) and not may_be_unrecorded(bytes(memory)):
                    self._whole_snapshots.add(snapshot_id)
        return digests

    def is_memory_whole(self, snapshot_id: str | None) -> bool:
        """Whether it is known, without reading it again, that nothing in it is masked or cut."""
        return snapshot_id in self.memory_digests and snapshot_id in self._whole_snapshots

    @cached_property
    def _unreadable_snapshots(self) -> set[str]:
        return set(self.snapshot_ids).difference(self.memory_digests)

    @cached_property
    def spans(self) -> dict[store.Step, tuple[float, float]]:
        """Each step's start and end in seconds. An open step lasts until the last known moment."""
        spans = {}
        start = 0.0
        origin = next((step.start_time for step in self.steps if step.start_time), None)
        for step in self.steps:
            if step.start_time and origin:
                start = (step.start_time - origin).total_seconds()
            spans[step] = (start, start + (step.duration_ms or 0) / 1000)
        latest = max((end for _, end in spans.values()), default=0.0)
        if origin and self.run.end_time:
            latest = max(latest, (self.run.end_time - origin).total_seconds())
        for step in self.steps:
            if step.status in OPEN_STATUSES:
                spans[step] = (spans[step][0], latest)
        return spans

    @cached_property
    def ends(self) -> dict[store.Step, float]:
        """Those of :attr:`spans`, corrected so that they keep the exact order of the lines."""
        steps = [step for step in self._ending_order if step in self.spans]
        corrected = accumulate((self.spans[step][1] for step in steps), max)
        return dict(zip(steps, corrected, strict=True))

    @cached_property
    def is_replay(self) -> bool:
        notes = (store.replay_notes(step) for step in self.steps)
        return any("replayed_from" in each for each in notes)

    @cached_property
    def next_attempts(self) -> dict[store.Step, store.Step]:
        """For each attempt that was repeated, the one after it."""
        retried = {step.step_id: step for step in self.steps if step.status == "retry"}
        names = {step.name for step in retried.values()}
        found = {}
        for step in self.steps:
            metadata = step.metadata if step.name in names else None
            earlier = metadata.get("retry_of") if isinstance(metadata, dict) else None
            if isinstance(earlier, int) and earlier in retried:
                found[retried[earlier]] = step
        return found

    @cached_property
    def duration_ms(self) -> float | None:
        """For a run with no end time, the span that its steps cover."""
        if self.run.duration_ms is not None:
            return self.run.duration_ms
        times = [step.start_time for step in self.steps if step.start_time]
        if not times:
            return None
        first = min(start for start, _ in self.spans.values())
        if self.run.start_time:
            first = min(first, (self.run.start_time - times[0]).total_seconds())
        return (max(end for _, end in self.spans.values()) - first) * 1000

    @cached_property
    def unmetered_calls(self) -> list[store.Step]:
        """Model calls that answered without a token count, such as a stream that asked for none."""
        if all(step.usage for step in self.steps if step.model or step.phase == "reason"):
            return []  # As is usual, and then the tree need not be walked.
        accounted: set[store.Step] = set()
        found = []
        for step, _ in reversed(list(store.walk(self.roots))):
            if step.usage or not accounted.isdisjoint(step.children):
                accounted.add(step)
            elif step.status == "success" and store.is_model_call(step):
                accounted.add(step)
                found.append(step)
        return found[::-1]

    @cached_property
    def totals(self) -> Totals:
        return _totals_of(self.steps, self.unmetered_calls, self.duration_ms)


class HelpedRun(LoadedRun):
    """A run with its *helpers*, which are runs that other processes made for a part of its work.

    ``all_steps``, the totals and the gaps cover all of them. The rest is the run's own.
    """

    def __init__(self, run: store.Run, helpers: Iterable[Path] = ()) -> None:
        super().__init__(run)
        self.helpers: list[LoadedRun] = []
        self._unreadable_helpers: list[str] = []
        for path in helpers:
            try:
                self.helpers.append(LoadedRun(store.load_run(path)))
            except store.RunFolderError:
                name = store.printable(path.name)
                self._unreadable_helpers.append(f"its worker's run {name} is missing or damaged")
        self._run_of = {step: each.run for each in self.helpers for step in each.steps}
        steps = [self.steps, *(helper.steps for helper in self.helpers)]
        self.all_steps = list(heapq.merge(*steps, key=lambda step: step.start_time or _NO_TIME))

    @cached_property
    def damage(self) -> list[str]:
        of_helpers = (
            f"in {each.run.id}, {fault}" for each in self.helpers for fault in each.damage
        )
        return [*super().damage, *self._unreadable_helpers, *of_helpers]

    @cached_property
    def gaps(self) -> list[str]:
        # A pool ends its idle workers abruptly, so a killed helper is a gap only amid a step.
        still_open = [step for step in self._run_of if step.status in OPEN_STATUSES]
        return super().gaps + [f"{self.reference_to(step)} never ended" for step in still_open[-1:]]

    @cached_property
    def unmetered_calls(self) -> list[store.Step]:
        of_helpers = (step for helper in self.helpers for step in helper.unmetered_calls)
        return [*super().unmetered_calls, *of_helpers]

    @cached_property
    def totals(self) -> Totals:
        return _totals_of(self.all_steps, self.unmetered_calls, self.duration_ms)

    @cached_property
    def failed_runs(self) -> list[store.Run]:
        runs = [self.run, *(helper.run for helper in self.helpers)]
        return [run for run in runs if run.status == "failure"]

    def reference_to(self, step: store.Step) -> str:
        """Each run numbers its steps from 1, so a helper's step is named with its run."""
        helper = self._run_of.get(step)
        return store.step_reference(step) + (f" in {store.printable(helper.id)}" if helper else "")


def _totals_of(
    steps: list[store.Step], unmetered: list[store.Step], duration_ms: float | None
) -> Totals:
    unpriced = {step.model or "unknown" for step in unmetered}
    cost = total_cost(steps) + Cost(unknown_models=tuple(unpriced))
    usage = sum((step.usage for step in steps if step.usage), Usage())
    return Totals(len(steps), duration_ms, usage.total_tokens, usage, cost, len(unmetered))
