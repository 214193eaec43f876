import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated

import typer

from tracebus import analysis
from tracebus.cli._finding import warn_of_other_processes
from tracebus.cli._options import DirectoryOption, JsonOption
from tracebus.cli._terminal import UserError, complain, json_text, paint, paint_status, working
from tracebus.store import find_run, printable, title

_MARKS = {
    "changed": ("~", "yellow"),
    "moved": (">", "cyan"),
    "added": ("+", "green"),
    "removed": ("-", "red"),
}
_MOST_ROWS = 50
_MOST_CHANGES = 8
_DEEPEST_INDENT = 20


def command(
    first: Annotated[
        str, typer.Argument(metavar="A", help="The baseline: a folder, or the start of an id.")
    ],
    second: Annotated[str, typer.Argument(metavar="B", help="The run to compare with it.")],
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY", help="Leave out a key, or the end of a dotted path. May be repeated."
        ),
    ] = None,
    ignore_order: Annotated[
        bool, typer.Option("--ignore-order", help="Let sequential steps change places too.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 2, not 0, if a value could not be compared.")
    ] = False,
    show_all: Annotated[bool, typer.Option("--all", help="Print every difference.")] = False,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two runs. Exit 0 if they behave the same, 1 if not, 2 on error.

    \b
    Examples:
      tracebus diff a1b2 c3d4
      tracebus diff baseline/run_a1b2c3d4 c3d4 --json
      tracebus diff a1b2 c3d4 --ignore request_id --ignore '*_at'
    """
    try:
        analysis.Ignored(ignore or ())
    except ValueError as error:
        raise UserError(f"--ignore {error}") from error
    if not (first and second):  # As from a shell variable that is not set.
        raise UserError("A run's name is empty. Give a folder, or the start of an id.")
    left, right = (find_run(name, directory) for name in (first, second))
    with working("Comparing"):
        diff = analysis.diff_runs(left, right, ignore=ignore or (), ignore_order=ignore_order)
    if as_json:
        print(json_text(diff.record()))
    else:
        sys.stdout.writelines(f"{line}\n" for line in _report(diff, show_all))
    sys.stdout.flush()

    # A killed run can still be seen to differ. Damaged files allow no verdict at all.
    undecided = diff.left.damage or diff.right.damage or not (diff.same or diff.differs)
    for side in (diff.left, diff.right):
        if side.gaps:
            level = "error" if undecided else "warning"
            complain(f"{level}: {side.run.id} is incomplete: {'; '.join(side.gaps)}.")
    warn_of_other_processes(left)
    if strict and diff.same and diff.not_compared:
        complain("error: not every value could be compared. Leave those out with --ignore KEY.")
        undecided = True
    raise typer.Exit(2 if undecided else int(diff.differs))


def _report(diff: analysis.RunDiff, show_all: bool) -> Iterator[str]:
    for letter, side in (("A", diff.left), ("B", diff.right)):
        run = side.run
        yield f"{letter}  {paint(printable(run.id), bold=True)}  {paint_status(run.status)}"
    rows = [row for row in diff.rows if row.kind != "same"]
    most = None if show_all else _MOST_CHANGES
    if diff.first_divergence is not None:
        yield "\n" + paint("First divergence", bold=True)
        yield from _row_lines(diff.rows[diff.first_divergence], 0, most)
    if len(rows) > 1:
        yield "\n" + paint("All differences", bold=True)
        for row, depth in islice(_indented(diff.rows), None if show_all else _MOST_ROWS):
            yield from _row_lines(row, depth, most)
        if not show_all and len(rows) > _MOST_ROWS:
            yield f"  and {len(rows) - _MOST_ROWS:,} more; --all prints them"
    if diff.run_changes:
        yield "\n" + paint("At the end of the run", bold=True)
        yield from _change_lines(diff.run_changes, "  ", most)
    yield ""
    yield from _totals(diff)
    yield ""
    yield from _verdict(diff, rows)
    if diff.not_compared:
        heading, *lines = analysis.describe_not_compared(diff.not_compared, most)
        yield from (paint(heading, "yellow"), *lines)


def _indented(rows: list[analysis.Row]) -> Iterator[tuple[analysis.Row, int]]:
    """Each row that differs, with the number of its ancestors that do."""
    ancestors: list[int] = []
    for row in rows:
        while ancestors and ancestors[-1] >= row.depth:
            ancestors.pop()
        if row.kind != "same":
            yield row, len(ancestors)
            ancestors.append(row.depth)


def _row_lines(row: analysis.Row, depth: int, most: int | None) -> Iterator[str]:
    step, (mark, colour) = row.step, _MARKS[row.kind]
    indent = "  " * (1 + min(depth, _DEEPEST_INDENT))
    sides = (("A", row.left), ("B", row.right))
    where = ", ".join(f"{letter} #{one.step_id}" for letter, one in sides if one)
    heading = paint(f"{mark} {title(step)}", colour, bold=True)
    yield f"{indent}{heading}  {row.kind}  {paint(f'({where})', dim=True)}"
    yield from _change_lines(row.changes, indent + "    ", most)
    if not (row.left and row.right):
        if given := step.input:
            yield f"{indent}    input: {analysis.show_value(given, 120)}"
        if step.error:
            yield f"{indent}    error: {printable(step.error)}"


def _change_lines(
    changes: Sequence[analysis.Change], indent: str, most: int | None
) -> Iterator[str]:
    yield from (f"{indent}{change}" for change in changes[:most])
    if most and len(changes) > most:
        yield f"{indent}and {len(changes) - most:,} more; --all prints them"


def _totals(diff: analysis.RunDiff) -> Iterator[str]:
    both = (diff.left.totals, diff.right.totals)
    table = [("", "A", "B", "change"), *diff.figures()]
    widths = [max(map(len, column)) + 3 for column in zip(*table, strict=True)]
    for name, *cells in table:
        yield name.ljust(6) + "".join(map(str.rjust, cells, widths[1:]))
    if diff.left.is_replay or diff.right.is_replay:
        yield "Replayed calls take no time, and their tokens and cost are those of the recording."
    if any(totals.unmetered_calls for totals in both):
        yield "Some model calls reported no tokens."
    if any(totals.tokens for totals in both) and not analysis.have_prices():
        yield analysis.INSTALL_HINT


def _verdict(diff: analysis.RunDiff, rows: list[analysis.Row]) -> Iterator[str]:
    if diff.differs:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in diff.counts.items() if count)
        yield paint("The runs differ.", "red", bold=True) + (f" Steps: {counts}." if rows else "")
        if keys := diff.generated_keys:
            options = " ".join(f"--ignore {printable(key, 40)}" for key in keys)
            yield f"If these are made up anew in each run, add: {options}"
    elif diff.same:
        if diff.not_compared:
            yield paint("No difference shows in what was recorded.", "yellow", bold=True)
        else:
            yield paint("The runs behave the same.", "green", bold=True)
        if reordered := sum(row.reordered for row in diff.rows):
            yield f"{reordered:,} steps started in another order, which does not count here."
    else:
        yield paint("No difference shows, but a recording is incomplete.", "yellow", bold=True)
