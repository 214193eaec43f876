"""Replaying many runs against today's code, each in a process of its own.

- No tool runs: a call that has no recording stops its case.
- The replays go into a folder of their own, with a journal of the cases that have ended. An
  unfinished journal is continued only for the same options and the same code.
"""

import hashlib
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tracebus.analysis import COMPLETED, Cost, read_trial
from tracebus.programs._entries import why_unrepeatable
from tracebus.programs._launch import ProgramError
from tracebus.programs._replay import ProgramResult, replay_call, replay_program
from tracebus.programs._stored import stored_program
from tracebus.programs._supervising import describe_ending
from tracebus.store import Run, RunFolderError, entry_steps, is_replayed, load_run, printable

_JOURNAL = "rerun.jsonl"
_CODE_SUFFIXES = (".py", ".prompt", ".j2", ".jinja", ".yaml", ".yml", ".toml", ".env")
_MOST_CODE_FOLDERS = 5000
_QUOTED_ERROR_BYTES = 600


class RerunOptions(Struct, frozen=True, kw_only=True):
    """``replay`` has those of ``tracebus.replay``."""

    call: str | None
    command: list[str]
    tools: list[str]
    replay: dict[str, Any]
    timeout: float


class RerunCase(Struct):
    """A line of the journal, for one process that was started.

    ``replays`` names the replay of each recorded run, unless there is a ``problem``.
    """

    origin: str
    replays: dict[str, str] = {}
    problem: str | None = None
    cost: Cost = Cost()
    #: Of a single run: its outcome is the same, even if it holds a fresh id or time.
    is_as_recorded: bool = False
    #: The recorded runs of whose results that holds, whatever their calls were.
    same_results: list[str] = []


class Rerun:
    """*parent* holds a folder for each rerun. With *out*, that is the folder."""

    def __init__(self, parent: Path, out: Path | None, options: RerunOptions, *, fresh: bool):
        self._options = options
        self._children: set[subprocess.Popen[bytes]] = set()
        self._interrupted = threading.Event()
        heading = msgspec.json.encode({"options": options, "code": _code_stamp([parent, out])})
        candidates = [out] if out else sorted(parent.glob("*"), reverse=True)
        begun = (each for each in candidates if _lines_of(each / _JOURNAL)[:1] == [heading])
        earlier = None if fresh else next(begun, None)
        self.folder = earlier or out or parent / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        self.cases: dict[str, RerunCase] = {}
        if earlier:
            self._resume(heading)
            return
        if out and out.exists() and any(out.iterdir()):
            raise ProgramError(f"{out} is not empty, and holds no such rerun. Name another --out.")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.folder / _JOURNAL).write_bytes(heading + b"\n")

    def _resume(self, heading: bytes) -> None:
        for line in _lines_of(self.folder / _JOURNAL)[1:]:
            with suppress(ValueError):  # The last one may be torn.
                case = msgspec.json.decode(line, type=RerunCase)
                runs = [self.folder / name for name in case.replays.values()]
                if runs and all(run.is_dir() for run in runs):
                    self.cases[case.origin] = case
        lines = [heading, *map(msgspec.json.encode, self.cases.values()), b""]
        (self.folder / _JOURNAL).write_bytes(b"\n".join(lines))
        for scratch in self.folder.glob(".case-*"):
            shutil.rmtree(scratch, ignore_errors=True)

    @property
    def cost(self) -> Cost:
        return sum((case.cost for case in self.cases.values()), Cost())

    def run(
        self,
        origins: Sequence[Path],
        jobs: int,
        max_cost: float | None,
        done: Callable[[int], None],
    ) -> str | None:
        """Returns why it has stopped early, if it has."""
        waiting = [path for path in reversed(origins) if str(path) not in self.cases]
        running: set[Future[RerunCase]] = set()
        with ThreadPoolExecutor(jobs) as pool:
            try:
                while True:
                    while waiting and len(running) < jobs and self._can_afford(max_cost, running):
                        running.add(pool.submit(self._case, waiting.pop()))
                    if not running:
                        break
                    ended, running = wait(running, return_when=FIRST_COMPLETED)
                    for future in ended:
                        self._note(future.result())
                    done(len(origins) - len(waiting) - len(running))
            except BaseException:
                self._interrupted.set()
                for child in self._children.copy():
                    child.kill()
                raise
        if not waiting:
            (self.folder / _JOURNAL).rename(self.folder / "finished.jsonl")
            return None
        if self.cost.usd is None:
            return "a model's price is not known, so --max-cost cannot be kept. See TRACEBUS_PRICES"
        return f"{self.cost} is spent, and another case could pass --max-cost"

    def _can_afford(self, max_cost: float | None, running: set[Any]) -> bool:
        """Each case that is under way may cost as much as the dearest so far."""
        if max_cost is None:
            return True
        costs = [case.cost.usd for case in self.cases.values() if case.replays]
        if not costs or None in costs:
            return not (costs or running) and (max_cost > 0 or not self._options.replay["live"])
        known = list(filter(None, costs))
        return sum(known) + max(known, default=0) * (len(running) + 1) <= max_cost

    def _note(self, case: RerunCase) -> None:
        self.cases[case.origin] = case
        with (self.folder / _JOURNAL).open("ab") as journal:
            journal.write(msgspec.json.encode(case) + b"\n")

    def _case(self, path: Path) -> RerunCase:
        """Its runs join the others only once it has ended, so an interruption leaves none there."""
        scratch = self.folder / f".case-{os.urandom(6).hex()}"
        scratch.mkdir(mode=0o700)
        try:
            result = self._replay(load_run(path), scratch)
            if self._interrupted.is_set():
                raise ProgramError("It was interrupted.")
            if result.made_no_call and not (result.problems or result.exit_code):
                raise ProgramError("It made none of the recorded calls.")
            self._label(result, scratch)
            is_as_recorded, same_results = _is_as_recorded(result), result.runs_with_same_results()
            made = [run for run in scratch.iterdir() if run.is_dir()]
            cost = sum((read_trial(run).cost for run in made), Cost())
            for run in made:
                run.rename(self.folder / run.name)
            replays = {recorded.name: replay.name for recorded, replay in result.pairs}
            return RerunCase(
                str(path),
                replays,
                cost=cost,
                is_as_recorded=is_as_recorded,
                same_results=same_results,
            )
        except (ProgramError, RunFolderError) as error:
            return RerunCase(str(path), problem=printable(error, 2000))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _replay(self, origin: Run, scratch: Path) -> ProgramResult:
        options, folder = self._options, None

        def start(command: Sequence[str], environment: Mapping[str, str]) -> int:
            with open(scratch / "errors", "wb") as errors:
                quiet = subprocess.DEVNULL
                child = subprocess.Popen(
                    command, stdin=quiet, stdout=quiet, stderr=errors, env=environment, cwd=folder
                )
            self._children.add(child)
            try:
                return child.wait(0 if self._interrupted.is_set() else options.timeout)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()
                raise ProgramError(f"It was stopped after {options.timeout:g} s.") from None
            finally:
                self._children.discard(child)

        how: dict[str, Any] = {"directory": scratch, "options": options.replay, "start": start}
        if options.call:
            if problem := why_unrepeatable(origin, options.call):
                raise ProgramError(problem)
            result = replay_call(origin, options.call, tools=options.tools, **how)
            if not any(entry_steps(load_run(run).tree()) for run in result.runs):
                raise ProgramError(f"{options.call} was not called. {_last_errors(scratch)}")
            return result
        command, folder = (options.command, None) if options.command else _own_command(origin)
        return replay_program(origin, command, tools=options.tools, **how)

    def _label(self, result: ProgramResult, scratch: Path) -> None:
        """The agent may have caught a divergence, or have crashed outside its run."""
        if not result.pairs:
            raise ProgramError(f"It made no run. {_last_errors(scratch)}")
        replays = {replay.name: replay for _, replay in result.pairs}
        first = result.pairs[0][1]
        notes: dict[Path, str] = {}
        outside_runs = [(first.name, problem) for problem in result.problems]
        for run, problem in result.diverged_runs.items() or outside_runs:
            what, _, _ = problem.partition("\nIf the change")  # Without the advice.
            notes.setdefault(replays.get(Path(run).name, first), what[:10_000])
        has_crashed = result.exit_code and not result.recorded_exit_code
        if has_crashed and not notes and not any(map(_has_newly_failed, result.pairs)):
            ending = describe_ending(result.exit_code)
            notes[first] = f"It ended with {ending}. {_last_errors(scratch)}"
        for path, note in notes.items():
            load_run(path).label(COMPLETED, False, note=note)


