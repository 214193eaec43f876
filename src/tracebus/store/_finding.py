"""Where runs are kept, and finding one among them."""

import contextlib
import os
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tracebus.store._format import META, STEPS, RunFolderError
from tracebus.store._run import Run, load_resolved, load_run
from tracebus.store._step import Step
from tracebus.store._text import abridged

_CLOCK_TICK_NANOSECONDS = 50_000_000


def trace_directory(given: str | os.PathLike[str] | None = None) -> Path:
    """Absolute, so that a later change of working folder does not move a run."""
    return Path(given or os.environ.get("TRACEBUS_DIR") or "traces").expanduser().absolute()


def stamp_of(paths: Iterable[bytes | Path]) -> int | None:
    """It changes whenever one of them does. None if one is missing, or has only just changed."""
    facts, recent = [], time.time_ns() - _CLOCK_TICK_NANOSECONDS
    try:
        for path in paths:
            status = os.stat(path)
            changed = status.st_ctime_ns
            # Where times come in whole seconds, a tick lasts up to two.
            if changed > (recent if changed % 10**9 else recent - 2 * 10**9):
                return None
            facts += [status.st_ino, status.st_size, changed, status.st_mtime_ns]
    except OSError:
        return None
    return hash(tuple(facts))


class Listing(NamedTuple):
    """The ``other_folders`` are no runs, but a copy may be about to make them so."""

    names: list[str]
    other_folders: list[str]
    stamp: int | None


class RunFolders:
    """The runs in a folder. If it is one run's own, that run is the ``only`` one."""

    def __init__(self, folder: Path) -> None:
        self.path = path = Path(os.path.realpath(folder))
        # Other programs write files called meta.json too.
        is_run = os.path.isfile(path / META) and (
            path.name.startswith("run_") or os.path.lexists(path / STEPS)
        )
        self.only = path.name if is_run else None
        self.directory = path.parent if is_run else path

    def names(self) -> list[str]:
        """Sorted. It includes the runs that cannot be read."""
        return sorted(self.listing().names)

    def listing(self) -> Listing:
        if self.only:
            return Listing([self.only], [], None)
        before = self.listing_stamp([])
        names, others = [], []
        try:
            with os.scandir(self.directory) as entries:
                for entry in entries:
                    if _looks_like_a_run(entry):
                        names.append(entry.name)
                    elif entry.is_symlink() or entry.is_dir():
                        others.append(entry.name)
        except FileNotFoundError:
            return Listing([], [], None)
        except OSError as error:
            raise RunFolderError(
                f"{self.directory} cannot be listed: {error.strerror}. Name the folder that holds "
                "the runs."
            ) from error
        has_held_still = before is not None and before == self.listing_stamp([])
        return Listing(names, others, self.listing_stamp(others) if has_held_still else None)

    def listing_stamp(self, other_folders: list[str]) -> int | None:
        """While it equals that of a listing, and is not None, that listing holds."""
        return stamp_of([self.directory, *(self.directory / name for name in other_folders)])

    def has_over(self, count: int) -> bool:
        """Whether there may be more than *count* runs. It is quick however many there are."""
        with contextlib.suppress(OSError), os.scandir(self.directory) as entries:
            return not self.only and next(islice(entries, count, None), None) is not None
        return False

    def starting_with(self, start: str) -> list[str]:
        """The names that *start* may mean, with or without ``run_``. A whole id means one."""
        wanted = start.lower().removeprefix("run_")
        ids = {name: name.lower().removeprefix("run_") for name in self.names()}
        return [name for name, run_id in ids.items() if run_id == wanted] or [
            name for name, run_id in ids.items() if run_id.startswith(wanted)
        ]

    def load(self, name: str) -> Run:
        folder = self.directory / name
        return load_run(folder) if os.path.islink(folder) else load_resolved(folder)


def list_runs(directory: Path) -> tuple[list[Run], dict[Path, RunFolderError]]:
    """The runs in *directory*, latest first, and the folders among them that cannot be read."""
    runs: list[Run] = []
    damaged: dict[Path, RunFolderError] = {}
    folders = RunFolders(directory)
    for name in folders.names():
        try:
            runs.append(folders.load(name))
        except RunFolderError as error:
            damaged[folders.directory / name] = error
    runs.sort(key=lambda run: run.start_time.timestamp() if run.start_time else 0, reverse=True)
    return runs, damaged


def find_run(reference: str | None, directory: Path | None) -> Run:
    """*reference* is a path, the start of an id with or without ``run_``, or None: the latest."""
    directory = trace_directory(directory)
    if not reference:
        runs, damaged = list_runs(directory)
        if runs:
            return runs[0]
        raise next(iter(damaged.values()), None) or RunFolderError(
            f"There are no runs in {directory}. Record one with tracebus.session(), or "
            "name another folder with --dir or TRACEBUS_DIR."
        )
    if os.path.exists(reference) or Path(reference).name != reference:
        return load_run(reference)
    folders = RunFolders(directory)
    if reference.startswith("run_") and os.path.isfile(directory / reference / META):
        return folders.load(reference)
    matches = folders.starting_with(reference)
    if len(matches) == 1:
        return folders.load(matches[0])
    if not matches:
        raise RunFolderError(
            f"No run in {directory} has an id that starts with {reference!r}. "
            "`tracebus ls` lists the runs."
        )
    raise RunFolderError(
        f"{len(matches)} runs have an id that starts with {reference!r} ({abridged(matches, 5)}). "
        "Give more of the id."
    )


def find_step(run: Run, step_id: int) -> Step:
    for step in run.steps():
        if step.step_id == step_id:
            return step
    raise RunFolderError(f"{run.id} has no step {step_id}. `tracebus show` lists its steps.")


def _looks_like_a_run(entry: os.DirEntry[str]) -> bool:
    # DirEntry.is_dir can raise for a link, where os.path.isdir cannot.
    if entry.name.startswith("run_") and (
        os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
    ):
        return True
    return os.path.exists(os.path.join(entry, META))
