"""Adding what a program's processes have reported to their runs, once all have ended.

This adds to the time of every recorded program, so it loads only the standard library, unless the
program has made no run at all.
"""

import json
import os
import time
from datetime import UTC, datetime
from typing import Any

from tracebus.programs._launch import PROGRAM_FILE, LaunchRequest, agent_name
from tracebus.programs._report import ProcessReports
from tracebus.programs._signing import signature_of
from tracebus.programs._supervising import describe_ending


def store_program(request: LaunchRequest, reports: ProcessReports, exit_code: int) -> list[str]:
    """Returns the program's runs. The first holds its record, and the others point to that."""
    main = reports.main
    # Workers share their work out anew each time, so none of them can stand for the program.
    has_workers = sum(bool(each.own_run) for each in reports.processes.values() if each.parent) > 1
    if not main.runs and (main.error or has_workers or not reports.runs):
        main.own_run = _empty_run(request, reports.command, main.error)
        main.runs.append(main.own_run)
    first, *others = reports.runs
    _write_json(first, PROGRAM_FILE, _program_record(request, reports, exit_code))
    for run in others:
        _write_json(run, PROGRAM_FILE, {"first_run": _relative(first, run)})
    for process in reports.processes.values():
        parent_run = reports.parent_run(process)
        for run in process.runs:
            is_own = run == process.own_run
            _amend_meta(
                run,
                started=process.started if is_own and not request["replay_of"] else None,
                exit_code=exit_code if is_own and process is main else 0,
                parent_run=parent_run and os.path.basename(parent_run),
            )
    return reports.runs


def _program_record(request: LaunchRequest, reports: ProcessReports, exit_code: int) -> object:
    """What ``RecordedProgram`` reads."""
    first = reports.runs[0]
    program = {
        "command": reports.command,
        "working_directory": request["working_directory"],
        "first_folder": os.path.realpath(os.path.dirname(first)),
        "tools": request["tools"],
        "hash_seed": request["hash_seed"],
        "random_seed": request["random_seed"],
        "variables": reports.variables,
        "has_unhooked": bool(reports.unhooked),
        "exit_code": exit_code,
        "error": reports.main.error,
        "processes": [
            {
                "name": process.name,
                "parent": process.parent,
                "started": process.started,
                "runs": [_relative(run, first) for run in process.runs],
            }
            for process in reports.processes.values()
        ],
        "stdout": reports.output,
    }
    # A replay has taken some of this from a recording, which may be anyone's.
    return program | {"signature": None if request["replay_of"] else signature_of(program)}


def _relative(run: str, other_run: str) -> str:
    """Only its name, if the two lie side by side."""
    return os.path.relpath(run, os.path.dirname(other_run))


def _amend_meta(run: str, *, started: float | None, exit_code: int, parent_run: str | None) -> None:
    """Add what the process could not know. Its own run had opened only with its first step."""
    if not (started or exit_code or parent_run):
        return
    with open(os.path.join(run, "meta.json"), "rb") as file:
        meta = json.load(file)
    if started:
        start = datetime.fromtimestamp(started, UTC)
        meta["start_time"] = start.isoformat().replace("+00:00", "Z")
    if parent_run:
        meta["metadata"]["parent_run"] = parent_run
    if exit_code and meta["status"] == "success":
        meta["status"], meta["termination_reason"] = "failure", describe_ending(exit_code)
    _write_json(run, "meta.json", meta)


def name_origin(run: str, origin_id: str) -> None:
    """A replay's runs open as replays of the first, until it shows which one each repeats."""
    with open(os.path.join(run, "meta.json"), "rb") as file:
        meta = json.load(file)
    meta["metadata"]["replay_of"] = origin_id
    _write_json(run, "meta.json", meta)


def _write_json(folder: str, name: str, value: object) -> None:
    draft = os.path.join(folder, f".{name}.partial")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")
    os.replace(draft, os.path.join(folder, name))


def _empty_run(request: LaunchRequest, command: list[str], error: dict[str, Any] | None) -> str:
    """The run of a program that made no call."""
    import socket
    from pathlib import Path

    from msgspec import Raw

    from tracebus.events import ErrorInfo, RunFinished, RunStarted
    from tracebus.store import FolderWriter, claim_folder

    path, problem = claim_folder(Path(request["directory"]))
    if problem:
        raise problem
    now, host = time.time(), socket.gethostname()
    metadata = {"replay_of": request["replay_of"]} if request["replay_of"] else {}
    started = RunStarted(
        *(path.name, 1, now, "acp"),
        agent_version=agent_name(command),
        llm="unknown",
        metadata_json=Raw(json.dumps(metadata)),
        host=host,
        pid=os.getpid(),
    )
    status, info = ("failure", ErrorInfo(**error)) if error else ("success", None)
    FolderWriter(path).write([started, RunFinished(path.name, 2, now, "acp", status, error=info)])
    return str(path)
