"""The folder that a command watches."""

from pathlib import Path

from tracebus.cli._terminal import UserError
from tracebus.runs import trace_directory


def watched_folder(given: Path | None) -> Path:
    """The default folder may be missing until an agent runs. A named one is more likely a typo."""
    folder = trace_directory(given)
    if folder.is_file():
        raise UserError(f"{folder} is a file. Name the folder that holds the runs.")
    if given and not folder.exists():
        raise UserError(f"{folder} does not exist. Name the folder that holds the runs.")
    return folder.resolve()
