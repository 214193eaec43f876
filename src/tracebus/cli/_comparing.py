"""What ``compare`` and ``rerun`` share: their options for judging, and their reports."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from tracebus import analysis
from tracebus.cli._terminal import UserError, paint, print_json, progress, write_file
from tracebus.store import printable

ChecksOption = Annotated[
    list[Path] | None,
    typer.Option("--check", metavar="FILE", help="YAML tests to judge each run by. Repeatable."),
]
ScoresOption = Annotated[
    list[str] | None,
    typer.Option("--score", metavar="LABEL", help="A number that is better if higher. Repeatable."),
]
MarkdownOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write the comparison as Markdown.")
]
JUnitOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write the results as JUnit XML.")
]
AllOption = Annotated[bool, typer.Option("--all", help="Print every case that is not the same.")]

_COLOURS = {"regressed": "red", "fixed": "green", "changed": "yellow", "undecided": "yellow"}
_MOST_CASES = 10  # Of each kind but regressions.


def read_checks(files: Sequence[Path] | None, *outputs: Path | None) -> list[analysis.Case]:
    for output in filter(None, outputs):
        if any(output.resolve() == file.expanduser().resolve() for file in files or ()):
            raise UserError(f"That would overwrite the tests in {output}. Name another file.")
    try:
        return [case for file in files or () for case in analysis.read_cases(file.expanduser())]
    except analysis.CheckFileError as error:
        raise UserError(str(error)) from error


def read_trials(paths: Sequence[Path], checks: list[analysis.Case]) -> list[analysis.Trial]:
    trials = []
    with progress("Judging", len(paths)) as done:
        for path in paths:
            trials.append(analysis.read_trial(path, checks))
            done(len(trials))
    return trials


def report(
    comparison: analysis.VersionComparison,
    markdown: Path | None,
    junit: Path | None,
    *,
    show_all: bool,
    as_json: bool,
    **further: object,
) -> None:
    """*further* joins the JSON."""
    if markdown:
        write_file(markdown, analysis.comparison_markdown(comparison).encode())
    if junit:
        write_file(junit, analysis.comparison_junit(comparison))
    if as_json:
        return print_json(comparison.record() | further)
    for kind in analysis.CASE_KINDS:
        cases = [] if kind == "same" else comparison.of_kind(kind)
        shown = cases if show_all or kind == "regressed" else cases[:_MOST_CASES]
        for case in shown:
            runs = paint(" -> ".join(printable(trial.run_id) for trial in case.shown), dim=True)
            print(f"{paint(kind.upper(), _COLOURS[kind], bold=True)}  {case.title}  {runs}")
            for line in analysis.details_of(case):
                print(f"    {printable(line, 1000)}")
        if len(cases) > len(shown):
            print(f"and {len(cases) - len(shown):,} more {kind}; --all prints them")
        if cases:
            print()
    print(*analysis.summary_of(comparison), sep="\n")
