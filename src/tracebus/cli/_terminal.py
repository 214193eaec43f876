"""Printing for people and for scripts. Recorded text goes through ``printable`` first."""

import gc
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache

import msgspec
import typer

from tracebus.store import Run, abridged, describe_unreadable, lost_shared_values, printable

_STATUS_COLOURS = {
    "success": "green",
    "failure": "red",
    "killed": "red",
    "unfinished": "red",
    "damaged": "red",
    "active": "cyan",
    "running": "cyan",
}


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


def warn_of_gaps(run: Run) -> None:
    """Call after a pass over the steps."""
    if run.meta.get("format_version", 1) > 1 and (lost := lost_shared_values(run.steps())):
        complain(f"warning: {run.id} is damaged: {describe_unreadable(lost)}.")
    if lines := run.unreadable_lines:
        shown = abridged(lines)
        complain(f"warning: skipped unreadable lines of {run.path / 'steps.jsonl'}: {shown}")
    if run.meta.get("truncated"):
        complain(f"warning: {run.id} is truncated: not all of its steps could be stored.")


def local_time(time: datetime | None) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S") if time else ""


def json_text(value: object, indent: int | None = None) -> str:
    """Pure ASCII, so it survives any locale and cannot drive a terminal."""
    return json.dumps(value, indent=indent, default=msgspec.to_builtins)


def print_json(value: object) -> None:
    print(json_text(value, indent=2))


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
        gc.enable()
