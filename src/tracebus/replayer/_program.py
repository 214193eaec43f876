"""Replaying a whole program: what `tracebus replay` tells it, and what it reports back."""

import atexit
import itertools
import os
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from tracebus.recorder import INTERCEPTOR_VARIABLE, Call, Recording, Scope, innermost
from tracebus.replayer._environment import PLACEHOLDER_KEYS
from tracebus.replayer._errors import ReplayError
from tracebus.replayer._files import FileState
from tracebus.replayer._generated import GeneratedValues
from tracebus.replayer._options import OnMiss
from tracebus.replayer._readings import Period
from tracebus.replayer._replayer import Replayer
from tracebus.replayer._tape import RecordedCall
from tracebus.store import load_run
from tracebus.values import Masking

E = TypeVar("E", bound=ReplayError)


class ProgramReport(msgspec.Struct):
    """What the program's processes have said. Each appends a line at a time, since any may die."""

    joined: bool = False
    runs: list[str] = []
    own_runs: list[str] = []  # Those of the runs that the program has not opened itself.
    problems: list[str] = []
    diverged_runs: dict[str, str] = {}  # The first problem in each.
    drifts: list[str] = []
    used: list[tuple[str, int]] = []  # The ids of a recorded run, and of a step in it.
    files: dict[str, FileState] = {}  # As they were before the replay.
    generated: list[GeneratedValues] = []
    worker_ids: list[uuid.UUID] = []  # Told one by one, since a worker may be ended at any moment.


class ProgramReplay(msgspec.Struct, kw_only=True):
    runs: list[str]  # In the order in which they started.
    trace_dir: str
    report_file: str
    ignore: list[str]
    overrides: dict[int, Any]
    live_from: int | None
    on_miss: OnMiss
    live: Literal["models"] | None = None
    strict: bool = False
    allow: list[str] = []
    program_start: float | None = None  # If `tracebus record` made the runs.

    @property
    def may_go_live(self) -> bool:
        return self.on_miss == "live" or self.live_from is not None or bool(self.live)

    def environment(self) -> dict[str, str]:
        """The program's variables. One names a file, since overrides may be too large for it."""
        path = Path(self.report_file).with_name("replay.json")
        path.write_bytes(msgspec.json.encode(self))
        keys = {} if self.may_go_live else PLACEHOLDER_KEYS
        return {**keys, **os.environ, INTERCEPTOR_VARIABLE: f"tracebus.replayer:join_replay {path}"}

    def expected_calls(self) -> tuple[list[RecordedCall], Period]:
        """Those that the program should make, and when it did. Raises for a mistaken option."""
        replayer = _ReportingReplayer(self)
        replayer.warn_if_empty()
        expected = set(map(id, replayer.unused))
        calls = [call for call in replayer.tape.calls if id(call.step) in expected]
        return calls, replayer.surroundings.recorded_period

    def report(self) -> ProgramReport:
        whole = ProgramReport()
        for line in Path(self.report_file).read_bytes().splitlines():
            part = msgspec.json.decode(line, type=ProgramReport)
            whole.joined |= part.joined
            whole.runs += part.runs
            whole.own_runs += part.own_runs
            whole.problems += part.problems
            whole.diverged_runs |= part.diverged_runs
            whole.drifts += part.drifts
            whole.used += part.used
            whole.files = part.files | whole.files
            whole.generated += part.generated
            whole.worker_ids += part.worker_ids
        for generated, made in itertools.product(whole.generated, whole.worker_ids):
            generated.note_id(made)
        return whole


class _ReportingReplayer(Replayer):
    def __init__(self, request: ProgramReplay) -> None:
        super().__init__(
            [load_run(path) for path in request.runs],
            ignore=request.ignore,
            overrides=request.overrides,
            live_from=request.live_from,
            on_miss=request.on_miss,
            live=request.live,
            allow=request.allow,
            trace_dir=request.trace_dir,
        )
        self._player.outcomes.typed_overrides = True  # A command line can give nothing but JSON.
        self._report_file = request.report_file
        self._diverged_runs: set[str] = set()
        self.surroundings.program_start = request.program_start
        self.surroundings.on_file = lambda path, state: self.say(ProgramReport(files={path: state}))
        self.surroundings.on_id = self._report_workers_id
        self._pid = os.getpid()

    def _report_workers_id(self, made: uuid.UUID) -> None:
        multiprocessing = sys.modules.get("multiprocessing.process")
        if os.getpid() != self._pid or (multiprocessing and multiprocessing.parent_process()):
            self.say(ProgramReport(worker_ids=[made]))

    def report_generated(self) -> None:
        """The program may have printed them."""
        self.surroundings.generated.ended = time.time()
        self.say(ProgramReport(generated=[self.surroundings.generated]))

    def run_started(self, recording: Recording) -> None:
        super().run_started(recording)
        self.say(ProgramReport(runs=[str(recording.path)]))

    def scope_instead_of(self, scope: Scope | None) -> Scope:
        is_new = self._own is None
        own = super().scope_instead_of(scope)
        if is_new:
            self.say(ProgramReport(own_runs=[str(own.recording.path)]))
        return own

    def remember(self, error: E) -> E:
        if self.problem is None:
            self.say(ProgramReport(problems=[str(error)]))
        scope = innermost() or self._own
        if scope and (run := str(scope.recording.path)) not in self._diverged_runs:
            self._diverged_runs.add(run)
            self.say(ProgramReport(diverged_runs={run: str(error)}))
        return super().remember(error)

    def report_drift(self, drift: str) -> None:
        self.say(ProgramReport(drifts=[drift]))

    def say(self, report: ProgramReport) -> None:
        # The folder is gone if this process has outlived the command.
        with suppress(FileNotFoundError), open(self._report_file, "ab") as file:
            file.write(msgspec.json.encode(report) + b"\n")

    def _take(self, call: Call, masking: Masking) -> RecordedCall | None:
        recorded = super()._take(call, masking)
        if recorded:
            self.say(ProgramReport(used=[(recorded.run.id, recorded.step.step_id)]))
        return recorded


def join_replay(path: str) -> None:
    """Replay the rest of this process. It is never closed, so that exit handlers replay too."""
    replayer = _ReportingReplayer(msgspec.json.decode(Path(path).read_bytes(), type=ProgramReplay))
    replayer.open(in_this_context=False)
    replayer.say(ProgramReport(joined=True))
    atexit.register(replayer.report_generated)
