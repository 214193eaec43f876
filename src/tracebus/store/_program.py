"""How the program that made a run ended, if ``tracebus record`` ran it."""

from typing import Any

import msgspec

from tracebus.store._format import RunFolderError
from tracebus.store._run import Run


class _Printed(msgspec.Struct):
    process: str
    in_call: bool
    text: str


class _Ending(msgspec.Struct):
    exit_code: int | None = None  # Only the program's first run has it.
    stdout: list[_Printed] = []


def program_ending(run: Run) -> dict[str, Any]:
    """Its exit code, and the lines that its first process printed outside any call."""
    path = run.path / "program.json"
    if not path.is_file():
        return {}
    try:
        ending = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_Ending)
    except (OSError, ValueError) as error:
        raise RunFolderError(f"{path} cannot be read ({error}).") from error
    own = (each.text for each in ending.stdout if each.process == "main-1" and not each.in_call)
    found = {"exit_code": ending.exit_code, "stdout": "".join(own).splitlines()}
    return {} if ending.exit_code is None else found
