"""The ``tracebus`` command. Each module in ``commands`` defines one subcommand, as ``command``."""

import importlib
import io
import pkgutil
import sys
from typing import Annotated

import typer

from tracebus.cli import commands
from tracebus.cli._terminal import UserError, complain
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
    """Inspect the runs that your agents recorded."""


def _build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_program)
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(
            importlib.import_module(f".{module.name}", commands.__name__).command
        )
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A trace holds any text; a locale may not.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _build_app()(prog_name="tracebus")
    except (UserError, RunFolderError, ForwardingError) as error:
        complain(f"error: {error}")
    except (MemoryError, RecursionError):
        complain("error: The run is too large for the memory at hand, or nested too deeply.")
    sys.exit(_USER_ERROR_EXIT_CODE)
