from pathlib import Path
from typing import Annotated

import typer

from tracebus import analysis, store
from tracebus.cli._describing import describe_label
from tracebus.cli._options import DirectoryOption, JsonOption, watched_folder
from tracebus.cli._terminal import UserError, complain, print_json
from tracebus.values import Masking


def command(
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help="A run's folder, or the start of its id.")
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME=VALUE...", help="With no value, the label is taken away."),
    ] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="Why.")] = "",
    ecp_report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Label the runs of an `ecp run --json-out` report."),
    ] = None,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store a boolean, a number or a text beside a run, or print its labels.

    `tracebus compare` takes true for good and false for bad.

    \b
    Examples:
      tracebus label a1b2 good=false --note "refunded twice"
      tracebus label a1b2 score=0.8 reviewer=support
      tracebus label --ecp-report report.json
    """
    if ecp_report and not run:
        return _attach(ecp_report, watched_folder(None, directory), as_json=as_json)
    if ecp_report or not run or ("=" in run and not Path(run).exists()):
        raise UserError("Name a run, as in `tracebus label a1b2 good=false`, or give --ecp-report.")
    if wrong := [text for text in labels or () if "=" not in text]:
        raise UserError(f"{wrong[0]!r} is not NAME=VALUE. Give one such as good=true or score=0.8.")
    found = store.find_run(run, directory)
    try:
        parsed = list(map(store.parse_label, labels or ()))
        for name, value in parsed:  # All or none.
            store.checked_label(name, value, note, Masking())
    except ValueError as error:
        raise UserError(str(error)) from None
    for name, value in parsed:
        found.label(name, value, note=note)
    current = store.current_labels(found.path).values()
    if as_json:
        notes = {label.name: label.note for label in current if label.note}
        return print_json({"run_id": found.id, "labels": found.labels, "notes": notes})
    for label in current:
        print(describe_label(label))


def _attach(report: Path, folder: Path, *, as_json: bool) -> None:
    try:
        pairs = list(analysis.runs_of_report(report, folder))
    except analysis.ReportError as error:
        raise UserError(str(error)) from None
    for scenario, run in pairs:
        if run:
            run.label("ecp", not scenario.failures, note="\n".join(scenario.failures)[:10_000])
            run.label("scenario", scenario.name)
    if as_json:
        print_json(
            [
                {"scenario": s.name, "run_id": run and run.id, "passed": not s.failures}
                for s, run in pairs
            ]
        )
    for scenario, run in () if as_json else pairs:
        if run:
            verdict = "false" if scenario.failures else "true"
            print(f"{store.printable(run.id)}  ecp={verdict}  {store.printable(scenario.name)}")
    if lost := [scenario.name for scenario, run in pairs if not run]:
        complain(
            f"error: No one run in {folder} fits {store.abridged(lost, 5)}. Record the evaluation "
            "with TRACEBUS_DIR set, and by itself."
        )
        raise typer.Exit(2)
