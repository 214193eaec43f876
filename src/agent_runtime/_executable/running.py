"""`agent-runtime run`: the files that a run leaves, and how it ends."""

import argparse
import contextlib
import json
import signal
import sys
import time
from collections.abc import AsyncIterator, Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

import anyio
from msgspec import to_builtins

from .. import _engine
from .._bundle.model import Bundle
from .._concurrency import task_group
from .._files import read_object, reason, replace_json
from .._job import Job
from .._types import PriorOutputs, RunError, RunPaused
from .._values import Object
from .console import complain, print_json, show_progress
from .flags import read_functions, read_tools
from .remote_tools import RemoteTools

# Banked outputs are saved during the run, so that even a kill loses only the latest.
_SECONDS_BETWEEN_SAVES = 0.1


async def run_command(bundle: Bundle, job: Job, options: argparse.Namespace) -> None:
    with _engine.Journal(job) as journal:
        await _run(bundle, job, journal, options)


async def _run(
    bundle: Bundle, job: Job, journal: _engine.Journal, options: argparse.Namespace
) -> None:
    if options.prior_outputs or options.prior_outputs_out:
        job.prior_outputs = PriorOutputs(_read_pool(options.prior_outputs))
    tools = RemoteTools(read_tools(options), read_functions(options))
    state = await _engine.prepare(bundle, job, tools, journal)
    if options.data_dir and state.run_id != options.run_id:
        raise RuntimeError(f"to resume, --run-id must be the checkpoint's, {state.run_id!r}")

    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(tools.aclose)
        folder = stack.enter_context(_run_folder(options)) if options.data_dir else None
        files = [sys.stdout] if folder else []
        if folder or options.trace:
            trace = folder / "trace.jsonl" if folder else Path(options.trace)
            files.append(stack.enter_context(trace.open("a" if folder else "w")))
        async with task_group() as group:
            if sys.platform != "win32":
                signals = anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM)
                group.start_soon(partial(_raise_on_first, stack.enter_context(signals)))
            if job.prior_outputs and options.prior_outputs_out:
                path, banked = Path(options.prior_outputs_out), job.prior_outputs.banked
                stack.callback(_save_pool, path, banked, last=True)
                group.start_soon(partial(_keep_saved, path, banked))
            emit = partial(_print_event, files)
            result = await _engine.execute(
                bundle, job, tools, state, journal, emit, lambda _, call: call()
            )
            group.cancel()
        if folder:
            replace_json(folder / "output.json", result, indent=2, sort_keys=True)
    if not folder:
        print_json(result)


async def _raise_on_first(signals: AsyncIterator[signal.Signals]) -> None:
    async for number in signals:
        raise RunError(f"stopped by {number.name}")


def _print_event(files: list[TextIO], event: Object) -> None:
    show_progress(event)
    line = json.dumps(event, separators=(",", ":")) + "\n" if files else ""
    for file in files:
        file.write(line)
        file.flush()


@contextlib.contextmanager
def _run_folder(options: argparse.Namespace) -> Iterator[Path]:
    """Yield the run's folder, and keep the status in its `meta.json` up to date."""
    folder = Path(options.data_dir, "runs", options.run_id)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "output.json").unlink(missing_ok=True)  # An earlier leg of the same run's.
    meta = {"run_id": options.run_id, "bundle": options.bundle, "started_at": _now_ms()}
    write = partial(replace_json, folder / "meta.json", indent=2)
    write({**meta, "status": "running"})
    try:
        yield folder
    except RunPaused as pause:
        questions = to_builtins(pause.questions)
        write({**meta, "finished_at": _now_ms(), "status": "paused", "questions": questions})
        raise
    except Exception as error:
        write({**meta, "finished_at": _now_ms(), "status": "error", "error": str(error)})
        raise
    write({**meta, "finished_at": _now_ms(), "status": "done"})


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def _read_pool(file: str | None) -> Object:
    """A pool only saves work, so one that cannot be used counts as empty."""
    if not file or not Path(file).exists():
        return {}
    try:
        pool = read_object(Path(file), "the pool")
        entries = pool.get("entries") or {}
        if pool.get("v", 1) != 1 or not isinstance(entries, dict):
            raise RuntimeError(f"{file!r} is not a pool of version 1")
    except RuntimeError as error:
        complain(f"prior-outputs: {error}; nothing is reused")
        return {}
    return entries


async def _keep_saved(path: Path, banked: Object) -> None:
    saved, cost = 0, 0.0
    while True:
        await anyio.sleep(max(_SECONDS_BETWEEN_SAVES, cost * 20))
        if len(banked) > saved:
            saved, started = len(banked), time.monotonic()
            _save_pool(path, banked)
            cost = time.monotonic() - started


def _save_pool(path: Path, banked: Object, *, last: bool = False) -> None:
    try:
        replace_json(path, {"v": 1, "entries": banked})
    except OSError as error:
        complain(f"prior-outputs: cannot write {str(path)!r}: {reason(error)}")
    if last:
        complain(f"prior-outputs: banked {len(banked)} node output(s)")
