"""How the program that made a run ended, if ``tracebus record`` ran it."""

from typing import Any

import msgspec

from tracebus.store._format import RunFolderError
from tracebus.store._run import Run


class OutputStretch(msgspec.Struct):
    process: str
    in_call: bool
    text: str


class _Ending(msgspec.Struct):
    exit_code: int | None = None  # Only the program's first run has it.
    stdout: list[OutputStretch] = []
    command: list[str] = []
    first_run: str | None = None  # Only the program's other runs have it.


def program_name(run: Run) -> str | None:
    """The folder of its program's first run, by name. None if no program made it."""
    ending = _read(run)
    return run.path.name if ending.exit_code is not None else ending.first_run


def program_ending(run: Run) -> dict[str, Any]:
    """Its exit code, and the lines that its first process printed outside any call."""
    ending = _read(run)
    own = (each.text for each in ending.stdout if each.process == "main-1" and not each.in_call)
    found = {"exit_code": ending.exit_code, "stdout": "".join(own).splitlines()}
    return {} if ending.exit_code is None else found


def program_arguments(run: Run) -> list[str]:
    """The words of its command after the script or the module."""
    command = _read(run).command
    scripts = (
        at for at, word in enumerate(command) if word.endswith(".py") or command[at - 1] == "-m"
    )
    return command[next(scripts, 0) + 1 :]


def _read(run: Run) -> _Ending:
    path = run.path / "program.json"
    if not path.is_file():
        return _Ending()
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_Ending)
    except (OSError, ValueError) as error:
        raise RunFolderError(
            f"{path} cannot be read ({error}). Record the program again."
        ) from error
