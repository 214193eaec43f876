"""Finding the runs that the scenarios of an ``ecp run`` report have caused."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tracebus import store
from tracebus.analysis._many.indexing import open_index
from tracebus.values import equal_but_for_masks

# The report has its times to the millisecond.
_SLACK_SECONDS = 0.002


class ReportError(ValueError):
    """The message names the cause and the remedy."""


class _GraderResult(Struct):
    passed: bool
    reasoning: str | None = None


class _EvaluatedStep(Struct):
    input: Any
    status: str = "ok"
    error: Any = None
    checks: list[_GraderResult] = []


class EvaluatedScenario(Struct):
    name: str
    steps: list[_EvaluatedStep]
    status: str = "ok"

    @property
    def failures(self) -> list[str]:
        found = []
        for number, step in enumerate(self.steps, 1):
            reasons = [
                check.reasoning or "a check failed" for check in step.checks if not check.passed
            ]
            if step.status != "ok" and not reasons:
                reasons = [str(step.error or step.status)]
            found += [f"step {number}: {reason}" for reason in reasons]
        return found or ([] if self.status == "ok" else [self.status])


class _Audit(Struct):
    started_at: datetime
    finished_at: datetime


class _Evaluation(Struct):
    scenarios: list[EvaluatedScenario]
    audit: _Audit


def runs_of_report(
    report: Path, directory: Path
) -> Iterator[tuple[EvaluatedScenario, store.Run | None]]:
    """A scenario's run began during the evaluation, in its turn, and got the same inputs."""
    try:
        evaluation = msgspec.json.decode(report.read_text("utf-8-sig"), type=_Evaluation)
    except (OSError, ValueError) as error:
        raise ReportError(
            f"{report} is no report of `ecp run` ({error}). Write one with --json-out."
        ) from error
    during = store.Selection(
        since=evaluation.audit.started_at.timestamp() - _SLACK_SECONDS,
        until=evaluation.audit.finished_at.timestamp() + _SLACK_SECONDS,
        with_replays=False,
    )
    index = open_index(directory)
    rows = [row for row in reversed(index.runs(during)) if row.status != "damaged"]
    runs = [index.folders.load(row.name) for row in rows if row.source == "ecp"]
    inputs = {run: _inputs_of(run) for run in runs}
    sent = [
        [step.input for step in s.steps if step.status != "skipped"] for s in evaluation.scenarios
    ]
    for scenario, expected in zip(evaluation.scenarios, sent, strict=True):
        matching = [run for run in runs if equal_but_for_masks(inputs[run], expected)]
        # With more or fewer runs than such scenarios, their order would prove nothing.
        if len(matching) != sent.count(expected):
            yield scenario, None
            continue
        alike = [
            each for each, its in zip(evaluation.scenarios, sent, strict=True) if its == expected
        ]
        yield (
            scenario,
            next(run for run, each in zip(matching, alike, strict=True) if each is scenario),
        )


def _inputs_of(run: store.Run) -> list[Any]:
    requests = [step.input for step in store.ecp_steps(run.tree())]
    return [given.get("input") if isinstance(given, dict) else None for given in requests]
