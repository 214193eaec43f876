"""Arguments and options that several commands share."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tracebus import store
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
RecordingArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="RUN",
        help="A run's folder, or the start of its id. Default: the latest that is no replay.",
    ),
]
CommandArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="-- COMMAND", help="What starts the agent. Default: the recorded command."
    ),
]
CallOption = Annotated[
    str | None,
    typer.Option(metavar="MODULE:NAME", help="The entry function to call with the run's input."),
]
IgnoreOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY", help="A key of an argument or a result that may differ. Repeatable."
    ),
]
AllowOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="HOST[:PORT]|PROGRAM",
        help="A connection or a program that may happen for real. Repeatable.",
    ),
]
OlderThanOption = Annotated[
    str | None, typer.Option(metavar="AGE", help="Delete runs that ended this long ago, as in 30d.")
]
MaxSizeOption = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="Delete the oldest runs until all fit into this, as in 5GB."),
]


class LiveCalls(StrEnum):
    MODELS = "models"


LiveOption = Annotated[
    LiveCalls | None,
    typer.Option(case_sensitive=False, help="Ask the real model, with tools held back."),
]


def prune_rule(
    older_than: str | None, max_size: str | None, *, labelled_too: bool = False
) -> "store.PruneRule | None":
    if older_than is None and max_size is None:
        return None
    try:
        age = None if older_than is None else store.parse_age(older_than)
        size = None if max_size is None else store.parse_size(max_size)
    except store.FilterError as error:
        raise UserError(str(error)) from None
    return store.PruneRule(age, size, labelled_too)


def run_and_command(
    run: str | None, program: list[str] | None, call: str | None
) -> tuple[str | None, list[str]]:
    """The parser drops the ``--``, and so takes the command's first word for a missing RUN."""
    after_dashes = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    if after_dashes == [run, *(program or ())]:
        run, program = None, after_dashes
    if call and program:
        raise UserError("Give either --call or a command, not both.")
    return run, program or []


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
