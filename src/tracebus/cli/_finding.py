"""Finding the runs that a command is about, with a progress bar while they are indexed."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from tracebus import analysis, programs, store
from tracebus.cli._terminal import complain, counting

T = TypeVar("T")


def named_run(reference: str | None, directory: Path | None, *, replays: bool = True) -> store.Run:
    """With no *reference*, the latest. Without *replays*, the latest that is none."""
    if reference:
        return store.find_run(reference, directory)
    with counting("Indexing") as progress:
        folder = store.trace_directory(directory)
        return analysis.latest_run(folder, with_replays=replays, progress=progress)


def warn_of_other_processes(run: store.Run, judged_too: Iterable[store.Run] = ()) -> None:
    """A verdict on one run says nothing of the calls that its program's other processes made."""
    program = programs.stored_program(run)
    judged = {each.path.name for each in (run, *judged_too)}
    processes = [process.runs for process in program.processes if process.runs] if program else []
    if any(judged.isdisjoint(Path(name).name for name in runs) for runs in processes):
        complain(
            f"warning: {store.printable(run.id)} holds the steps of one process. Its program has "
            "other processes with runs of their own, which were left out."
        )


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
