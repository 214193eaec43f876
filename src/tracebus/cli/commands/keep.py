import re
from pathlib import Path
from typing import Annotated

import typer

from tracebus.cli._finding import named_run
from tracebus.cli._options import (
    CallOption,
    CommandArgument,
    DirectoryOption,
    RecordingArgument,
    run_and_command,
)
from tracebus.cli._terminal import UserError
from tracebus.programs import keep
from tracebus.store import trace_directory


def command(
    name: Annotated[str, typer.Option(help="The test's name, such as refund_twice.")],
    run: RecordingArgument = None,
    program: CommandArgument = None,
    call: CallOption = None,
    tests: Annotated[Path, typer.Option(metavar="DIR", help="The folder of tests.")] = Path(
        "tests"
    ),
    force: Annotated[bool, typer.Option("--force", help="Replace a test of that name.")] = False,
    directory: DirectoryOption = None,
) -> None:
    """Make a pytest test of RUN, which replays it with no key and no network.

    The test of a failed run is red until the code is fixed. That of a good run expects the same
    output and calls.

    \b
    Examples:
      tracebus keep --name refund_twice
      tracebus keep a1b2 --name wrong_total --call support:answer
    """
    name = re.sub(r"[- ]", "_", name).removeprefix("test_")
    if not re.fullmatch(r"\w{1,90}", name, re.ASCII):
        raise UserError(
            "--name takes up to 90 letters, digits and underscores, as in refund_twice."
        )
    run, program = run_and_command(run, program, call)
    folder = trace_directory(directory)
    origin = named_run(run, folder, replays=False)
    try:
        kept = keep(origin, name, tests, command=program, call=call, force=force)
    except OSError as error:
        raise UserError(f"The test cannot be written: {error}") from error
    expects = "is red until the run succeeds" if kept.has_failed else "expects the same again"
    print(f"Wrote {kept.file}, which {expects}. Run it: pytest {kept.file}")
    print(
        f"Its recording is in {kept.recording}. Secrets are masked; read it before you commit it."
    )
