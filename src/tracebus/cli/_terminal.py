"""Printing for people and for scripts. Recorded text goes through ``printable`` first."""

import gc
import json
import os
import sys
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path

import msgspec
import typer

from tracebus.store import Run, Step, abridged, file_faults, printable

_STATUS_COLOURS = {
    "success": "green",
    "failure": "red",
    "killed": "red",
    "unfinished": "red",
    "damaged": "red",
    "active": "cyan",
    "running": "cyan",
}
_QUICK_SECONDS = 0.5


class UserError(Exception):
    """A user's mistake. Its message is printed without a traceback, and the exit code is 2."""


@cache
def _has_colour() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not plain


def paint(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    if not (text and _has_colour()):
        return text
    return typer.style(text, fg=colour, bold=bold or None, dim=dim or None)


def paint_status(status: str, width: int = 0) -> str:
    return paint(printable(status).ljust(width), _STATUS_COLOURS.get(status, "yellow"))


def complain(message: str) -> None:
    print(printable(message, limit=2000), file=sys.stderr)


def warn_of_gaps(run: Run, steps: Iterable[Step] | None = None) -> None:
    """*steps* are those of the latest pass over the run, if the caller has them all."""
    faults = file_faults(run, steps)
    if lines := run.unreadable_lines:
        shown = abridged(lines)
        complain(f"warning: skipped unreadable lines of {run.path / 'steps.jsonl'}: {shown}")
        del faults[0]
    if faults:
        complain(f"warning: {run.id} is damaged: {'; '.join(faults)}.")
    if run.meta.get("truncated"):
        complain(f"warning: {run.id} is truncated: not all of its steps could be stored.")


def local_time(moment: datetime | None) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S") if moment else ""


def json_text(value: object, indent: int | None = None) -> str:
    """Pure ASCII, so it survives any locale and cannot drive a terminal."""
    return json.dumps(value, indent=indent, default=msgspec.to_builtins)


def print_json(value: object) -> None:
    print(json_text(value, indent=2))


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], *, numbers: Container[str]
) -> None:
    """The columns that *numbers* names are set to the right."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, *rows):
        cells = []
        for heading, cell, width in zip(headings, row, widths, strict=True):
            if heading == "STATUS" and row is not headings:
                cells.append(paint_status(cell, width))
            else:
                cells.append(cell.rjust(width) if heading in numbers else cell.ljust(width))
        print(paint("  ".join(cells).rstrip(), bold=row is headings))


def write_file(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}. Name another.") from error


@contextmanager
def counting(activity: str) -> Iterator[Callable[[int, int], None]]:
    """Like :func:`progress`, for work whose total shows later. Quick work gets no bar."""
    due = time.monotonic() + _QUICK_SECONDS
    with ExitStack() as stack:
        bar = cache(lambda total: stack.enter_context(progress(activity, total)))
        yield lambda done, total: bar(total)(done) if time.monotonic() > due else None


@contextmanager
def progress(activity: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar, only on a terminal. Gives a function that takes how many of *total* are done."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(activity), total=total or None)
        yield lambda done: bar.update(task, completed=done)


@contextmanager
def working(activity: str) -> Iterator[None]:
    """For work on a whole run in memory."""
    gc.disable()  # Steps form no cycles, and looking for some takes a third of the time.
    try:
        with progress(activity):
            yield
    finally:
        gc.freeze()  # Or the next collections would make up for it.
        gc.enable()
