from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from tracebus.analysis import (
    CheckReport,
    Subject,
    check_verdicts,
    run_cases,
)
from tracebus.cli._comparing import JUnitOption, read_checks
from tracebus.cli._finding import named_run, warn_of_other_processes
from tracebus.cli._options import DirectoryOption, JsonOption
from tracebus.cli._terminal import UserError, complain, paint, print_json, working, write_file
from tracebus.programs import helpers_of, run_helped_by
from tracebus.store import printable


def command(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[RUN] FILE",
            help="A run's folder or the start of its id (default: the latest), then YAML files.",
        ),
    ],
    junit: JUnitOption = None,
    store_verdicts: Annotated[
        bool, typer.Option("--store", help="Store each verdict as a label, check:NAME.")
    ] = False,
    allow_incomplete: Annotated[
        bool,
        typer.Option("--allow-incomplete", help="Do not fail a run that is damaged or unfinished."),
    ] = False,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run YAML tests against a run. Exit 0 if all pass, 1 if not, 2 on error.

    \b
    Examples:
      tracebus check tests.yaml
      tracebus check a1b2 tests.yaml --junit results.xml

    \b
    A file of tests:
      tests:
        - name: Books one table
          assertions:
            - type: tool_called_with
              params: {tool: book, args: {guests: 2}}
            - type: no_failures
    """
    reference, files = _run_and_files(arguments)
    cases = read_checks(list(map(Path, files)), junit)
    run = named_run(reference, directory)
    run = run if reference else run_helped_by(run)
    with working("Checking"):
        subject = Subject(run, helpers_of(run))
        report = run_cases(subject, cases, allow_incomplete=allow_incomplete)
    if junit:
        write_file(junit, report.junit_xml())
    for name, passed, why in check_verdicts(report) if store_verdicts else ():
        run.label(name, passed, note=why[:10_000])
    if as_json:
        print_json(report)
    else:
        print(*_lines(report), sep="\n")
    if allow_incomplete and report.gaps:
        complain(f"warning: {run.id} is incomplete: {'; '.join(report.gaps)}.")
    warn_of_other_processes(run, [helper.run for helper in subject.helpers])
    raise typer.Exit(1 if report.failed else 0)


def _run_and_files(arguments: list[str]) -> tuple[str | None, list[str]]:
    first, *rest = arguments
    if not first:  # As from a shell variable that is not set.
        raise UserError("The run's name is empty. Give a folder, or the start of an id.")
    if first.lower().endswith((".yaml", ".yml")):
        return None, arguments
    if not rest:
        raise UserError(f"Name a YAML file of tests too, as in: tracebus check {first} tests.yaml")
    return first, rest


def _lines(report: CheckReport) -> Iterator[str]:
    for result in report.results:
        verdict = paint("FAIL", "red", bold=True) if result.failures else paint("PASS", "green")
        yield f"{verdict}  {printable(result.name)}"
        for failure in result.failures:
            yield from (f"      {line}" for line in failure.split("\n"))
        if result.file is None:
            yield "      --allow-incomplete judges the run by what was recorded."
    failed = len(report.failed)
    yield f"\n{printable(report.run_id)}: {len(report.results) - failed} passed, {failed} failed"
