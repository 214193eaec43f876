"""Deleting old runs. Only a real folder that loads as a run, and has ended, is ever deleted."""

import contextlib
import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Callable, Container
from pathlib import Path

from msgspec import Struct

from tracebus.store._entries import entry_steps
from tracebus.store._finding import RunFolders
from tracebus.store._format import META, STEPS, RunFolderError
from tracebus.store._index.files import clear_from_indexes
from tracebus.store._index.selection import FilterError
from tracebus.store._program import program_name
from tracebus.store._run import Run

_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) *([kmgt]?)(i?)b?")


class PruneRule(Struct, frozen=True):
    """A run goes if it is too old, or else if it is the oldest while all are too large."""

    older_than: float | None = None  # In seconds.
    max_bytes: int | None = None
    labelled_too: bool = False


class DoomedRun(Struct, frozen=True):
    name: str
    ended: float
    bytes: int


class PrunePlan(Struct, frozen=True):
    """``spared`` counts the runs that the rule would have taken, by the reason for each."""

    doomed: list[DoomedRun]
    spared: Counter[str]
    bytes_left: int


def parse_size(text: str) -> int:
    found = _SIZE.fullmatch(text.strip().lower())
    if not found or found[0][-1].isdigit():  # A bare 5 was hardly meant as bytes.
        raise FilterError(f"{text!r} is no size. Give one such as 500MB, 5GB or 2GiB.")
    power = " kmgt".index(found[2] or " ")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def plan_pruning(
    directory: Path,
    rule: PruneRule,
    only: Container[str] | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> PrunePlan:
    """The runs that are not among *only* stay, but count toward the size."""
    folders = RunFolders(directory)
    names = folders.names()
    linked = _link_targets(folders.directory)
    runs: list[tuple[DoomedRun, str | None]] = []
    programs: dict[str, str] = {}
    needed_programs: set[str] = set()
    for done, name in enumerate(names, 1):
        path = folders.directory / name
        with contextlib.suppress(RunFolderError, OSError):
            if not path.is_symlink() and (path / STEPS).is_file():
                run = folders.load(name)
                why = "linked" if name in linked else _why_spared(run, rule)
                runs.append((DoomedRun(name, _last_active(run), _size(path)), why))
                if program := program_name(run):
                    programs[name] = program
                    # Only a run with an entry function replays without the rest of its program.
                    if why and not entry_steps(run.tree()):
                        needed_programs.add(program)
        progress(done, len(names))
    total = sum(run.bytes for run, _ in runs)
    doomed, spared = [], Counter[str]()
    for entry, why in sorted(runs, key=lambda pair: pair[0].ended):
        is_old = rule.older_than is not None and entry.ended < time.time() - rule.older_than
        is_too_much = rule.max_bytes is not None and total > rule.max_bytes
        if not (is_old or is_too_much) or (only is not None and entry.name not in only):
            continue
        if why:
            spared[why] += 1
        elif programs.get(entry.name) in needed_programs:
            spared["needed to replay another"] += 1
        else:
            doomed.append(entry)
            total -= entry.bytes
    return PrunePlan(doomed, spared, total)


def delete_runs(
    directory: Path, rule: PruneRule, doomed: list[DoomedRun]
) -> tuple[list[DoomedRun], list[str]]:
    """Those that went, and a message for each that could not."""
    folders, deleted, problems = RunFolders(directory), [], []
    try:
        for entry in doomed:
            try:
                if not _why_spared(folders.load(entry.name), rule):  # It may be labelled by now.
                    _delete(folders.directory / entry.name)
                    deleted.append(entry)
            except (RunFolderError, OSError) as error:
                problems.append(f"{entry.name} could not be deleted: {error}")
    finally:
        if deleted:
            clear_from_indexes(folders.directory, [entry.name for entry in deleted])
    return deleted, problems


def _why_spared(run: Run, rule: PruneRule) -> str | None:
    if run.status == "active":
        return "live"
    return "labelled" if run.labels and not rule.labelled_too else None


def _last_active(run: Run) -> float:
    return run.end_time.timestamp() if run.end_time else (run.path / STEPS).stat().st_mtime


def _link_targets(directory: Path) -> set[str]:
    """A link such as `baseline` says that somebody wants that run."""
    if not directory.is_dir():
        return set()
    with os.scandir(directory) as entries:
        targets = [Path(os.path.realpath(entry)) for entry in entries if entry.is_symlink()]
    inside = (path for path in targets if directory in path.parents)
    return {path.relative_to(directory).parts[0] for path in inside}


def _size(folder: Path) -> int:
    files = (os.path.join(root, name) for root, _, names in os.walk(folder) for name in names)
    return sum(os.lstat(file).st_size for file in files)


def _delete(folder: Path) -> None:
    """What makes it a run goes last, so that an interrupted deletion can be finished later."""
    for entry in sorted(folder.iterdir(), key=lambda path: path.name in (META, STEPS)):
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    folder.rmdir()
