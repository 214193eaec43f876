from pathlib import Path

from tracebus.cli._options import DirectoryArgument, DirectoryOption, JsonOption, watched_folder
from tracebus.cli._terminal import complain, local_time, paint, paint_status, print_json, progress
from tracebus.store import Run, RunFolderError, format_duration, list_runs, printable, run_record

_HEADINGS = ("RUN", "STATUS", "STARTED", "DURATION", "STEPS", "TOKENS", "AGENT")
_NUMBER_COLUMNS = {"DURATION", "STEPS", "TOKENS"}


def command(
    directory: DirectoryArgument = None,
    directory_option: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """List runs, latest first.

    \b
    Examples:
      tracebus ls
      tracebus ls other/traces --json
    """
    folder = watched_folder(directory, directory_option)
    with progress("Reading"):
        runs, damaged = list_runs(folder)
        for run in runs:
            try:
                _ = run.step_count  # Of a run that has not ended, this reads the steps.
            except RunFolderError as problem:
                damaged[run.path] = problem
        runs = [run for run in runs if run.path not in damaged]
    if as_json:
        unreadable = [
            {"run_id": path.name, "path": str(path), "status": "damaged", "problem": str(error)}
            for path, error in damaged.items()
        ]
        print_json([*map(run_record, runs), *unreadable])
    elif runs or damaged:
        _print_table([*map(_row, runs), *map(_damaged_row, damaged)])
        for error in damaged.values():
            complain(f"warning: {error}")
    else:
        complain(f"There are no runs in {folder}. Record one with tracebus.session().")


def _row(run: Run) -> tuple[str, ...]:
    tokens = run.usage.total_tokens
    return (
        printable(run.id),
        run.status,
        local_time(run.start_time),
        format_duration(run.duration_ms),
        f"{run.step_count:,}",
        f"{tokens:,}" if tokens else "",
        printable(run.meta.get("agent_version") or "", limit=40),
    )


def _damaged_row(path: Path) -> tuple[str, ...]:
    return (printable(path.name), "damaged", "", "", "", "", "")


def _print_table(rows: list[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    for row in (_HEADINGS, *rows):
        cells = [
            cell.rjust(width) if heading in _NUMBER_COLUMNS else cell.ljust(width)
            for heading, cell, width in zip(_HEADINGS, row, widths, strict=True)
        ]
        if row is not _HEADINGS:
            cells[1] = paint_status(row[1], widths[1])
        print(paint("  ".join(cells).rstrip(), bold=row is _HEADINGS))
