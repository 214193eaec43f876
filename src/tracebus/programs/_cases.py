"""The cases among a program's runs, and which run of a replay repeats which of them.

Each run of a program is a *case*, except for its *helpers*: runs of child processes that have
neither a `case` in their metadata nor an entry function. A pool shares its work out differently
each time, so helpers count only together, as a part of the program's first run.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from pathlib import Path

from tracebus.analysis import Subject, case_of
from tracebus.programs._stored import RecordedProgram, stored_program
from tracebus.store import Run, RunFolderError, entry_steps, load_run, program_name, run_metadata


def program_cases(program: RecordedProgram) -> list[Run]:
    """Those that a replay repeats, in order."""
    runs = program.replayed_runs()
    return runs[:1] + [run for run in runs[1:] if not _is_helper(run)]


def failure_of(run: Run) -> str | None:
    """What *run* failed with, if it has."""
    if run.status != "failure":
        return None
    if run.error:
        return f"{run.error.type}: {run.error.message}"
    return str(run.meta.get("termination_reason") or "the status failure")


def _is_helper(run: Run) -> bool:
    metadata = run_metadata(run)
    return "parent_run" in metadata and "case" not in metadata and not entry_steps(run.tree())


def pair_cases(recorded: list[Run], replayed: list[Run]) -> list[tuple[Run, Run]]:
    """By their `case` or input, since runs that overlap open in any order. Then by order."""
    if len(recorded) == len(replayed) == 1:
        return [(recorded[0], replayed[0])]
    waiting: dict[object, deque[Run]] = defaultdict(deque)
    for run in replayed:
        waiting[case_of(Subject(run))].append(run)
    replay_of: dict[Path, Run] = {}
    for run in recorded:
        if alike := waiting[case_of(Subject(run))]:
            replay_of[run.path] = alike.popleft()
    # An input may hold the time or a fresh id. A `case` is the program's own word, and decides.
    paired = {*replay_of, *(run.path for run in replay_of.values())}
    old, new = (
        [run for run in side if run.path not in paired and "case" not in run_metadata(run)]
        for side in (recorded, replayed)
    )
    replay_of |= {origin.path: run for origin, run in zip(old, new, strict=False)}
    pairs = [(run, replay_of[run.path]) for run in recorded if run.path in replay_of]
    # A program that crashes as it starts has only the run that holds its error.
    return pairs or list(zip(recorded[:1], replayed[:1], strict=False))


def helpers_of(run: Run, *, as_replayed: bool = False) -> list[Path]:
    """Empty unless *run* is a program's first. A run that cannot be read may have been one.

    *as_replayed* leaves out those of processes that a tool started, which a replay does not.
    """
    program = stored_program(run) if program_name(run) == run.path.name else None
    if not (program and program.processes and program.processes[0].runs):
        return []
    processes = program.replayed_processes() if as_replayed else program.processes
    paths = (Path(program.folder, name) for each in processes if each.parent for name in each.runs)
    return list(filter(_may_be_helper, paths))


def run_helped_by(run: Run) -> Run:
    """The first run of its program, if *run* is a helper. Otherwise *run* itself."""
    first = run.path.parent / (program_name(run) or run.path.name)
    return load_run(first) if _is_helper(run) and first.is_dir() else run


def _may_be_helper(path: Path) -> bool:
    try:
        return _is_helper(load_run(path))
    except RunFolderError:
        return True


def cases_by_program(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    """For each program's first run, the cases that *paths* stand for. Other runs stand alone."""
    chosen: dict[Path, dict[Path, None]] = defaultdict(dict)
    names: dict[Path, set[str]] = {}
    for path in paths:
        try:
            first = path.parent / (program_name(load_run(path)) or path.name)
            if first not in names and (program := stored_program(load_run(first))):
                names[first] = {run.path.name for run in program_cases(program)}
        except RunFolderError:
            first = path
        first = first if first in names else path
        chosen[first][path if path.name in names.get(first, ()) else first] = None
    return {first: list(cases) for first, cases in chosen.items()}
