"""The folder that a command watches."""

import os
from pathlib import Path

from tracebus.cli._terminal import UserError
from tracebus.store import RunFolders, find_run, trace_directory


def watched_folder(argument: Path | None, option: Path | None) -> Path:
    """The default folder may be missing until an agent runs. A named one is more likely a typo."""
    given = argument or option
    folder = trace_directory(given)
    if os.path.isfile(folder):
        raise UserError(f"{folder} is a file. Name the folder that holds the runs.")
    if not given or os.path.exists(folder):
        return folder.resolve()
    runs = trace_directory(option)
    if argument and RunFolders(runs).starting_with(str(argument)):
        return find_run(str(argument), runs).path
    raise UserError(f"{folder} does not exist. Name the folder that holds the runs.")
