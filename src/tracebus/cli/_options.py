"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
