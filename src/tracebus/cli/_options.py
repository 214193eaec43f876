"""Arguments and options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tracebus.cli._terminal import UserError
from tracebus.store import RunFolders, find_run, trace_directory

RunArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="RUN", help="A run's folder, or the start of its id. Default: the latest run."
    ),
]
DirectoryArgument = Annotated[
    Path | None,
    typer.Argument(
        metavar="DIR", help="The folder of runs, or one run. Default: TRACEBUS_DIR, or ./traces."
    ),
]
DirectoryOption = Annotated[
    Path | None,
    typer.Option(
        "--dir", metavar="DIR", help="The folder of runs. Default: TRACEBUS_DIR, or ./traces."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
ToolOption = Annotated[
    list[str] | None,
    typer.Option(metavar="MODULE:NAME", help="A function that a replay holds back. Repeatable."),
]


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
