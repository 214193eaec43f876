"""The steps that the run had to wait for."""

from dataclasses import dataclass

from tracebus.runs._step import Step
from tracebus.runs.loaded import LoadedRun

# A start is read from the wall clock and a duration from another, a moment apart.
_SLACK_SECONDS = 0.00005


@dataclass(frozen=True, slots=True)
class PathStep:
    """``own_ms`` is the step's time, less that of its children on the path."""

    step: Step
    depth: int
    own_ms: float


def critical_path(loaded: LoadedRun) -> list[PathStep]:
    """Parents first. Of parallel steps, the path takes the one that ended last."""
    spans = loaded.spans
    path = []
    pending = [(step, 0) for step in _awaited(loaded, loaded.roots)]
    while pending:
        step, depth = pending.pop()
        start, end = spans[step]
        # A task that outlived its parent did not hold it up.
        children = _awaited(loaded, [c for c in step.children if not loaded.outlived(c, step)])
        waited = sum(spans[child][1] - spans[child][0] for child in children)
        path.append(PathStep(step, depth, round(max(end - start - waited, 0) * 1000, 3)))
        pending += [(child, depth + 1) for child in children]
    return path


def _awaited(loaded: LoadedRun, siblings: list[Step]) -> list[Step]:
    """Last first: each is the one that ended last before its successor began."""
    spans = loaded.spans
    chain: list[Step] = []
    limit = float("inf")
    for step in sorted(siblings, key=lambda step: (spans[step][1], step.step_id), reverse=True):
        if spans[step][1] <= limit and not (chain and step.step_id > chain[-1].step_id):
            chain.append(step)
            limit = spans[step][0] + _SLACK_SECONDS
    return chain
