"""Replaying a whole program, and comparing how it ends with the recording."""

import difflib
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
from tracebus.programs._storing import store_program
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
from tracebus.store import Run, Step, load_run


@dataclass(kw_only=True)
class ProgramResult:
    """How a replay went. The programs are None for a run that `tracebus record` has not made."""

    exit_code: int
    runs: list[str]
    problems: list[str]
    drifts: list[str]
    unused: list[Step]
    recorded: RecordedProgram | None
    replayed: RecordedProgram | None
    files_written: list[str]
    generated: list[GeneratedValues]
    recorded_period: Period

    def output_difference(self) -> list[str]:
        """The lines of a unified diff, from the recorded output to the replay's."""
        assert self.recorded and self.replayed
        before, after = self.recorded.lines_outside_calls(), self.replayed.lines_outside_calls()
        for index, (old, new) in enumerate(zip(before, after, strict=False)):
            if old != new and self._differs_only_in_generated_values(old, new):
                after[index] = old
        return list(difflib.unified_diff(before, after, lineterm="", n=1))[2:]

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
) -> ProgramResult:
    """Run *command* against *origin*. *options* are the other fields of ``ProgramReplay``."""
    program = stored_program(origin)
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
        if program:
            request = _request(origin, program, command, directory, tools, quiet)
            launch = Launch(scratch, request)
            if not replay.may_go_live:
                environment = variables_for_replay(program.variables) | environment
            environment = launch.environment(environment)
        try:
            exit_code = supervise(command, environment, quiet=quiet)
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
    runs, replayed = report.runs, None
    if program:
        for process in reports.processes.values():
            process.own_run = next((run for run in process.runs if run in report.own_runs), None)
        runs = store_program(request, reports, exit_code)
        replayed = stored_program(load_run(runs[0]))
    used = set(report.used)
    unused = [call.step for call in expected if (call.run.id, call.step.step_id) not in used]
    if replay.strict and unused and not report.problems:
        report.problems.append(describe_unused(unused))
    return ProgramResult(
        exit_code=exit_code,
        runs=runs,
        problems=report.problems,
        drifts=report.drifts,
        unused=unused,
        recorded=program,
        replayed=replayed,
        files_written=changed_files(report.files, [scratch, *report.runs]),
        generated=report.generated,
        recorded_period=period,
    )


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
