"""Replaying a whole program: what `tracebus replay` tells it, and what it reports back."""

import os
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from tracebus.recorder import INTERCEPTOR_VARIABLE, Call, Recording
from tracebus.replayer._environment import PLACEHOLDER_KEYS
from tracebus.replayer._errors import ReplayError
from tracebus.replayer._replayer import Replayer
from tracebus.replayer._tape import RecordedCall
from tracebus.store import load_run
from tracebus.values import Masking

E = TypeVar("E", bound=ReplayError)


class ProgramReport(msgspec.Struct):
    """What the program's processes have said. Each appends a line at a time, since any may die."""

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
        """The program's variables. One names a file, since overrides may be too large for it."""
        path = Path(self.report_file).with_name("replay.json")
        path.write_bytes(msgspec.json.encode(self))
        may_go_live = self.on_miss == "live" or self.live_from is not None
        keys = {} if may_go_live else PLACEHOLDER_KEYS
        return {**keys, **os.environ, INTERCEPTOR_VARIABLE: f"tracebus.replayer:join_replay {path}"}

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
        self._player.outcomes.typed_overrides = True  # A command line can give nothing but JSON.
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

    def _take(self, call: Call, masking: Masking) -> RecordedCall | None:
        recorded = super()._take(call, masking)
        if recorded:
            self.say(ProgramReport(used=[recorded.step.step_id]))
        return recorded


def join_replay(path: str) -> None:
    """Replay the rest of this process. It is never closed, so that exit handlers replay too."""
    replayer = _ReportingReplayer(msgspec.json.decode(Path(path).read_bytes(), type=ProgramReplay))
    replayer.open(in_this_context=False)
    replayer.say(ProgramReport(joined=True))
