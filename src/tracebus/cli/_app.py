"""The parser. Each module in ``commands`` defines one subcommand, as ``command``."""

import importlib
import io
import pkgutil
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tracebus.cli._terminal import UserError, complain
from tracebus.programs import ProgramError
from tracebus.sinks import ForwardingError
from tracebus.store import RunFolderError

_USER_ERROR_EXIT_CODE = 2


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tracebus {version('tracebus')}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Record an agent, replay it offline, and inspect its runs."""


def build_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """If *arguments* start with a command, no other is imported: some are slow to load."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_program)
    commands = importlib.import_module(f"{__package__}.commands")
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [name for name in arguments[:1] if name in names] or names:
        app.command(name)(importlib.import_module(f".{name}", commands.__name__).command)
    return app


def run_app() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A trace holds any text; a locale may not.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app(sys.argv[1:])(prog_name="tracebus")
    except (UserError, ProgramError, RunFolderError, ForwardingError) as error:
        complain(f"error: {error}")
    except ValueError as error:
        from tracebus.analysis import PriceFileError  # Only now, since few commands need the room.

        if not isinstance(error, PriceFileError):
            raise
        complain(f"error: {error}")
    except (MemoryError, RecursionError):
        complain("error: The run is too large for the memory at hand, or nested too deeply.")
    sys.exit(_USER_ERROR_EXIT_CODE)
