"""Putting the findings, the critical path and the costs together."""

import heapq
from typing import Any

import msgspec

from tracebus.analysis._findings.critical_path import PathStep, critical_path
from tracebus.analysis._findings.failures import find_failures, find_gaps
from tracebus.analysis._findings.finding import Finding
from tracebus.analysis._findings.waste import (
    find_memory_growth,
    find_repeated_calls,
    find_retry_storms,
)
from tracebus.analysis._loaded import LoadedRun, Totals
from tracebus.analysis._prices import Cost, step_cost
from tracebus.store import Run, Step

_RULES = (find_gaps, find_failures, find_retry_storms, find_repeated_calls, find_memory_growth)


class CostlyStep(msgspec.Struct, frozen=True):
    step: Step
    tokens: int
    cost: Cost


class Analysis(msgspec.Struct, frozen=True):
    run: Run
    totals: Totals
    findings: list[Finding]
    critical_path: list[PathStep]
    costliest: list[CostlyStep]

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
    findings = [finding for rule in _RULES for finding in rule(loaded)]
    return Analysis(run, loaded.totals, findings, critical_path(loaded), _costliest(loaded, top))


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
