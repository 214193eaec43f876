import json
import signal
import subprocess
import sys
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from tracebus.cli._options import DirectoryOption, JsonOption
from tracebus.cli._terminal import UserError, complain, print_json
from tracebus.replayer import ProgramReplay, ReplayError, describe_unused
from tracebus.store import find_run, trace_directory

_DIVERGED_EXIT_CODE = 1


class OnMiss(StrEnum):
    RAISE = "raise"
    LIVE = "live"


def command(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's folder, or the start of its id.")
    ],
    program: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="What starts the agent.")
    ],
    override: Annotated[
        list[str] | None,
        typer.Option(metavar="STEP=JSON", help="Give a step another result. Repeatable."),
    ] = None,
    live_from: Annotated[
        int | None, typer.Option(metavar="STEP", help="Run for real from this step on.")
    ] = None,
    on_miss: Annotated[
        OnMiss, typer.Option(case_sensitive=False, help="What a call with no recording does.")
    ] = OnMiss.RAISE,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="An argument that need not match. Repeatable."),
    ] = None,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run an unchanged program while its tool and model calls return what RUN recorded.

    Exits with 1 if the program diverges from the recording, and otherwise with the program's own
    code. With --json, the program's output goes to standard error.

    \b
    Examples:
      tracebus replay a1b2 -- python agent.py
      tracebus replay a1b2 --override 3='{"in_stock": 0}' --on-miss live -- python agent.py
    """
    folder = trace_directory(directory)
    origin = find_run(run, folder)
    with tempfile.TemporaryDirectory(prefix="tracebus-replay-") as scratch:
        request = ProgramReplay(
            run=str(origin.path),
            trace_dir=str(folder),
            report_file=str(Path(scratch, "report.jsonl")),
            ignore=ignore or [],
            overrides=dict(map(_parse_override, override or ())),
            live_from=live_from,
            on_miss="live" if on_miss is OnMiss.LIVE else "raise",
        )
        try:
            expected = request.replayer().unused  # Also refuses a mistake before anything runs.
        except (ValueError, ReplayError) as error:
            raise UserError(str(error)) from error
        Path(request.report_file).touch()
        exit_code = _run(program, request.environment(), quiet=as_json)
        report = request.report()
    if not report.joined:
        raise UserError(
            f"{program[0]} ended with code {exit_code} without importing tracebus, so nothing was "
            "replayed. Start the agent with the Python that has tracebus installed."
        )
    used = set(report.used)
    unused = [step for step in expected if step.step_id not in used]
    if as_json:
        print_json(
            {
                "replay_of": origin.id,
                "runs": report.runs,
                "exit_code": exit_code,
                "diverged": bool(report.problems),
                "problems": report.problems,
                "unused": [{"step_id": step.step_id, "name": step.name} for step in unused],
            }
        )
    else:
        for line in "\n".join(f"diverged: {problem}" for problem in report.problems).splitlines():
            complain(line)
        if unused and not report.problems:
            complain(f"warning: {describe_unused(unused)}")
        for path in report.runs:
            name = Path(path).name
            complain(f"Replayed {origin.id} as {name}. Compare: tracebus diff {origin.id} {name}")
    raise typer.Exit(_DIVERGED_EXIT_CODE if report.problems else exit_code)


def _parse_override(text: str) -> tuple[int, Any]:
    step, _, value = text.partition("=")
    try:
        return int(step.strip().removeprefix("#")), json.loads(value)
    except ValueError as error:
        raise UserError(
            f"--override {text!r} is not STEP=JSON ({error}). Text needs its quotes: 3='\"yes\"'."
        ) from error


def _run(program: list[str], environment: dict[str, str], *, quiet: bool) -> int:
    # Ctrl-C reaches the program too, which decides when to end.
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        code = subprocess.call(program, env=environment, stdout=sys.stderr if quiet else None)
    except OSError as error:
        raise UserError(
            f"{program[0]!r} cannot be started: {error.strerror}. Give the whole command, without "
            "quotes around it, as in: -- python agent.py"
        ) from error
    return code if code >= 0 else 128 - code
