"""Finding the runs that a command is about, with a progress bar while they are indexed."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tracebus import analysis, store
from tracebus.cli._terminal import counting

T = TypeVar("T")


def named_run(reference: str | None, directory: Path | None, *, replays: bool = True) -> store.Run:
    """With no *reference*, the latest. Without *replays*, the latest that is none."""
    if reference:
        return store.find_run(reference, directory)
    with counting("Indexing") as progress:
        folder = store.trace_directory(directory)
        return analysis.latest_run(folder, with_replays=replays, progress=progress)


def selected_rows(folder: Path, selection: "store.Selection") -> list["store.RunRow"]:
    with counting("Indexing") as progress:
        return analysis.open_index(folder, progress).runs(selection)


def selected_paths(folder: Path, selection: "store.Selection") -> list[Path]:
    """Earliest first."""
    directory = store.RunFolders(folder).directory
    return [directory / row.name for row in reversed(selected_rows(folder, selection))]


def ask_index(
    folder: Path, selection: "store.Selection", question: Callable[["store.IndexSession"], T]
) -> T:
    with counting("Indexing") as progress:
        return analysis.open_index(folder, progress).query(selection, question)
