"""Comparing two versions of an agent, case by case.

A verdict counts as changed only between trials that both have it, with one exception: a case that
was good in every way has regressed if the second version has any bad verdict at all.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal, get_args

from msgspec import Struct

from tracebus import store
from tracebus.analysis._diff.runs import diff_runs
from tracebus.analysis._many.trials import COMPLETED, STATUS, Trial
from tracebus.analysis._prices import Cost

CaseKind = Literal["regressed", "fixed", "changed", "same", "undecided"]
CASE_KINDS: tuple[CaseKind, ...] = get_args(CaseKind)

_SIGNIFICANT = 0.05
_MOST_CHANGES = 3


class CaseResult(Struct):
    """``within_chance`` is None unless the case has repeats, and their pass rates differ."""

    title: str
    a: list[Trial]
    b: list[Trial]
    kind: CaseKind = "same"
    reasons: list[str] = []
    within_chance: bool | None = None
    first_divergence: str | None = None

    @property
    def shown(self) -> tuple[Trial, Trial]:
        """The two trials that best show the difference."""
        is_worse = self.kind != "fixed"
        a = next((t for t in self.a if t.passed == is_worse), self.a[0])
        differing = sorted(self.b, key=lambda t: (t.passed == is_worse, t.outcome == a.outcome))
        return a, differing[0]

    @property
    def rates(self) -> str:
        """Such as "passed 5/5, then 2/5". Empty for a case with no repeats."""
        if len(self.a) == len(self.b) == 1:
            return ""
        a, b = (f"{sum(t.passed for t in side)}/{len(side)}" for side in (self.a, self.b))
        return f"passed {a}, then {b}" + " (within chance)" * bool(self.within_chance)

    def record(self) -> dict[str, Any]:
        a, b = self.shown
        sides = {"a": self.a, "b": self.b}
        return {
            "case": self.title,
            "a": a.run_id,
            "b": b.run_id,
            "reasons": self.reasons,
            "first_divergence": self.first_divergence,
            "stopped": None if b.verdicts.get(COMPLETED, True) else b.reasons[COMPLETED],
            "runs": {key: [t.run_id for t in side] for key, side in sides.items()},
            "pass_rate": {k: sum(t.passed for t in side) / len(side) for k, side in sides.items()},
            "within_chance": self.within_chance,
            "duration_ms": {key: _median_time(side) for key, side in sides.items()},
            "cost_usd": {key: _mean_cost(side).usd for key, side in sides.items()},
        }


class VersionComparison(Struct):
    """The ``unpaired`` cases are those that only the first side has, and only the second."""

    names: tuple[str, str]
    cases: list[CaseResult]
    unpaired: tuple[list[list[Trial]], list[list[Trial]]]

    def of_kind(self, kind: CaseKind) -> list[CaseResult]:
        return [case for case in self.cases if case.kind == kind]

    @property
    def exit_code(self) -> int:
        """1 for a regression, or else 2 unless there are cases and all could be judged."""
        if self.of_kind("regressed"):
            return 1
        return 2 if self.of_kind("undecided") or not self.cases else 0

    @property
    def times(self) -> list[float | None]:
        """For each side, the median over the paired cases."""
        return [_median_time([t for c in self.cases for t in (c.a, c.b)[side]]) for side in (0, 1)]

    @property
    def costs(self) -> list[Cost]:
        """For each side, what it costs to run each paired case once."""
        return [sum((_mean_cost((c.a, c.b)[side]) for c in self.cases), Cost()) for side in (0, 1)]

    def record(self) -> dict[str, Any]:
        unpaired = (
            [{"case": trials[0].title, "runs": [t.run_id for t in trials]} for trials in side]
            for side in self.unpaired
        )
        return {
            "a": self.names[0],
            "b": self.names[1],
            **{kind: [case.record() for case in self.of_kind(kind)] for kind in CASE_KINDS},
            "unpaired": dict(zip("ab", unpaired, strict=True)),
            "median_ms": dict(zip("ab", self.times, strict=True)),
            "cost": dict(zip("ab", (cost.record() for cost in self.costs), strict=True)),
        }


def compare_trials(
    names: tuple[str, str], a: Sequence[Trial], b: Sequence[Trial], scores: Collection[str] = ()
) -> VersionComparison:
    """*scores* names the labels whose number is the better the higher it is."""
    sides = _by_case(a, b), _by_case(b, a)
    cases = [
        CaseResult(trials[0].title, trials, sides[1][key])
        for key, trials in sides[0].items()
        if key in sides[1]
    ]
    for case in cases:
        _judge(case, scores)
        if case.kind == "regressed":
            case.first_divergence = _first_divergence(*case.shown)
    cases.sort(key=lambda case: CASE_KINDS.index(case.kind))
    only_a, only_b = (
        [trials for key, trials in sides[side].items() if key not in sides[1 - side]]
        for side in (0, 1)
    )
    return VersionComparison(names, cases, (only_a, only_b))


def _by_case(trials: Sequence[Trial], others: Sequence[Trial]) -> dict[str, list[Trial]]:
    """A replay belongs to the case of its origin, but is no repeat beside it."""
    own, origins = {trial.run_id for trial in trials}, {trial.run_id: trial for trial in others}
    cases = defaultdict(list)
    for trial in trials:
        if trial.replay_of not in own:
            cases[origins.get(trial.replay_of or "", trial).key].append(trial)
    return cases


def _judge(case: CaseResult, scores: Collection[str]) -> None:
    doubts = [f"{t.run_id}: {doubt}" for t in (*case.a, *case.b) for doubt in t.doubts]
    a, b = ([trial for trial in side if not trial.doubts] for side in (case.a, case.b))
    if not (a and b):
        case.kind, case.reasons = "undecided", doubts
        return
    case.a, case.b = a, b
    worse, better, others = list[str](), list[str](), list[str]()
    for reason, is_worse, is_sure in (*_verdict_changes(case), *_score_changes(a, b, scores)):
        (others if not is_sure else worse if is_worse else better).append(reason)
    new_faults = {name for t in b for name, good in t.verdicts.items() if not good}
    is_fixed = better and new_faults <= {name for trial in a for name in trial.verdicts}
    case.reasons = worse + better + others + list(_other_changes(a, b, scores))
    case.kind = "regressed" if worse else "fixed" if is_fixed else "changed"
    if not case.reasons:
        case.kind = "undecided" if doubts else "same"
        if not all(trial.is_outcome_whole for trial in (*a, *b)):
            case.reasons.append("some values are masked or not recorded, and were not compared")
    case.reasons += doubts


def _verdict_changes(case: CaseResult) -> Iterator[tuple[str, bool, bool]]:
    """What has changed, whether for the worse, and whether it is more than chance."""
    was_all_good = all(trial.passed for trial in case.a)
    for name in dict.fromkeys(name for trial in case.b for name in trial.verdicts):
        a, b = ([t.verdicts[name] for t in side if name in t.verdicts] for side in (case.a, case.b))
        why = next((t.reasons[name] for t in case.b if t.verdicts.get(name) is False), "")
        why = f": {store.printable(' '.join(why.split()), 400)}" if why else ""
        if not a and not was_all_good:
            yield from [(f"{_subject_of(name)} is bad{why}", True, False)] * (not all(b))
            continue
        a = a or [True] * len(case.a)
        if sum(a) * len(b) == sum(b) * len(a):
            continue
        is_worse = sum(b) / len(b) < sum(a) / len(a)
        is_significant = chance_of(a, b) <= _SIGNIFICANT
        if len(a) + len(b) > 2:
            case.within_chance = case.within_chance is not False and not is_significant
        is_unanimous = len(set(a)) == len(set(b)) == 1
        reason = f"went bad{why}" if is_worse else "went good"
        yield f"{_subject_of(name)} {reason}", is_worse, is_significant or is_unanimous


def _subject_of(verdict: str) -> str:
    if verdict == COMPLETED:
        return "the replay"
    is_label = verdict != STATUS and not verdict.startswith("check:")
    return f"the label {verdict!r}" if is_label else verdict


def chance_of(a: list[bool], b: list[bool]) -> float:
    """That two sides of equal quality differ this much, in this direction: Fisher's exact test."""
    if sum(a) * len(b) < sum(b) * len(a):
        a, b = b, a
    passes = sum(a) + sum(b)
    as_many = range(sum(a), min(len(a), passes) + 1)
    ways = sum(math.comb(len(a), k) * math.comb(len(b), passes - k) for k in as_many)
    return ways / math.comb(len(a) + len(b), passes)


