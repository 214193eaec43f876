"""Replaying a whole program, and comparing how it ends with the recording."""

import difflib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tracebus.analysis import find_unrecorded
from tracebus.programs._cases import pair_cases, program_cases
from tracebus.programs._endings import ending_difference, endings_of
from tracebus.programs._entries import calling_command, calls_to_repeat, why_unrepeatable
from tracebus.programs._launch import (
    Launch,
    LaunchRequest,
    ProgramError,
    cannot_start,
    identity_of,
    isolating_flag,
    why_unhooked,
)
from tracebus.programs._report import ProcessReports
from tracebus.programs._stored import RecordedProgram, stored_program
from tracebus.programs._storing import name_origin, store_program
from tracebus.programs._supervising import supervise
from tracebus.programs._variables import variables_for_replay
from tracebus.replayer import (
    GeneratedValues,
    Period,
    ProgramReplay,
    ReplayError,
    changed_files,
    describe_unused,
)
from tracebus.store import (
    CallHeader,
    Run,
    Step,
    entry_result,
    entry_steps,
    load_run,
    printable,
    replay_origin,
    stored_call,
    walk,
)

# Runs a command in an environment, with its output discarded, and gives its exit code.
Start = Callable[[Sequence[str], Mapping[str, str]], int]


@dataclass(kw_only=True)
class ProgramResult:
    """How a replay went. The outputs are None where the recording has none to compare."""

    exit_code: int
    runs: list[str]
    pairs: list[tuple[Path, Path]]  # A recorded run, and the run that repeats it.
    problems: list[str]
    diverged_runs: dict[str, str]  # The first problem in each.
    drifts: list[str]
    unused: list[Step]
    files_written: list[str]
    generated: list[GeneratedValues]
    recorded_period: Period
    recorded_exit_code: int | None = None
    recorded_output: list[str] | None = None
    output: list[str] | None = None
    recorded_cases: Sequence[Run] = ()  # Empty unless a whole program was replayed.
    ignore: Sequence[str] = ()
    made_no_call: bool = False  # Although the recording has some.
    doubts: Sequence[str] = ()  # What the comparison cannot tell.

    @property
    def is_as_recorded(self) -> bool:
        """Whether it made the same calls and ended in the same way, but for generated values."""
        if self.exit_code != self.recorded_exit_code or self.problems or self.drifts or self.unused:
            return False
        return not (self.output_difference() or self.run_differences())

    def output_difference(self) -> list[str]:
        """The lines of a unified diff, from the recorded output to the replay's."""
        before, after = self.recorded_output or [], list(self.output or ())
        for index, (old, new) in enumerate(zip(before, after, strict=False)):
            if old != new and self._differs_only_in_generated_values(old, new):
                after[index] = old
        return list(difflib.unified_diff(before, after, lineterm="", n=1))[2:]

    def run_differences(self) -> list[str]:
        """A line for each run that ends otherwise, which the program may have kept to itself."""
        lines = []
        for recorded in self.recorded_cases:
            if recorded.path not in self._endings:
                lines.append(f"{recorded.id} was not opened again.")
            elif difference := self._ending_difference(recorded.path):
                before, after = difference
                lines.append(f"{recorded.id} ended with {before}, but its replay with {after}.")
        return lines

    def runs_with_same_results(self) -> list[str]:
        """The names of those that have results, which differ in generated values at most."""
        if self.exit_code != self.recorded_exit_code or self.output_difference():
            return []
        return [
            path.name
            for path, (recorded, _) in self._endings.items()
            if recorded and not self._ending_difference(path)
        ]

    @cached_property
    def _endings(self) -> dict[Path, tuple[list[str], list[str]]]:
        """For each recorded case that has a replay, its endings and those of the replay."""
        replays, ignore = dict(self.pairs), self.ignore
        return {
            run.path: (endings_of(run, ignore), endings_of(load_run(replays[run.path]), ignore))
            for run in self.recorded_cases
            if run.path in replays
        }

    def _ending_difference(self, path: Path) -> list[str]:
        return ending_difference(*self._endings[path], self._differs_only_in_generated_values)

    def _differs_only_in_generated_values(self, recorded: str, live: str) -> bool:
        comparers = (values.comparer(live) for values in self.generated)
        return any(compare(recorded, self.recorded_period) is not None for compare in comparers)


def replay_program(
    origin: Run,
    command: Sequence[str],
    *,
    directory: Path,
    options: Mapping[str, Any],
    tools: Iterable[str] = (),
    quiet: bool = False,
    start: Start | None = None,
) -> ProgramResult:
    """Run *command* against *origin*. *options* are the other fields of ``ProgramReplay``."""
    program = stored_program(origin)
    result = _replay(origin, program, command, directory, options, tools, quiet, start)
    if program and (replayed := stored_program(load_run(result.runs[0]))):
        result.recorded_exit_code = program.exit_code
        result.recorded_output = program.lines_outside_calls()
        result.output = replayed.lines_outside_calls()
        result.recorded_cases = cases = program_cases(program)
        pairs = pair_cases(cases, program_cases(replayed))
        result.pairs = [(recorded.path, repeated.path) for recorded, repeated in pairs]
        for recorded, repeated in pairs:
            if replay_origin(repeated) != recorded.id:
                name_origin(str(repeated.path), recorded.id)
    return result


