"""Reading what `tracebus record` has stored of a program. It may come from anyone."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from tracebus.events import ErrorInfo
from tracebus.programs._launch import PROGRAM_FILE, ProgramError
from tracebus.programs._signing import is_signed
from tracebus.store import (
    CallHeader,
    OutputStretch,
    Run,
    RunFolderError,
    load_run,
    printable,
    program_name,
    replay_origin,
    stored_call,
)


class RecordedProcess(msgspec.Struct):
    name: str
    parent: str | None
    started: float
    runs: list[str]  # Relative to the folder that holds the first run.


class RecordedProgram(msgspec.Struct, kw_only=True):
    """The ``program.json`` of a program's first run."""

    command: list[str]
    working_directory: str
    first_folder: str  # Where the first run was written.
    tools: list[str]
    hash_seed: int
    random_seed: int
    variables: dict[str, str | None]
    has_unhooked: bool
    exit_code: int
    error: ErrorInfo | None
    processes: list[RecordedProcess]
    stdout: list[OutputStretch]
    signature: str | None
    # Not stored: the folder that holds the first run.
    folder: str = ""

    @property
    def is_signed(self) -> bool:
        """Whether this user has recorded it."""
        return is_signed(msgspec.structs.asdict(self))

    @property
    def folder_to_run_in(self) -> str | None:
        """None for the working folder: in a project that was copied, the copy is meant."""
        is_in_place = os.path.isdir(self.working_directory) and self.folder == self.first_folder
        return self.working_directory if is_in_place else None

    @property
    def output(self) -> str:
        return "".join(stretch.text for stretch in self.stdout)

    def runs_of(self, process: RecordedProcess) -> list[Run]:
        return [load_run(Path(self.folder, run)) for run in process.runs]

    def runs(self) -> list[Run]:
        return [run for process in self.processes for run in self.runs_of(process)]

    def replayed_runs(self) -> list[Run]:
        return [run for process in self.replayed_processes() for run in self.runs_of(process)]

    def lines_outside_calls(self) -> list[str]:
        """The output that a replay should repeat, with that of each process together."""
        texts: dict[str, list[str]] = {process.name: [] for process in self.replayed_processes()}
        for stretch in self.stdout:
            if stretch.process in texts and not stretch.in_call:
                texts[stretch.process].append(stretch.text)
        # Processes that run at once print in any order.
        return [line for name in sorted(texts) for line in "".join(texts[name]).splitlines()]

    def replayed_processes(self) -> list[RecordedProcess]:
        """A process that was started during a tool call is held back along with that call."""
        replayed: dict[str, RecordedProcess] = {}
        spans = functools.cache(lambda name: list(self._tool_spans(replayed[name])))
        names = {process.name for process in self.processes}
        for process in self.processes:
            if process.parent not in names or (
                process.parent in replayed
                and not any(start <= process.started <= end for start, end in spans(process.parent))
            ):
                replayed[process.name] = process
        return list(replayed.values())

    def _tool_spans(self, process: RecordedProcess) -> Iterator[tuple[float, float]]:
        for run in self.runs_of(process):
            for step in run.steps():
                if step.start_time and stored_call(step, CallHeader).kind == "tool":
                    start = step.start_time.timestamp()
                    yield start, start + (step.duration_ms or 0) / 1000


def stored_program(run: Run) -> RecordedProgram | None:
    """The program that made *run*, if `tracebus record` ran it."""
    path = run.path.parent / (program_name(run) or run.path.name) / PROGRAM_FILE
    if not path.is_file():  # It is no program's run, or it was copied without the first one.
        return None
    try:
        program = msgspec.json.decode(path.read_text("utf-8-sig"), type=RecordedProgram)
    except (OSError, ValueError) as error:
        raise RunFolderError(
            f"{path} cannot be read ({error}). Record the program again."
        ) from error
    program.folder = str(path.parent.parent)
    return program


def refuse_replay(run: Run) -> None:
    """A replay's command is never signed, so it could not be started again."""
    if recording := replay_origin(run):
        raise ProgramError(
            f"{run.id} is itself a replay. Name its recording, {printable(recording)}."
        )
