"""A comparison of two versions, as lines for people, as Markdown and as JUnit XML."""

import re
from collections.abc import Iterator

from tracebus.analysis._checks.report import JUnitCase, junit_xml
from tracebus.analysis._many.cases import CASE_KINDS, CaseResult, VersionComparison
from tracebus.store import abridged, counted, format_duration, printable

_MOST_MARKDOWN_CASES = 100


def details_of(case: CaseResult) -> Iterator[str]:
    yield from filter(None, [case.rates, *case.reasons])
    if case.first_divergence:
        yield f"first divergence: {case.first_divergence}"


def summary_of(comparison: VersionComparison) -> Iterator[str]:
    counts = {kind: len(comparison.of_kind(kind)) for kind in CASE_KINDS}
    tally = [f"{count:,} {kind}" for kind, count in counts.items() if count or kind == "regressed"]
    yield f"{counted(len(comparison.cases), 'case')}: {', '.join(tally)}"
    if unsure := [case.title for case in comparison.of_kind("same") if case.reasons]:
        where = f"{counted(len(unsure), 'case')} ({abridged(unsure, 5)})"
        yield f"the same only as far as recorded, since values are masked or left out: {where}"
    if not comparison.cases:
        yield 'No run has a partner. Give them the same input, or metadata={"case": ...}.'
    else:
        times = (format_duration(time) or "not measured" for time in comparison.times)
        yield "median time: {} -> {}".format(*times)
        yield "cost: {} -> {}".format(*comparison.costs)
    for name, cases in zip(comparison.names, comparison.unpaired, strict=True):
        if cases:
            titles = abridged([trials[0].title for trials in cases], 5)
            yield f"only in {printable(name)}: {counted(len(cases), 'case')} ({titles})"


def comparison_markdown(comparison: VersionComparison) -> str:
    lines = ["# {} against {}".format(*map(_escaped, reversed(comparison.names))), ""]
    lines += [f"- {_escaped(line)}" for line in summary_of(comparison)]
    notable = [case for case in comparison.cases if case.kind != "same"]
    if notable:
        lines += ["", "| Verdict | Case | Runs | Why |", "|---|---|---|---|"]
    for case in notable[:_MOST_MARKDOWN_CASES]:
        runs = ", ".join(trial.run_id for trial in case.shown)
        cells = (case.kind, case.title, runs, "; ".join(details_of(case)))
        lines.append(f"| {' | '.join(map(_escaped, cells))} |")
    if more := len(notable[_MOST_MARKDOWN_CASES:]):
        lines += ["", f"And {more:,} more."]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~!#@$]", r"\\\g<0>", printable(text, 600))


def comparison_junit(comparison: VersionComparison) -> bytes:
    outcomes = {"regressed": "failure", "undecided": "error"}
    cases = [
        JUnitCase(case.title, case.kind, outcomes.get(case.kind), [*details_of(case)])
        for case in comparison.cases
    ]
    for name, side in zip(comparison.names, comparison.unpaired, strict=True):
        cases += [JUnitCase(t[0].title, "unpaired", "skipped", [f"only in {name}"]) for t in side]
    return junit_xml("{} against {}".format(*reversed(comparison.names)), cases)