def replay_call(
    origin: Run,
    reference: str,
    *,
    directory: Path,
    options: Mapping[str, Any],
    tools: Iterable[str] = (),
    quiet: bool = False,
    start: Start | None = None,
) -> ProgramResult:
    """Call an entry function against *origin* alone, though that may be one run of a server's."""
    program = stored_program(origin)
    command = calling_command(origin, reference, [*(program.tools if program else ()), *tools])
    variables = program.variables if program else {}
    result = _replay(origin, None, command, directory, options, (), quiet, start, variables)
    recorded = calls_to_repeat(origin, reference)
    replayed = [step for path in result.runs for step in entry_steps(load_run(path).tree())]
    unrepeatable = why_unrepeatable(origin, reference)
    has_failed = origin.status == "failure" and not unrepeatable
    result.recorded_exit_code = int(has_failed or any(s.status == "failure" for s in recorded))
    result.made_no_call &= any(_is_call(step) for step, _ in walk(recorded))
    result.doubts = [*filter(None, [unrepeatable]), *_not_compared(recorded)]
    result.recorded_output, result.output = _outcomes(recorded), _outcomes(replayed)
    return result


def _not_compared(entries: list[Step]) -> list[str]:
    found = (each for step in entries for each in find_unrecorded(entry_result(step), "result"))
    return [printable(f"{path} could not be compared: {why}.") for path, why in found]


def _outcomes(entries: list[Step]) -> list[str]:
    texts = (
        f"raised {step.error.type}: {step.error.message}"
        if step.error
        else json.dumps(entry_result(step), ensure_ascii=False, indent=2)
        for step in entries
    )
    return [line for text in texts for line in text.splitlines()]


def _replay(
    origin: Run,
    program: RecordedProgram | None,
    command: Sequence[str],
    directory: Path,
    options: Mapping[str, Any],
    tools: Iterable[str],
    quiet: bool,
    start: Start | None,
    variables: Mapping[str, str | None] | None = None,
) -> ProgramResult:
    if program and (flag := isolating_flag(command)):
        raise ProgramError(
            f"With {flag}, Python would not load tracebus, and the tools would run. Leave it out."
        )
    with tempfile.TemporaryDirectory(prefix="tracebus-replay-") as scratch:
        replay = ProgramReplay(
            runs=[str(run.path) for run in (program.replayed_runs() if program else [origin])],
            trace_dir=str(directory),
            report_file=str(Path(scratch, "report.jsonl")),
            program_start=program.processes[0].started if program else None,
            **options,
        )
        try:
            expected, period = replay.expected_calls()  # Refuses a mistake before anything runs.
        except (ValueError, ReplayError) as error:
            raise ProgramError(str(error)) from error
        Path(replay.report_file).touch()
        environment = replay.environment()
        if not replay.may_go_live:
            stored = program.variables if program else variables or {}
            environment = variables_for_replay(stored) | environment
        if program:
            request = _request(origin, program, command, directory, tools, quiet)
            if start:
                device = os.stat(os.devnull)
                request["stdout"] = [device.st_dev, device.st_ino]
            launch = Launch(scratch, request)
            environment = launch.environment(environment)
        try:
            exit_code = (start or partial(supervise, quiet=quiet))(command, environment)
        except OSError as error:
            raise ProgramError(cannot_start(command, error)) from error
        report = replay.report()
        reports = ProcessReports(launch.report() if program else [])
    if program and not (report.joined and reports.processes):
        raise ProgramError(f"Nothing was replayed. {why_unhooked(command, reports.unhooked)}")
    if not report.joined:
        raise ProgramError(
            f"{command[0]} ended with code {exit_code} without importing tracebus, so nothing was "
            "replayed. Start the agent with the Python that has tracebus installed."
        )
    runs = report.runs
    if program:
        for process in reports.processes.values():
            process.own_run = next((run for run in process.runs if run in report.own_runs), None)
        runs = store_program(request, reports, exit_code)
    used = set(report.used)
    unused = [call.step for call in expected if (call.run.id, call.step.step_id) not in used]
    if replay.strict and unused and not report.problems:
        report.problems.append(describe_unused(unused))
    return ProgramResult(
        exit_code=exit_code,
        runs=runs,
        pairs=[(origin.path, Path(run)) for run in runs[:1]],
        problems=report.problems,
        diverged_runs=report.diverged_runs,
        drifts=report.drifts,
        unused=unused,
        files_written=changed_files(report.files, [scratch, *report.runs]),
        generated=report.generated,
        recorded_period=period,
        ignore=replay.ignore,
        made_no_call=not (used or _have_calls(runs)) and _have_calls(replay.runs),
    )


def _have_calls(runs: Iterable[str]) -> bool:
    return any(_is_call(step) for path in runs for step in load_run(path).steps())


def _is_call(step: Step) -> bool:
    return stored_call(step, CallHeader).kind is not None


def _request(
    origin: Run,
    program: RecordedProgram,
    command: Sequence[str],
    directory: Path,
    tools: Iterable[str],
    quiet: bool,
) -> LaunchRequest:
    return LaunchRequest(
        replay_of=origin.id,
        command=list(command),
        working_directory=os.getcwd(),
        directory=str(directory),
        tools=list(dict.fromkeys([*program.tools, *tools])),
        hash_seed=program.hash_seed,
        random_seed=program.random_seed,
        stdout=identity_of(2 if quiet else 1),
        allows_unhooked=program.has_unhooked,
    )
