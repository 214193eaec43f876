"""`agent-runtime run`: the files that a run leaves, and how it ends."""

import argparse
import contextlib
import json
import signal
import sys
import time
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import TextIO

import anyio

from .. import _engine
from .._bundle.model import Bundle
from .._concurrency import task_group
from .._files import read_object, reason, replace_json
from .._job import Job
from .._types import PriorOutputs
from .._values import Object
from .console import complain, show_progress
from .flags import read_tools
from .remote_tools import RemoteTools

# Banked outputs are saved during the run, so that even a kill loses only the latest.
_SECONDS_BETWEEN_SAVES = 0.1


class Terminated(Exception):
    """A signal ended the run."""


def run_command(bundle: Bundle, job: Job, options: argparse.Namespace) -> None:
    if options.prior_outputs or options.prior_outputs_out:
        job.prior_outputs = PriorOutputs(_read_pool(options.prior_outputs))
    anyio.run(_run, bundle, job, options)


async def _run(bundle: Bundle, job: Job, options: argparse.Namespace) -> None:
    tools = RemoteTools(read_tools(options))
    state = await _engine.prepare(bundle, job, tools)
    if options.data_dir and state.run_id != options.run_id:
        raise RuntimeError(f"to resume, --run-id must be the checkpoint's, {state.run_id!r}")

    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(tools.aclose)
        folder = _RunFolder(options, state.run_id) if options.data_dir else None
        files = [sys.stdout] if folder else []
        trace = folder.path / "trace.jsonl" if folder else options.trace
        if trace:
            path = Path(trace)
            files.append(stack.enter_context(path.open("a" if folder else "w")))
        try:
            async with task_group() as group:
                if sys.platform != "win32":
                    signals = anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM)
                    group.start_soon(partial(_raise_on_first, stack.enter_context(signals)))
                if job.prior_outputs and options.prior_outputs_out:
                    pool = _PoolFile(options.prior_outputs_out, job.prior_outputs)
                    stack.callback(pool.close)
                    group.start_soon(pool.keep_saved)
                emit = partial(_print_event, files)
                result = await _engine.execute(bundle, job, tools, state, emit, lambda _, f: f())
                group.cancel()
        except Exception as error:
            if folder:
                folder.finish(status="error", error=str(error))
            raise
    if folder:
        replace_json(folder.path / "output.json", result, indent=2, sort_keys=True)
        folder.finish(status="done")
    else:
        text = json.dumps(result, indent=2, sort_keys=True, ensure_ascii=False)
        sys.stdout.buffer.write(f"{text}\n".encode(errors="backslashreplace"))


async def _raise_on_first(signals: AsyncIterator[signal.Signals]) -> None:
    async for number in signals:
        raise Terminated(f"stopped by {number.name}")


def _print_event(files: list[TextIO], event: Object) -> None:
    show_progress(event)
    line = json.dumps(event, separators=(",", ":")) + "\n" if files else ""
    for file in files:
        file.write(line)
        file.flush()


class _RunFolder:
    def __init__(self, options: argparse.Namespace, run_id: str) -> None:
        self.path = Path(options.data_dir, "runs", run_id)
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / "output.json").unlink(missing_ok=True)  # An earlier leg of the same run's.
        self._meta = {"run_id": run_id, "bundle": options.bundle, "started_at": _now_ms()}
        replace_json(self.path / "meta.json", {**self._meta, "status": "running"}, indent=2)

    def finish(self, **outcome: str) -> None:
        meta = {**self._meta, "finished_at": _now_ms(), **outcome}
        replace_json(self.path / "meta.json", meta, indent=2)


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


class _PoolFile:
    def __init__(self, file: str, prior: PriorOutputs) -> None:
        self._path = Path(file)
        self._banked = prior.banked

    async def keep_saved(self) -> None:
        saved, cost = 0, 0.0
        while True:
            await anyio.sleep(max(_SECONDS_BETWEEN_SAVES, cost * 20))
            if len(self._banked) > saved:
                saved, started = len(self._banked), time.monotonic()
                self._save()
                cost = time.monotonic() - started

    def close(self) -> None:
        self._save()
        complain(f"prior-outputs: banked {len(self._banked)} node output(s)")

    def _save(self) -> None:
        try:
            replace_json(self._path, {"v": 1, "entries": self._banked})
        except OSError as error:
            complain(f"prior-outputs: cannot write {str(self._path)!r}: {reason(error)}")
