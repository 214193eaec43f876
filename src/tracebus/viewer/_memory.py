"""Which snapshots of the agent's memory belong to a step."""

import bisect
import os
from datetime import timedelta
from functools import cached_property

from tracebus.events import OPEN_STATUSES
from tracebus.store import Run, Step, parse_time, snapshot_ids, stored_snapshot


class MemoryHistory:
    """A run's snapshots as they are now. Each is read at most once, and only if need be."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._origins: dict[str, tuple[float, object]] = {}

    @cached_property
    def _ids(self) -> list[str]:
        return snapshot_ids(self._run)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self._ids)}

    def around(self, step: Step) -> dict[str, str | None]:
        """The snapshot at the step's ``start``, the one ``before``, and a newer at its ``end``."""
        start = step.snapshot_id
        # The upstream SDK refers to a snapshot by its path.
        at = self._positions.get(os.path.basename(start or "").removesuffix(".json"), -1)
        last = at if start and at < 0 else self._last_during(step, at)
        return {
            "before": self._ids[at - 1] if at > 0 else None,
            "start": start,
            "end": self._ids[last] if last > at else None,
        }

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

    def _origin(self, name: str) -> tuple[float, object]:
        """When a snapshot was taken, and in which step."""
        if name not in self._origins:
            record = stored_snapshot(self._run, name)
            time = parse_time(record.get("timestamp"))
            self._origins[name] = time.timestamp() if time else float("inf"), record.get("step_id")
        return self._origins[name]
