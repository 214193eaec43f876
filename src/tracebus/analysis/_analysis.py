"""A run's analysis: its findings, and where its time and money went."""

import heapq
from typing import Any

import msgspec

from tracebus.analysis._findings import Finding, find_all
from tracebus.analysis._loaded import LoadedRun, Totals
from tracebus.analysis._prices import Cost, step_cost
from tracebus.store import Run, Step

# Starts and durations come from two clocks, which are read a moment apart.
_SLACK_SECONDS = 0.00005


class PathStep(msgspec.Struct, frozen=True):
    """``own_ms`` is the step's time and any pause before its retry, less its children's."""

    step: Step
    depth: int
    own_ms: float


class CostlyStep(msgspec.Struct, frozen=True):
    step: Step
    tokens: int
    cost: Cost


class Analysis(msgspec.Struct, frozen=True):
    run: Run
    loaded: LoadedRun
    totals: Totals
    findings: list[Finding]
    critical_path: list[PathStep]
    costliest: list[CostlyStep]

    @property
    def outside_ms(self) -> float:
        """The time that the run spent in no step of its critical path."""
        in_steps = sum(part.own_ms for part in self.critical_path)
        return max(0, (self.totals.duration_ms or 0) - in_steps)

    def record(self) -> dict[str, Any]:
        return {
            "run_id": self.run.id,
            "status": self.run.status,
            **self.totals.record(),
            "findings": msgspec.to_builtins(self.findings),
            "critical_path": [
                _identity(part.step)
                | {"depth": part.depth, "duration_ms": part.step.duration_ms, "own_ms": part.own_ms}
                for part in self.critical_path
            ],
            "costliest": [
                _identity(call.step)
                | {"model": call.step.model, "tokens": call.tokens, "cost": call.cost.record()}
                for call in self.costliest
            ],
        }


def analyze_run(run: Run, *, top: int = 5) -> Analysis:
    """*top* is how many of the costliest steps to keep, and as many again of unknown price."""
    loaded = LoadedRun(run)
    findings, path = find_all(loaded), _critical_path(loaded)
    return Analysis(run, loaded, loaded.totals, findings, path, _costliest(loaded, top))


def _costliest(loaded: LoadedRun, top: int) -> list[CostlyStep]:
    priced: list[CostlyStep] = []
    unknown: list[CostlyStep] = []
    for step in loaded.steps:
        if step.usage and (cost := step_cost(step)):
            call = CostlyStep(step, step.usage.total_tokens, cost)
            (unknown if cost.usd is None else priced).append(call)
    # An unknown price is not a low one, so those calls are ranked apart.
    return [
        call
        for calls in (priced, unknown)
        for call in heapq.nlargest(top, calls, key=lambda call: (call.cost.known_usd, call.tokens))
    ]


def _identity(step: Step) -> dict[str, Any]:
    return {"step_id": step.step_id, "phase": step.phase, "name": step.name}


def _critical_path(loaded: LoadedRun) -> list[PathStep]:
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
