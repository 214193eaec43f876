"""What the tests that ``tracebus keep`` writes run: a replay in a process of its own."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracebus.programs._cases import failure_of
from tracebus.programs._entries import calling_command
from tracebus.programs._keeping import copy_runs
from tracebus.programs._launch import ProgramError
from tracebus.programs._stored import stored_program
from tracebus.store import Run, entry_steps, list_runs, load_run

_TRACEBUS = (sys.executable, "-P", "-m", "tracebus")
_OPTIONS = ("ignore", "allow", "on_miss", "live", "strict")
_RENEWAL = "If the change is meant, renew the recording: pytest --tracebus-record"


@dataclass
class ProgramUnderTest:
    """What the ``tracebus_replay`` fixture returns."""

    #: The run that the replay has made, for ``tracebus.testing``.
    run: Run
    exit_code: int
    #: What the command printed, or what the entry function returned, as JSON data.
    output: Any
    _log: str
    _differences: list[str]
    _failures: list[str]  # Of its runs, which a program may catch and go on from.

    def expect_success(self) -> None:
        """Fail, with the program's own error, unless it and all of its runs have ended well.

        It also fails if none of the recorded calls was made, since then nothing was tested.
        """
        __tracebackhide__ = True
        self._expect_exit_code_0()
        if self._failures:
            raise AssertionError("\n".join([*self._failures, self._log]).strip())

    def expect_as_recorded(self) -> None:
        """Fail unless it has ended well, made all the recorded calls, and given the same output."""
        __tracebackhide__ = True
        self._expect_exit_code_0()
        if self._differences:
            raise AssertionError("\n".join([*self._differences, _RENEWAL]))

    def _expect_exit_code_0(self) -> None:
        __tracebackhide__ = True
        if self.exit_code:
            raise AssertionError(f"The program ended with exit code {self.exit_code}:\n{self._log}")


@dataclass
class KeptProgram:
    """A *command* or a *call*, with its recording in *folder*. New runs go to *scratch*."""

    command: str | Sequence[str] | None
    call: str | None
    cwd: Path
    tools: Sequence[str]
    folder: Path
    scratch: Path

    def replay(self, options: Mapping[str, Any]) -> ProgramUnderTest:
        __tracebackhide__ = True
        if unknown := options.keys() - set(_OPTIONS):
            raise TypeError(f"{min(unknown)} is none of the options {', '.join(_OPTIONS)}.")
        flags = [flag for name, value in options.items() for flag in _flags(name, value)]
        what = [f"--call={self.call}"] if self.call else ["--", *self._words()]
        origin = self._origin()
        assert origin
        done = self._run("replay", [str(origin.path), "--json", *flags], self.tools, what)
        if not done.stdout:
            raise AssertionError(done.stderr)
        report = json.loads(done.stdout)
        if report["problems"]:
            raise AssertionError("\n".join([done.stderr, *report["problems"], _RENEWAL]).strip())
        for doubt in report["doubts"]:
            warnings.warn(doubt, stacklevel=3)
        differences = []
        if unused := [f"#{call['step_id']} {call['name']}" for call in report["unused"]]:
            differences.append(f"These recorded calls were not made: {', '.join(unused)}")
        if report["output_difference"]:
            differences += ["The output differs from the recording:", *report["output_difference"]]
        if report["run_differences"]:
            differences += report["run_differences"]
            differences.append('If a key of a result varies by itself, pass ignore=["KEY"].')
        runs = [load_run(path) for path in report["runs"]]
        outcome = self._outcome(runs, report["exit_code"], done.stderr, differences)
        if report["made_no_call"]:
            outcome._failures.append(f"None of the recorded calls was made. {_RENEWAL}")
        return outcome

    def record(self) -> ProgramUnderTest:
        """Run it for real. :meth:`store` then makes that the recording."""
        origin = self._origin()
        program = origin and stored_program(origin)
        tools = [*(program.tools if program else ()), *self.tools]
        if self.call and origin is None:
            raise ProgramError(f"{self.folder} has no input for {self.call}. Use `tracebus keep`.")
        words = calling_command(origin, self.call) if origin and self.call else self._words()
        done = self._run("record", [], tools, ["--", *words])
        runs = self._new_runs()
        if not runs:
            raise AssertionError(done.stderr)
        return self._outcome(runs, done.returncode, done.stderr, [])

    def store(self) -> None:
        copy_runs(self._new_runs(), self.folder, as_program=not self.call)

    def _new_runs(self) -> list[Run]:
        runs = list_runs(self.scratch)[0][::-1] if self.scratch.is_dir() else []
        program = stored_program(runs[0]) if runs else None
        runs = program.runs() if program else runs
        return [run for run in runs if not self.call or entry_steps(run.tree())]

    def _origin(self) -> Run | None:
        if not any(self.folder.glob("*/meta.json")):
            return None
        runs, damaged = list_runs(self.folder)
        for problem in damaged.values():
            raise problem
        return runs[-1]

    def _words(self) -> list[str]:
        """The program is that of the tests' own environment, if it has one of the name."""
        assert self.command
        first, *rest = shlex.split(self.command) if isinstance(self.command, str) else self.command
        if os.sep not in first:
            first = shutil.which(first, path=os.path.dirname(sys.executable)) or first
        return [first, *rest]

    def _run(
        self, verb: str, flags: list[str], tools: Sequence[str], what: list[str]
    ) -> subprocess.CompletedProcess[str]:
        flags = [*flags, f"--dir={self.scratch}", *(f"--tool={tool}" for tool in tools)]
        return subprocess.run(
            [*_TRACEBUS, verb, *flags, *what],
            cwd=self.cwd,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )

    def _outcome(
        self, runs: list[Run], exit_code: int, log: str, differences: list[str]
    ) -> ProgramUnderTest:
        entries = [run for run in runs if self.call and entry_steps(run.tree())]
        run = next(iter(entries or runs), None)
        if run is None:
            raise AssertionError(log)
        program = None if self.call else stored_program(run)
        output = program.output if program else run.output
        failed = filter(None, map(failure_of, program.replayed_runs() if program else runs))
        failures = [f"A run ended with {failure}" for failure in failed]
        return ProgramUnderTest(run, exit_code, output, log, differences, failures)


def _flags(name: str, value: Any) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    return [f"{flag}={each}" for each in ([value] if isinstance(value, str) else value)]
