"""Where runs are kept, and finding one among them."""

import os
from pathlib import Path

from tracebus.runs._format import META, RunFolderError
from tracebus.runs._run import Run, load_run


def trace_directory(given: str | os.PathLike[str] | None = None) -> Path:
    """Absolute, so that a later change of working folder does not move a run."""
    return Path(given or os.environ.get("TRACEBUS_DIR") or "traces").expanduser().absolute()


def list_runs(directory: Path) -> tuple[list[Run], dict[Path, RunFolderError]]:
    """The runs in *directory*, latest first, and the folders among them that cannot be read."""
    runs: list[Run] = []
    damaged: dict[Path, RunFolderError] = {}
    for folder in _run_folders(directory):
        try:
            runs.append(load_run(folder))
        except RunFolderError as error:
            damaged[folder] = error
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
    ids = {folder: folder.name.lower().removeprefix("run_") for folder in _run_folders(directory)}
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
    names = ", ".join(folder.name for folder in matches[:5])
    raise RunFolderError(
        f"{len(matches)} runs have an id that starts with {reference!r} ({names}"
        f"{', ...' if len(matches) > 5 else ''}). Give more of the id."
    )


def _run_folders(directory: Path) -> list[Path]:
    try:
        folders = sorted(directory.iterdir())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise RunFolderError(
            f"{directory} cannot be listed: {error.strerror}. Name the folder that holds the runs."
        ) from error
    return [
        folder
        for folder in folders
        if os.path.exists(folder / META) or (folder.name.startswith("run_") and folder.is_dir())
    ]
