"""The agent's memory as a page sees it: the snapshots around a step, and what changed in them."""

import bisect
import os
from collections.abc import Container
from datetime import timedelta
from functools import cache, cached_property
from typing import Any

from tracebus.analysis import ValueComparer, find_changes
from tracebus.events import OPEN_STATUSES
from tracebus.store import (
    Run,
    RunFolderError,
    Step,
    memory_in,
    parse_time,
    snapshot_ids,
    stored_snapshot,
)
from tracebus.values import Fingerprints, Frozen, tree_of, whole
from tracebus.viewer._chat import chat_in_memory
from tracebus.viewer._values import (
    UNREADABLE,
    Wrap,
    change_list,
    joined_packet,
    problem,
    split_packet,
)

# The run's overview lists them all.
_MOST_UPDATES = 50


class MemoryHistory:
    """A run's snapshots as they are now. Only those that a question needs are read."""

    def __init__(self, run: Run, wrap: Wrap = joined_packet) -> None:
        self._run = run
        self.wrap = wrap
        self._fingerprints = Fingerprints()
        self._origin = cache(self._read_origin)

    @cached_property
    def _ids(self) -> list[str]:
        return snapshot_ids(self._run)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self._ids)}

    def around(self, step: Step, seen: Container[str | None]) -> dict[str, Any]:
        """The snapshot at the step's ``start``, and the updates ``before`` and ``during`` it.

        Each list opens with the snapshot before its first update, or None. The updates before go
        back to the last snapshot that some step has *seen* at its start.
        """
        start = step.snapshot_id
        try:
            # The upstream SDK refers to a snapshot by its path.
            at = self._positions.get(os.path.basename(start or "").removesuffix(".json"), -1)
            last = at if start and at < 0 else self._last_during(step, at)
        except UNREADABLE as error:
            return problem(error)
        first = max(at - 1, -1)
        while first >= max(0, at - _MOST_UPDATES) and self._ids[first] not in seen:
            first -= 1
        during = self._between(max(at, last - _MOST_UPDATES), last)
        return {"start": start, "before": self._between(first, at), "during": during}

    def _between(self, first: int, last: int) -> list[str | None]:
        return [self._ids[at] if at >= 0 else None for at in range(first, last + 1)]

    def value(self, snapshot_id: str, *, whole: bool = False) -> dict[str, Any]:
        return split_packet(
            lambda: self._memory(snapshot_id), self.wrap, chat_in_memory, whole=whole
        )

    def changes(self, before: str | None, after: str) -> dict[str, Any]:
        try:
            comparer = ValueComparer(self._fingerprints, self._fingerprints, once=False)
            new = tree_of(self._memory(after))
            if before:
                return change_list(comparer.changes(tree_of(self._memory(before)), new, "memory"))
            # With no earlier snapshot, every member is an addition.
            new = whole(new)
            return change_list(find_changes(type(new)() if new else None, new, "memory"))
        except UNREADABLE as error:
            return problem(error)

    def _memory(self, snapshot_id: str) -> Frozen:
        if snapshot := stored_snapshot(self._run, snapshot_id):
            return memory_in(self._run, snapshot)
        raise RunFolderError(f"The snapshot {snapshot_id} is missing. Copy a run folder whole.")

    def _last_during(self, step: Step, at: int) -> int:
        if step.status in OPEN_STATUSES:
            return len(self._ids) - 1
        if step.start_time is None or step.duration_ms is None:
            return at
        ended = (step.start_time + timedelta(milliseconds=step.duration_ms)).timestamp()
        later = bisect.bisect(self._ids, ended, at + 1, key=lambda name: self._origin(name)[0])
        # The step's own updates count even if the clock says otherwise.
        while later < len(self._ids) and self._origin(self._ids[later])[1] == step.step_id:
            later += 1
        return later - 1

    def _read_origin(self, name: str) -> tuple[float, object]:
        """When a snapshot was taken, and in which step."""
        record = stored_snapshot(self._run, name)
        time = parse_time(record.get("timestamp"))
        return time.timestamp() if time else float("inf"), record.get("step_id")
