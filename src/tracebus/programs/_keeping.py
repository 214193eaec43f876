"""Making a pytest test of a run: a copy of the recording, and a few lines that replay it."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tracebus.programs._cases import failure_of
from tracebus.programs._entries import calls_to_repeat, entry_reference, why_unrepeatable
from tracebus.programs._launch import PROGRAM_FILE, ProgramError
from tracebus.programs._stored import RecordedProgram, refuse_replay, stored_program
from tracebus.programs._supervising import describe_ending
from tracebus.store import Run, entry_steps, printable

_LONGEST_ERROR = 90

_FAILED_RUN = '''\
"""Replays a run that failed. To record it anew: pytest --tracebus-record"""


def test_{name}(tracebus_replay):
    # The recording ended with {ending}
    replay = tracebus_replay({arguments})
    replay.expect_success()
'''
_GOOD_RUN = '''\
"""Replays a good run. To record it anew: pytest --tracebus-record"""


def test_{name}(tracebus_replay):
    replay = tracebus_replay({arguments})
    replay.expect_as_recorded()
    # For checks of your own, there are replay.output and tracebus.testing.expect(replay.run).
'''


@dataclass
class KeptTest:
    file: Path
    recording: Path
    has_failed: bool


def keep(
    run: Run, name: str, tests: Path, *, command: Sequence[str], call: str | None, force: bool
) -> KeptTest:
    """Write a test under *tests*, for *command* or *call*, or else for what *run* holds."""
    file = tests / f"test_{name}.py"
    recording = tests / "recordings" / file.stem / file.stem
    if not force and (taken := next(filter(os.path.lexists, (file, recording)), None)):
        raise ProgramError(f"{taken} exists. Choose another --name, or replace it with --force.")
    program = stored_program(run)
    if not (command or call) and _is_one_request(run, program):
        call = entry_reference(entry_steps(run.tree())[0])
    folder = _working_directory(program, tests)
    if call:
        if problem := why_unrepeatable(run, call):
            raise ProgramError(problem)
        errors = [step.error for step in calls_to_repeat(run, call) if step.status != "success"]
        ending = next(
            (f"{error.type}: {error.message}" for error in errors if error), failure_of(run)
        )
        arguments, runs = [f"call={_literal(call)}"], [run]
        if program and program.tools:
            arguments.append(f"tools={json.dumps(program.tools)}")
    else:
        words = [_portable(word, folder) for word in command or _recorded_command(run, program)]
        ending = _ending(run, program)
        arguments, runs = [_literal(shlex.join(words))], program.runs() if program else [run]
    arguments.append(f"cwd={_literal(os.path.relpath(folder, tests))}")

    copy_runs(runs, recording, as_program=not call)
    template = _FAILED_RUN if ending else _GOOD_RUN
    # It is a comment, so no character of it may end the line.
    shown = printable(" ".join((ending or "").split()), _LONGEST_ERROR)
    text = template.format(name=name, ending=shown, arguments=", ".join(arguments))
    file.write_text(text, encoding="utf-8")
    return KeptTest(file, recording, bool(ending))


def _is_one_request(run: Run, program: RecordedProgram | None) -> bool:
    """A server's command never ends by itself, so its test calls the entry function."""
    if not entry_steps(run.tree()):
        return False
    if program is None:
        return True
    was_interrupted = program.exit_code < 0 or program.exit_code > 128
    return was_interrupted or sum(bool(entry_steps(each.tree())) for each in program.runs()) > 1


def _recorded_command(run: Run, program: RecordedProgram | None) -> list[str]:
    start = f"tracebus keep {run.id} --name NAME --"
    if program is None:
        raise ProgramError(
            f"{run.id} holds neither a command nor an entry function. Say what starts the agent, "
            f"as in: {start} python agent.py"
        )
    refuse_replay(run)
    if not program.is_signed:
        raise ProgramError(
            f"The command in {run.id} does not bear your signature, so it may be anyone's code. "
            f"If you trust it, run: {start} {shlex.join(program.command)}"
        )
    return program.command


def _ending(run: Run, program: RecordedProgram | None) -> str | None:
    """None for a good run."""
    error = program.error if program else run.error
    if program and not program.exit_code:  # It may have caught a run's failure and gone on.
        return next(filter(None, map(failure_of, [run, *program.replayed_runs()])), None)
    if error:
        return f"{error.type}: {error.message}"
    if program:
        return describe_ending(program.exit_code)
    return None if run.status == "success" else f"the status {run.status}"


def _working_directory(program: RecordedProgram | None, tests: Path) -> str:
    """The recorded one, if it lies in this project. A run may come from another machine."""
    project = os.path.commonpath([os.getcwd(), tests.resolve()])
    recorded = Path(program.working_directory if program else ".").resolve()
    return str(recorded) if recorded.is_relative_to(project) and recorded.is_dir() else os.getcwd()


def _portable(word: str, folder: str) -> str:
    """Another checkout lies elsewhere, and has an environment of its own."""
    parent, name = os.path.split(word)
    scripts = os.path.dirname(os.path.abspath(os.path.join(folder, word)))
    is_environments = os.path.isfile(os.path.join(scripts, os.pardir, "pyvenv.cfg"))
    if parent and (is_environments or scripts == os.path.dirname(sys.executable)):
        return name
    if os.path.isabs(word) and Path(word).is_relative_to(folder):
        return os.path.relpath(word, folder)
    return word


def _literal(text: str) -> str:
    return json.dumps(text) if text.isascii() else repr(text)


def copy_runs(runs: Sequence[Run], folder: Path, *, as_program: bool) -> None:
    """Replace what is in *folder*. The runs lie side by side there, wherever they did before."""
    draft = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    left_out = shutil.ignore_patterns("*.log", *([] if as_program else [PROGRAM_FILE]))
    for run in runs:
        shutil.copytree(run.path, draft / run.path.name, ignore=left_out)
    for path in draft.glob(f"*/{PROGRAM_FILE}"):
        stored = json.loads(path.read_bytes())
        if "first_run" in stored:
            stored["first_run"] = os.path.basename(stored["first_run"])
        for process in stored.get("processes", ()):
            process["runs"] = [os.path.basename(each) for each in process["runs"]]
        path.write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