def _score_changes(
    a: list[Trial], b: list[Trial], scores: Collection[str]
) -> Iterator[tuple[str, bool, bool]]:
    for name in scores:
        old, new = (
            [value for t in side if isinstance(value := t.other_labels.get(name), int | float)]
            for side in (a, b)
        )
        if old and new and (before := statistics.mean(old)) != (after := statistics.mean(new)):
            are_apart = max(old) < min(new) or max(new) < min(old)
            yield f"{name} went from {before:g} to {after:g}", after < before, are_apart


def _other_changes(a: list[Trial], b: list[Trial], scores: Collection[str]) -> Iterator[str]:
    for name in dict.fromkeys(name for trial in b for name in trial.other_labels):
        old, new = (
            sorted({str(t.other_labels[name]) for t in side if name in t.other_labels})
            for side in (a, b)
        )
        if old and old != new and name not in scores:
            yield store.printable(
                f"{name} went from {store.abridged(old)} to {store.abridged(new)}"
            )
    if {trial.outcome for trial in a} != {trial.outcome for trial in b}:
        calls_differ = {trial.outcome.calls for trial in a} != {trial.outcome.calls for trial in b}
        yield "the tool calls differ" if calls_differ else "the result differs"


def _first_divergence(a: Trial, b: Trial) -> str:
    """A new prompt is the same change in every case, so the step's changed result follows it."""
    try:
        diff = diff_runs(store.load_run(a.path), store.load_run(b.path))
    except store.RunFolderError as error:
        return str(error)
    if diff.first_divergence is None:
        return "; ".join(map(str, diff.run_changes[:_MOST_CHANGES])) or "no step differs"
    first = diff.rows[diff.first_divergence]
    results = [change for change in first.changes if not change.path.startswith("input")]
    changes = dict.fromkeys(map(str, [*first.changes[:1], *results][:_MOST_CHANGES]))
    return f"{store.step_reference(first.step)}: {'; '.join(changes) or first.kind}"


def _median_time(trials: Sequence[Trial]) -> float | None:
    times = [trial.duration_ms for trial in trials if trial.duration_ms is not None]
    return round(statistics.median(times), 3) if times else None


def _mean_cost(trials: Sequence[Trial]) -> Cost:
    total = sum((trial.cost for trial in trials), Cost())
    return Cost(total.known_usd / len(trials), total.unknown_models, total.estimated)
