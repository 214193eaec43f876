"""Two runs side by side, as their page sees them."""

from typing import Any

from tracebus.analysis import Change, LoadedRun, Row, describe_not_compared, diff_runs
from tracebus.store import Run, Step, printable, shown_name
from tracebus.viewer._folder import NotFound
from tracebus.viewer._values import change_list


class Comparison:
    def __init__(self, left: Run, right: Run, ignore: str) -> None:
        self._diff = diff_runs(left, right, ignore=ignore.split(",") if ignore else ())

    def overview(self) -> dict[str, Any]:
        diff = self._diff
        outcome = [change for change in diff.run_changes if not change.path.startswith("memory")]
        return {
            "same": diff.same,
            "not_compared": describe_not_compared(diff.not_compared) if diff.not_compared else [],
            "sides": [_totals(diff.left), _totals(diff.right)],
            "figures": diff.figures(),
            "counts": diff.counts,
            "generated": diff.generated_keys,
            "first": diff.first_divergence,
            "run_changes": change_list(outcome + diff.final_memory),
            "rows": [(row.kind, row.depth, _cell(row.left), _cell(row.right)) for row in diff.rows],
            "unsure": sorted({value.step.step_id for value in diff.not_compared if value.step}),
        }

    def changes(self, left_id: int | None, right_id: int | None) -> dict[str, Any]:
        """A row is found by its steps, since positions move while a run is live."""
        for row in self._diff.rows:
            ids = tuple(step and step.step_id for step in (row.left, row.right))
            if ids == (left_id, right_id):
                return change_list(row.changes if row.left and row.right else _one_sided(row))
        raise NotFound("The runs have changed since they were compared. Reload the page.")


def _one_sided(row: Row) -> list[Change]:
    """All that an added or removed step holds."""
    step = row.step
    values = {"input": step.input, "output": step.output, "error": step.error and str(step.error)}
    return [
        Change(path, "removed", left=value) if row.left else Change(path, "added", right=value)
        for path, value in values.items()
        if value not in (None, {})
    ]


def _totals(side: LoadedRun) -> dict[str, Any]:
    heading = {"id": printable(side.run.id), "status": printable(side.run.status)}
    return side.totals.record() | heading | {"cost": str(side.totals.cost), "gaps": side.gaps}


def _cell(step: Step | None) -> tuple[Any, ...] | None:
    return (
        (step.step_id, step.phase, shown_name(step), step.status, step.duration_ms)
        if step
        else None
    )
