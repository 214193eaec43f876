"""Showing on a terminal that long work is going on. Pipes and files get nothing."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tracebus.store import printable


@contextmanager
def progress(activity: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Give a function that takes how many of *total* are done. With no total, the bar pulses."""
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
