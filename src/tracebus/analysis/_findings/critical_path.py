"""The steps that the run had to wait for."""

from msgspec import Struct

from tracebus.analysis._loaded import LoadedRun
from tracebus.store import Step

# Starts and durations come from two clocks, which are read a moment apart.
_SLACK_SECONDS = 0.00005


class PathStep(Struct, frozen=True):
    """``own_ms`` is the step's time and any pause before its retry, less its children's."""

    step: Step
    depth: int
    own_ms: float


def critical_path(loaded: LoadedRun) -> list[PathStep]:
    """Parents first. Of parallel steps, the path takes the one that ended last."""
    spans = dict(loaded.spans)
    for attempt, following in loaded.next_attempts.items():  # The pause is the attempt's fault.
        spans[attempt] = spans[attempt][0], max(spans[attempt][1], spans[following][0])
    path = []
    pending = [(step, 0) for step in _awaited(spans, loaded.roots)]
    while pending:
        step, depth = pending.pop()
        start, end = spans[step]
        # A task that outlived its parent did not hold it up.
        children = _awaited(spans, [c for c in step.children if not loaded.outlived(c, step)])
        waited = sum(spans[child][1] - spans[child][0] for child in children)
        path.append(PathStep(step, depth, round(max(end - start - waited, 0) * 1000, 3)))
        pending += [(child, depth + 1) for child in children]
    return path


def _awaited(spans: dict[Step, tuple[float, float]], siblings: list[Step]) -> list[Step]:
    """Last first: each is the one that ended last before its successor began."""
    chain: list[Step] = []
    limit = float("inf")
    for step in sorted(siblings, key=lambda step: (spans[step][1], step.step_id), reverse=True):
        if spans[step][1] <= limit and not (chain and step.step_id > chain[-1].step_id):
            chain.append(step)
            limit = spans[step][0] + _SLACK_SECONDS
    return chain
