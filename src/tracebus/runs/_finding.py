"""Where runs are kept, and finding one among them."""

import os
from pathlib import Path

from tracebus.runs._format import META, RunFolderError
from tracebus.runs._run import Run, load_resolved, load_run


def trace_directory(given: str | os.PathLike[str] | None = None) -> Path:
    """Absolute, so that a later change of working folder does not move a run."""
    return Path(given or os.environ.get("TRACEBUS_DIR") or "traces").expanduser().absolute()


def list_runs(directory: Path) -> tuple[list[Run], dict[Path, RunFolderError]]:
    """The runs in *directory*, latest first, and the folders among them that cannot be read."""
    runs: list[Run] = []
    damaged: dict[Path, RunFolderError] = {}
    resolved = Path(os.path.realpath(directory))
    for name in run_folder_names(directory):
        folder = resolved / name
        try:
            runs.append(load_run(folder) if os.path.islink(folder) else load_resolved(folder))
        except RunFolderError as error:
            damaged[directory / name] = error
    runs.sort(key=lambda run: run.start_time.timestamp() if run.start_time else 0, reverse=True)
    return runs, damaged


def find_run(reference: str | None, directory: Path) -> Run:
    """*reference* is a path, the start of an id with or without ``run_``, or None: the latest."""
    if not reference:
        runs, damaged = list_runs(directory)
        if runs:
            return runs[0]
        raise next(iter(damaged.values()), None) or RunFolderError(
            f"There are no runs in {directory}. Record one with acp.init() or acp.session(), or "
            "name another folder with --dir or TRACEBUS_DIR."
        )
    if os.path.exists(reference) or Path(reference).name != reference:
        return load_run(reference)
    wanted = reference.lower().removeprefix("run_")
    names = run_folder_names(directory)
    ids = {directory / name: name.lower().removeprefix("run_") for name in names}
    matches = [folder for folder, name in ids.items() if name == wanted] or [
        folder for folder, name in ids.items() if name.startswith(wanted)
    ]
    if len(matches) == 1:
        return load_run(matches[0])
    if not matches:
        raise RunFolderError(
            f"No run in {directory} has an id that starts with {reference!r}. "
            "`tracebus ls` lists the runs."
        )
    shown = ", ".join(folder.name for folder in matches[:5])
    raise RunFolderError(
        f"{len(matches)} runs have an id that starts with {reference!r} ({shown}"
        f"{', ...' if len(matches) > 5 else ''}). Give more of the id."
    )


def run_folder_names(directory: Path) -> list[str]:
    """Sorted. It includes the runs that cannot be read."""
    try:
        with os.scandir(directory) as entries:
            return sorted(entry.name for entry in entries if _looks_like_a_run(entry))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise RunFolderError(
            f"{directory} cannot be listed: {error.strerror}. Name the folder that holds the runs."
        ) from error


def _looks_like_a_run(entry: os.DirEntry[str]) -> bool:
    # Only a link needs a system call to tell whether it is a folder, and that call can fail.
    if entry.name.startswith("run_") and (
        os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
    ):
        return True
    return os.path.exists(os.path.join(entry, META))
