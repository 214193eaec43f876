"""Replaying a whole program: what `tracebus replay` tells it, and what it reports back."""

import atexit
import os
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from tracebus.recorder import REPLAY_VARIABLE, Recording, ReplayError
from tracebus.replayer._replayer import Replayer
from tracebus.store import load_run

E = TypeVar("E", bound=ReplayError)


class ProgramReport(msgspec.Struct):
    """What the program's processes have said, each a line at a time, since any may die."""

    joined: bool = False
    runs: list[str] = []
    problems: list[str] = []
    used: list[int] = []


class ProgramReplay(msgspec.Struct, kw_only=True):
    run: str
    trace_dir: str
    report_file: str
    ignore: list[str]
    overrides: dict[int, Any]
    live_from: int | None
    on_miss: Literal["raise", "live"]

    def environment(self) -> dict[str, str]:
        """Overrides can be larger than a variable may be, so it only names a file."""
        path = Path(self.report_file).with_name("replay.json")
        path.write_bytes(msgspec.json.encode(self))
        return {**os.environ, REPLAY_VARIABLE: str(path)}

    def replayer(self) -> Replayer:
        return _ReportingReplayer(self)

    def report(self) -> ProgramReport:
        whole = ProgramReport()
        for line in Path(self.report_file).read_bytes().splitlines():
            part = msgspec.json.decode(line, type=ProgramReport)
            whole.joined |= part.joined
            whole.runs += part.runs
            whole.problems += part.problems
            whole.used += part.used
        return whole


class _ReportingReplayer(Replayer):
    def __init__(self, request: ProgramReplay) -> None:
        super().__init__(
            [load_run(request.run)],
            ignore=request.ignore,
            overrides=request.overrides,
            live_from=request.live_from,
            on_miss=request.on_miss,
            trace_dir=request.trace_dir,
        )
        self.types_overrides = True  # A command line can give nothing but JSON.
        self._report_file = request.report_file

    def run_started(self, recording: Recording) -> None:
        super().run_started(recording)
        self.say(ProgramReport(runs=[str(recording.path)]))

    def remember(self, error: E) -> E:
        if self.problem is None:
            self.say(ProgramReport(problems=[str(error)]))
        return super().remember(error)

    def say(self, report: ProgramReport) -> None:
        with open(self._report_file, "ab") as file:
            file.write(msgspec.json.encode(report) + b"\n")

    def say_what_was_used(self) -> None:
        self.say(ProgramReport(used=[call.step.step_id for call in self.tape.calls if call.used]))


def replay_this_program() -> None:
    """It is never closed, so not even an exit handler's call runs for real."""
    request = msgspec.json.decode(
        Path(os.environ[REPLAY_VARIABLE]).read_bytes(), type=ProgramReplay
    )
    replayer = _ReportingReplayer(request)
    replayer.open(in_this_context=False)
    replayer.say(ProgramReport(joined=True))
    atexit.register(replayer.say_what_was_used)