def _is_as_recorded(result: ProgramResult) -> bool:
    """A tool's step that the replay did not answer was not matched either, so it may differ."""
    if len(result.pairs) != 1 or not result.is_as_recorded:
        return False
    old, new = (
        [step for step in load_run(path).steps() if step.phase == "tool"]
        for path in result.pairs[0]
    )
    return len(old) == len(new) and all(map(is_replayed, new))


def _has_newly_failed(pair: tuple[Path, Path]) -> bool:
    before, after = (load_run(path).status == "failure" for path in pair)
    return after and not before


def _own_command(origin: Run) -> tuple[list[str], str | None]:
    program = stored_program(origin)
    if program is None:
        raise ProgramError("It holds no command. Give --call MODULE:NAME, or a command after --.")
    if not program.is_signed:
        raise ProgramError("Its command does not bear your signature. Give a command after --.")
    return program.command, program.folder_to_run_in


def _last_errors(scratch: Path) -> str:
    tail = (scratch / "errors").read_bytes()[-_QUOTED_ERROR_BYTES:]
    return tail.decode(errors="replace").strip().rpartition("\n")[2]


def _lines_of(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines() if path.is_file() else []


def _code_stamp(left_out: list[Path | None]) -> str:
    """It changes with the code, prompts and settings under the working folder."""
    facts = []
    for path in _code_files(left_out):
        with suppress(OSError):
            status = path.stat()
            facts.append((str(path), status.st_size, status.st_mtime_ns))
    return hashlib.sha256(ascii(sorted(facts)).encode()).hexdigest()


def _code_files(left_out: list[Path | None]) -> Iterator[Path]:
    walk = os.walk(Path.cwd())
    for _, (root, folders, names) in zip(range(_MOST_CODE_FOLDERS), walk, strict=False):
        is_foreign = "pyvenv.cfg" in names or Path(root) in left_out
        skipped = (".", "run_", "__pycache__", "node_modules")
        folders[:] = [] if is_foreign else sorted(f for f in folders if not f.startswith(skipped))
        for path in () if is_foreign else (Path(root, name) for name in names):
            if path.name.endswith(_CODE_SUFFIXES) or "prompt" in os.path.relpath(path).lower():
                yield path
