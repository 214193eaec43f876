"""The scratch folder in which the supervisor and the program's processes meet.

The supervisor writes the request. The processes append to the report, a JSON object on each line,
since any of them may die at any moment. All text in the report is masked already.
"""

import itertools
import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

# Names the scratch folder. `startup/sitecustomize.py` spells these three out as well.
LAUNCH_VARIABLE = "TRACEBUS_LAUNCH"
REQUEST = "request.json"
REPORT = "processes.jsonl"
# A process puts its own name here, for its children.
PARENT_VARIABLE = "TRACEBUS_PARENT_PROCESS"

# In a run's folder: what `tracebus record` knows of the whole program.
PROGRAM_FILE = "program.json"

_STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


class ProgramError(Exception):
    """A program cannot be recorded or replayed. The message names the cause and the remedy."""


class LaunchRequest(TypedDict):
    replay_of: str | None  # A run's id, or None to record.
    command: list[str]
    working_directory: str
    directory: str  # That of the runs.
    tools: list[str]
    hash_seed: int
    random_seed: int
    stdout: list[int] | None  # The `identity_of` the file that is the command's standard output.
    # Whether a Python that lacks tracebus may run, as that of a launcher such as poetry must.
    allows_unhooked: bool


class Launch:
    """The supervisor's side."""

    def __init__(self, scratch: str, request: LaunchRequest) -> None:
        self.scratch = scratch
        self._hash_seed = request["hash_seed"]
        with open(os.path.join(scratch, REQUEST), "w", encoding="ascii") as file:
            json.dump(request, file)
        with open(os.path.join(scratch, REPORT), "wb"):
            pass

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        path = os.pathsep.join(filter(None, (_STARTUP_FOLDER, base.get("PYTHONPATH"))))
        environment = {**base, LAUNCH_VARIABLE: self.scratch, "PYTHONPATH": path}
        environment["PYTHONHASHSEED"] = str(self._hash_seed)
        environment.pop(PARENT_VARIABLE, None)
        return environment

    def report(self) -> list[dict[str, Any]]:
        with open(os.path.join(self.scratch, REPORT), "rb") as file:
            *lines, _unfinished = file.read().split(b"\n")
        return [json.loads(line) for line in lines]


def identity_of(descriptor: int) -> list[int] | None:
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return [status.st_dev, status.st_ino]


def say(message: str) -> None:
    """One of our few lines, which never go to standard output."""
    print(f"tracebus: {message}", file=sys.stderr)


def cannot_start(command: Sequence[str], error: OSError) -> str:
    return (
        f"{command[0]!r} cannot be started: {error.strerror}. Give the whole command, without "
        "quotes around it, as in: -- python agent.py"
    )


def why_unhooked(command: Sequence[str], unhooked: Mapping[str, str]) -> str:
    """Why no process of *command* has turned the hooks on, and what to do."""
    for python, why in unhooked.items():
        return (
            f"{python} cannot load tracebus ({why}). Install it in that environment: in a clone of "
            f"tracebus, run `{python} -m pip install .`"
        )
    if flag := isolating_flag(command):
        return f"Python's {flag} keeps tracebus from loading. Leave that flag out."
    return (
        f"{command[0]} started no Python program, or one without its environment variables. Give "
        "a command that runs Python, as in: -- python agent.py"
    )


def isolating_flag(command: Sequence[str]) -> str | None:
    """The flag in *command* by which Python would skip `sitecustomize`, if any."""
    among_flags = False
    for word in command:
        if among_flags and word[:1] == "-" and word[1:2] not in "-WXcm" and set(word) & set("IES"):
            return word
        is_python = os.path.basename(word).startswith("python")
        among_flags = is_python or (among_flags and word[:1] == "-" and word[1:2] not in "-cm")
    return None


def agent_name(command: Sequence[str]) -> str:
    """What listings show as the agent of a program's own runs: its script, module or command."""
    pairs = itertools.pairwise(command)
    named = (word for before, word in pairs if word.endswith(".py") or before == "-m")
    return os.path.basename(next(named, command[0]))
