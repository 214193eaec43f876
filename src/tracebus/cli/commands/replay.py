import json
import os
import shlex
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from tracebus.cli._finding import named_run
from tracebus.cli._options import (
    AllowOption,
    CallOption,
    CommandArgument,
    DirectoryOption,
    IgnoreOption,
    JsonOption,
    LiveOption,
    RecordingArgument,
    ToolOption,
    run_and_command,
)
from tracebus.cli._terminal import UserError, complain, print_json
from tracebus.programs import (
    ProgramResult,
    describe_ending,
    refuse_replay,
    replay_call,
    replay_program,
    stored_program,
)
from tracebus.replayer import describe_files, describe_unused
from tracebus.store import (
    CallHeader,
    Run,
    entry_steps,
    load_run,
    stored_call,
    trace_directory,
)

_DIVERGED_EXIT_CODE = 1
_MOST_DIFFERING_LINES_SHOWN = 20


class OnMiss(StrEnum):
    RAISE = "raise"
    NEAREST = "nearest"
    LIVE = "live"


def command(
    run: RecordingArgument = None,
    program: CommandArgument = None,
    call: CallOption = None,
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
    live: LiveOption = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail if a recorded call is not made.")
    ] = False,
    ignore: IgnoreOption = None,
    allow: AllowOption = None,
    tool: ToolOption = None,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run an unchanged program while its tool and model calls return what RUN recorded.

    Exits with 1 if the program diverges from the recording, and otherwise with the program's own
    code. With --json, the program's output goes to standard error.

    \b
    Examples:
      tracebus replay
      tracebus replay a1b2 -- python agent.py
      tracebus replay a1b2 --call support:answer
      tracebus replay a1b2 --override 3='{"in_stock": 0}' --on-miss live
    """
    run, program = run_and_command(run, program, call)
    folder = trace_directory(directory)
    origin = named_run(run, folder, replays=False)
    options = {
        "ignore": ignore or [],
        "overrides": dict(map(_parse_override, override or ())),
        "live_from": live_from,
        "on_miss": on_miss.value,
        "live": live and live.value,
        "strict": strict,
        "allow": allow or [],
    }
    how: dict[str, Any] = {"directory": folder, "options": options, "tools": tool or ()}
    if call:
        result = replay_call(origin, call, quiet=as_json, **how)
    else:
        command = program or _enter_recorded_command(origin)
        result = replay_program(origin, command, quiet=as_json, **how)
    (_print_json_report if as_json else _print_report)(origin, result)
    code = result.exit_code if result.exit_code >= 0 else 128 - result.exit_code
    raise typer.Exit(_DIVERGED_EXIT_CODE if result.problems else code)


def _enter_recorded_command(origin: Run) -> list[str]:
    """The recorded command, if it is this user's. Changes to the folder in which it ran."""
    program = stored_program(origin)
    start = f"tracebus replay {shlex.quote(_nearby(origin.path))} --"
    if program is None and (entries := entry_steps(origin.tree())):
        call = shlex.quote(stored_call(entries[0], CallHeader).entry or "")
        raise UserError(
            f"{origin.id} holds no command. Call its entry function: {start}call {call}"
        )
    if program is None:
        raise UserError(
            f"{origin.id} was not made by `tracebus record`, so it holds no command. Say what "
            f"starts the agent, as in: {start} python agent.py"
        )
    refuse_replay(origin)
    if not program.is_signed:
        complain(
            f"error: The command in {origin.id} does not bear your signature, so it may be anyone's"
            " code. If you trust it, run:"
        )
        complain(f"  {start} {shlex.join(program.command)}")
        raise typer.Exit(2)
    os.chdir(program.folder_to_run_in or os.curdir)
    return program.command


def _nearby(path: Path) -> str:
    return min(str(path), os.path.relpath(path), key=len)


def _print_report(origin: Run, result: ProgramResult) -> None:
    findings = [f"drift: {drift}" for drift in result.drifts]
    findings += [f"diverged: {problem}" for problem in result.problems]
    for line in "\n".join(findings).splitlines():
        complain(line)
    if not result.problems:
        if result.unused:
            complain(f"warning: {describe_unused(result.unused)}")
        _print_comparison(result)
        _print_some(result.run_differences(), prefix="")
        _print_some(result.doubts, prefix="warning: ")
    if result.files_written:
        complain(f"warning: {describe_files(result.files_written)}")
    # Of a program's several runs, the one that was asked for, if it has a replay of its own.
    asked_for = [pair for pair in result.pairs if pair[0].name == origin.path.name]
    for recorded, replayed in (asked_for or result.pairs)[:1]:
        old, new = load_run(recorded).id, replayed.name
        complain(f"Replayed {old} as {new}. Compare: tracebus diff {old} {new}")


def _print_comparison(result: ProgramResult) -> None:
    if result.recorded_exit_code is None:
        return
    difference = result.output_difference()
    same_ending = result.exit_code == result.recorded_exit_code
    if not (difference or result.recorded_output):
        complain("Nothing was printed through sys.stdout outside a call, so no output is compared.")
    elif same_ending and not difference:
        return complain("The output and the exit code are as recorded.")
    elif difference:
        complain("The output differs from the recording:")
        _print_some(difference, prefix="  ")
    else:
        complain("The output is as recorded.")
    ending, recorded = map(describe_ending, (result.exit_code, result.recorded_exit_code))
    complain(
        "The exit code is as recorded."
        if same_ending
        else f"The program ended with {ending}, but the recording with {recorded}."
    )


def _print_some(lines: Sequence[str], prefix: str) -> None:
    for line in lines[:_MOST_DIFFERING_LINES_SHOWN]:
        complain(prefix + line)
    if more := len(lines[_MOST_DIFFERING_LINES_SHOWN:]):
        complain(f"{prefix}and {more} more lines")


def _print_json_report(origin: Run, result: ProgramResult) -> None:
    code, can_compare = result.exit_code, result.recorded_exit_code is not None
    difference = result.output_difference()
    print_json(
        {
            "replay_of": origin.id,
            "runs": result.runs,
            "exit_code": code if code >= 0 else 128 - code,
            "diverged": bool(result.problems),
            "problems": result.problems,
            "drifts": result.drifts,
            "files_written": result.files_written,
            "unused": [{"step_id": step.step_id, "name": step.name} for step in result.unused],
            "made_no_call": result.made_no_call,
            "same_output": not difference if can_compare else None,
            "output_difference": difference,
            "run_differences": result.run_differences(),
            "doubts": result.doubts,
            "same_exit_code": code == result.recorded_exit_code if can_compare else None,
        }
    )


def _parse_override(text: str) -> tuple[int, Any]:
    step, _, value = text.partition("=")
    try:
        return int(step.strip().removeprefix("#")), json.loads(value)
    except ValueError as error:
        raise UserError(
            f"--override {text!r} is not STEP=JSON ({error}). Text needs its quotes: 3='\"yes\"'."
        ) from error
