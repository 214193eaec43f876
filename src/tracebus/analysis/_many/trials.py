"""One run as a *trial* of a case: what it was asked, what it did, and how that was judged."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tracebus import models, store
from tracebus.analysis._checks.assertions import Subject
from tracebus.analysis._checks.parsing import Case
from tracebus.analysis._checks.report import CheckReport, run_cases
from tracebus.analysis._diff.unrecorded import find_unrecorded
from tracebus.analysis._diff.values import show_value
from tracebus.analysis._prices import Cost, total_cost
from tracebus.events import LabelValue
from tracebus.values import canonical_json

STATUS = "status"
# The label that `tracebus rerun` sets to false on a replay that could not go on.
COMPLETED = "replay completed"

_VERDICT_WORDS = {
    **dict.fromkeys(("good", "pass", "passed", "ok", "correct", "yes"), True),
    **dict.fromkeys(("bad", "fail", "failed", "wrong", "incorrect", "no"), False),
}


class TrialOutcome(NamedTuple):
    """Digests of a run's result, and of its tool calls."""

    result: bytes = b""
    calls: bytes = b""


class Trial(Struct):
    """``verdicts`` has its status, and each label that says good or bad.

    ``outcome`` stands for its result and its tool calls, but not for what a model was told.
    With ``doubts``, it cannot be judged.
    """

    run_id: str
    path: Path
    replay_of: str | None = None
    key: str = ""
    title: str = ""
    verdicts: dict[str, bool] = {}
    reasons: dict[str, str] = {}  # For a verdict that is bad.
    other_labels: dict[str, LabelValue] = {}
    outcome: TrialOutcome = TrialOutcome()
    is_outcome_whole: bool = True
    duration_ms: float | None = None  # None for a replay, whose calls take no time.
    cost: Cost = Cost()
    doubts: list[str] = []

    @property
    def passed(self) -> bool:
        return all(self.verdicts.values())


def read_trial(path: Path, checks: Sequence[Case] = (), helpers: Sequence[Path] = ()) -> Trial:
    """*helpers* are runs that did a part of this one's work. Never raises for a damaged run."""
    trial = Trial(path.name, path, key=f"run {path}", title=path.name)
    try:
        subject = Subject(store.load_run(path), helpers)
        _fill(trial, subject)
        if checks and not trial.doubts:
            report = run_cases(subject, checks, allow_incomplete=True)
            for name, passed, why in check_verdicts(_without_untimed(report, subject)):
                trial.verdicts[name], trial.reasons[name] = passed, why
    except store.RunFolderError as error:
        trial.doubts.append(str(error))
    return trial


def _without_untimed(report: CheckReport, subject: Subject) -> CheckReport:
    """A replay gets no verdict from a test that it fails only for having no real duration."""
    if not store.replay_origin(subject.run):
        return report
    decided = [
        result
        for result in report.results
        if {each.type for each in result.outcomes if each.failure} != {"max_duration"}
    ]
    return replace(report, results=decided)


def check_verdicts(report: CheckReport) -> list[tuple[str, bool, str]]:
    """A label's name, value and note for each test. Tests of one name pass only together."""
    failures: dict[str, list[str]] = {}
    for result in report.results:
        failures.setdefault(f"check:{result.name}"[:300], []).extend(result.failures)
    return [(name, not lines, "\n".join(lines)) for name, lines in failures.items()]


def case_of(subject: Subject) -> tuple[str, str] | None:
    """The key by which a run is paired, and its title. None if it has no `case` and no input."""
    case = store.run_metadata(subject.run).get("case")
    if case is not None:
        return f"case {store.printable(case, 10_000)}", store.printable(case)
    if (given := _input_of(subject)) is not None:
        digest = hashlib.sha256(canonical_json(given)).hexdigest()
        return f"input {digest}", show_value(given, 100)
    return None


def _fill(trial: Trial, subject: Subject) -> None:
    run = subject.run
    trial.run_id, trial.replay_of = run.id, store.replay_origin(run)
    trial.key, trial.title = case_of(subject) or (trial.key, trial.title)
    is_open = run.status in ("active", "unknown")
    trial.doubts = subject.damage + ["it has not ended"] * is_open
    ended = subject.failed_runs[-1] if subject.failed_runs else run
    trial.verdicts = {STATUS: ended.status not in ("failure", "killed")}
    why = ended.error or ended.meta.get("termination_reason") or ended.status
    trial.reasons = {STATUS: store.printable(why, 300)}
    for name, label in store.current_labels(run.path).items():
        name = f"label {name}" if name == STATUS else name
        verdict = _VERDICT_WORDS.get(str(label.value).lower(), label.value)
        if isinstance(verdict, bool):
            trial.verdicts[name], trial.reasons[name] = verdict, label.note
        elif verdict is not None:
            trial.other_labels[name] = verdict
    outcome = _outcome_of(subject)
    trial.outcome = TrialOutcome(*(hashlib.sha256(canonical_json(p)).digest() for p in outcome))
    trial.is_outcome_whole = not find_unrecorded(outcome)
    trial.duration_ms = None if trial.replay_of else subject.duration_ms
    trial.cost = total_cost(step for step in subject.all_steps if not store.is_replayed(step))
    if not all(map(store.is_replayed, subject.unmetered_calls)):
        trial.cost += Cost(unknown_models=("unknown",))


def _input_of(subject: Subject) -> Any:
    """The entry function's arguments, or else the nearest thing to them that the run has."""
    if steps := store.entry_steps(subject.roots) or store.ecp_steps(subject.roots):
        return [step.input for step in steps] if len(steps) > 1 else steps[0].input
    arguments, first = store.program_arguments(subject.run), _first_input(subject)
    return [arguments, first] if arguments else first


def _first_input(subject: Subject) -> Any:
    for step in subject.steps:
        if store.is_model_call(step):  # The system prompt belongs to the version, not to the case.
            said = [m for m in models.read_input(step.input).messages if m.role == "user"]
            texts = [p.text for m in said for p in m.parts if isinstance(p, models.TextPart)]
            return "\n".join(texts) or step.input
        if step.input:
            return step.input
    return None


def _outcome_of(subject: Subject) -> list[Any]:
    if entries := store.entry_steps(subject.roots):
        result: Any = [store.entry_result(step) for step in entries]
    elif requests := store.ecp_steps(subject.roots):
        result = [(step.output or {}).get("public_output") for step in requests]
    elif ending := store.program_ending(subject.run):
        roots = (root for part in (subject, *subject.helpers) for root in part.roots)
        result = [ending, store.agent_results(roots)]
    else:
        last = max(subject.roots, key=subject.ends.__getitem__, default=None)
        result = last and last.output
        if last and store.is_model_call(last) and isinstance(result, dict):
            result = result.get("text")
    calls = [
        [step.name, step.input, step.status]
        for step in subject.all_steps
        if step.phase == "tool" or store.stored_call(step, store.CallHeader).kind == "http"
    ]
    # Parallel calls start in any order.
    return [[subject.run.status, result], sorted(calls, key=canonical_json)]
