from typing import Annotated

import typer

from tracebus.cli._options import DirectoryOption, ToolOption
from tracebus.programs import exit_with, record


def command(
    program: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="What starts the agent.")
    ],
    tool: ToolOption = None,
    directory: DirectoryOption = None,
) -> None:
    """Run an unchanged Python program, and record its model calls, tool calls and output.

    The program's output, exit code, signals and terminal are as without this command.

    \b
    Examples:
      tracebus record -- python agent.py
      tracebus record --tool billing:refund -- uv run -m support
    """
    exit_with(record(program, str(directory or ""), tool or []))
