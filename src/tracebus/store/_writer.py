"""Turning one run's events into the files of its folder, with plain blocking calls.

The process may be killed at any moment, and a reader may look at any moment. So:

- steps.jsonl and shared.jsonl only grow, by whole lines. Other files appear by a rename;
- a thing is there before whatever names it: shared pieces, blobs and snapshots before their
  lines, and the lines before the meta.json that counts them;
- a step leaves open_steps.jsonl only once its line is in steps.jsonl;
- no file stays open between calls, so a run needs no closing, and may get steps after its end.
"""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tracebus.events import (
    Event,
    MemoryUpdated,
    RunFinished,
    RunLabelled,
    RunStarted,
    StepFinished,
    StepStarted,
    event_clock,
)
from tracebus.store import _blobs, _format
from tracebus.store._backlog import Backlog, Write
from tracebus.store._contents import finished_line, new_meta, open_line
from tracebus.store._disk import replace_file, sync, write_file
from tracebus.store._format import Meta, Snapshot, StepLine, add_usage, utc
from tracebus.store._labels import append_label, label_of
from tracebus.store._processes import own_process_start
from tracebus.store._shared_file import SharedFile
from tracebus.store._tool_logs import ToolLogs

# A shorter record of open steps is not worth rewriting.
_LEAST_BYTES_TO_COMPACT = 2**18

_STEP_ID = re.compile(rb'\{"step_id":(-?\d+),')
_UNSAFE_IN_FILE_NAME = re.compile(r"[^\w.-]|^[.-]", re.ASCII)

_encode = msgspec.json.Encoder().encode
logger = logging.getLogger("tracebus")


class FolderWriter:
    """Never raises: the first fault is logged and kept in ``error``, and later writes are tried.

    Writes that find no free descriptor wait in ``backlog`` or ``log_backlog`` for the next call.
    Calls of ``write`` must not overlap, nor those of ``write_tool_logs``; the two may run at once.
    """

    # A step that has been open for this long is put on record, so a hung or killed run shows it.
    _slow_after = 0.1

    def __init__(self, path: Path, *, fsync: bool = False) -> None:
        self.path = path
        self._prefix = f"{path}{os.sep}"  # Joining with pathlib costs as much as a system call.
        self.backlog, self.log_backlog = Backlog(self._give_up), Backlog(self._give_up)
        self._error: Exception | None = None
        self._warned_of_shortage = False
        self._fsync = fsync
        self._meta: Meta | None = None
        # An open step is in one of these two: not on disk yet, or in open_steps.jsonl.
        self._recently_opened: dict[int, StepStarted] = {}
        self._slow: set[int] = set()
        self._open_bytes = 0  # The size of open_steps.jsonl,
        self._open_bytes_kept = 0  # and what it was after its last compaction.
        self._tool_calls = 0
        self._tool_logs = ToolLogs()
        self._shared = SharedFile(path, fsync=fsync)

    @property
    def error(self) -> Exception | None:
        return self._error or self.backlog.shortage

    def write(self, events: Sequence[Event]) -> float | None:
        """Store *events*, which are in order, and record the steps that have become slow.

        If another step is about to be, return in how many seconds to call again, events or none.
        """
        finished: list[StepFinished] = []
        had_slow_steps, any_finished = bool(self._slow), StepFinished in map(type, events)
        # A meta.json that is waiting must come after the lines that are about to join it.
        meta_changed = self.backlog.withdraw_last(self._write_meta)
        self.backlog.catch_up()
        self.backlog.make_room_for(events)
        for event in events:
            if isinstance(event, StepStarted):
                self._recently_opened[event.step_id] = event
            elif isinstance(event, StepFinished):
                finished.append(event)
                if not self._recently_opened.pop(event.step_id, None):
                    self._slow.discard(event.step_id)
            elif isinstance(event, MemoryUpdated):
                if finished:  # Values are shared best in the order in which they came.
                    self._attempt(self._append_steps, finished, essential=True)
                    finished = []
                self._attempt(self._write_snapshot, event, essential=True)
            elif isinstance(event, RunLabelled):
                self._attempt(self._write_label, event, essential=True)
            elif isinstance(event, RunStarted):
                self._attempt(self._create_layout)
                self._meta, meta_changed = new_meta(event), True
                self._meta.process_start = own_process_start() or msgspec.UNSET
            elif isinstance(event, RunFinished) and (meta := self._meta):
                meta.status, meta.end_time = event.status, utc(event.time)
                meta.termination_reason, meta.error = event.reason, event.error
                meta.instrumented = event.instrumented or meta.instrumented
                meta.process_start, meta_changed = msgspec.UNSET, True
        if finished:
            self._attempt(self._append_steps, finished, essential=True)
        if meta_changed and self._meta and self._meta.end_time:
            self._shared.sharer.forget()  # The user may keep the session for long.
        if had_slow_steps and not self._slow:
            self._attempt(self._remove_open_steps)
        elif any_finished and not self.backlog.shortage:
            self._compact_open_steps()
        self._record_slow_steps()
        if self._meta and (meta_changed or (any_finished and self._meta.end_time)):
            self._attempt(self._write_meta, self._meta)
        oldest = next(iter(self._recently_opened.values()), None)
        return (
            None if oldest is None else self._slow_after - max(0.0, event_clock.now() - oldest.time)
        )

    def write_tool_logs(self, calls: Sequence[StepFinished]) -> None:
        self.log_backlog.catch_up()
        self.log_backlog.make_room_for(calls)
        if not (self._meta or self._tool_calls):  # The run's start has not been written yet.
            self._attempt(self._create_folder, _format.TOOLS, backlog=self.log_backlog)
        for call in calls:
            self._tool_calls += 1
            name = _UNSAFE_IN_FILE_NAME.sub("_", call.name[:64])
            path = f"{self._prefix}{_format.TOOLS}/{name}_{self._tool_calls:03}.log"
            self._attempt(write_file, path, [self._tool_logs.text(call)], backlog=self.log_backlog)

    def report(self, error: Exception) -> None:
        if self._error is None:
            self._error = error.with_traceback(None)
            logger.warning(
                "tracebus cannot write to %s (%s). The agent carries on, but this recording will "
                "be incomplete. Free some space, or choose another folder with trace_dir= or "
                "TRACEBUS_DIR.",
                self.path,
                error,
            )

    def warn_of_shortage(self) -> None:
        warned, self._warned_of_shortage = self._warned_of_shortage, True
        if not warned:
            logger.warning(
                "tracebus cannot write to %s for now, since too many files are open. It keeps "
                "trying, and loses the steps only if the process ends first. See `ulimit -n`.",
                self.path,
            )

    def _attempt(
        self,
        action: Callable[..., object],
        *args: Any,
        essential: bool = False,
        backlog: Backlog | None = None,
    ) -> None:
        """If an *essential* action fails, the run is marked as truncated."""
        (backlog or self.backlog).attempt(Write(action, args, essential))

    def _give_up(self, error: Exception, essential: bool) -> None:
        self.report(error)
        if essential and self._meta:
            self._meta.truncated = True

    def _create_layout(self) -> None:
        self._create_folder(_format.SNAPSHOTS)
        self._create_folder(_format.TOOLS)
        self._append(_format.STEPS, ())
        if self._fsync:
            sync(self.path.parent)

    def _create_folder(self, name: str) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._prefix + name, 0o700)

    def _append(self, name: str, lines: Iterable[StepLine]) -> int:
        text = b"\n".join([*map(self._encode_line, lines), b""])
        self._shared.flush()
        write_file(self._prefix + name, [text], os.O_APPEND, self._fsync)
        return len(text)

    def _append_steps(self, steps: list[StepFinished]) -> None:
        self._append(_format.STEPS, map(finished_line, steps))
        if self._meta:
            self._meta.step_count += len(steps)
            for step in steps:
                if step.usage:
                    add_usage(self._meta.usage_by_model, step.model, step.usage)

    def _record_slow_steps(self) -> None:
        limit = event_clock.now() - self._slow_after
        slow = [event for event in self._recently_opened.values() if event.time <= limit]
        for event in slow:
            del self._recently_opened[event.step_id]
            self._slow.add(event.step_id)
        if slow:
            self._attempt(self._append_open_steps, slow)

    def _append_open_steps(self, steps: list[StepStarted]) -> None:
        self._open_bytes += self._append(_format.OPEN_STEPS, map(open_line, steps))

    def _remove_open_steps(self) -> None:
        self._open_bytes = self._open_bytes_kept = 0
        (self.path / _format.OPEN_STEPS).unlink(missing_ok=True)

    def _compact_open_steps(self) -> None:
        """Drop the steps that have ended. The rest keep their order, by which a follower goes."""
        if self._open_bytes <= _LEAST_BYTES_TO_COMPACT + 2 * self._open_bytes_kept:
            return
        path = self.path / _format.OPEN_STEPS

        def still_open() -> Iterator[bytes]:
            with path.open("rb") as file:
                for text in file:
                    if (found := _STEP_ID.match(text)) and int(found[1]) in self._slow:
                        yield text

        # Where a reader holds the file or the disk is full, the longer one serves as well.
        with contextlib.suppress(OSError):
            replace_file(path, still_open(), fsync=self._fsync)
            self._open_bytes = path.stat().st_size
        self._open_bytes_kept = self._open_bytes

    def _encode_line(self, line: StepLine) -> bytes:
        text = _encode(self._shared.compact_line(line))
        if len(text) + 1 < _format.MAX_LINE_BYTES:
            return text
        self._create_folder(_format.BLOBS)
        return _blobs.shrink(text, self._store_blob)

    def _store_blob(self, name: str, content: bytes) -> None:
        if not (self.path / name).exists():
            self._replace(name, content)

    def _write_snapshot(self, event: MemoryUpdated) -> None:
        memory = self._shared.compact(event.memory_json)
        self._shared.flush()
        paths = memory.paths_from("memory") or msgspec.UNSET
        snapshot = Snapshot(event.snapshot_id, event.step_id, utc(event.time), memory.value, paths)
        self._replace(f"{_format.SNAPSHOTS}/{event.snapshot_id}.json", _encode(snapshot))

    def _write_label(self, event: RunLabelled) -> None:
        append_label(self.path, label_of(event), fsync=self._fsync)
        if self._fsync:
            sync(self.path)

    def _write_meta(self, meta: Meta) -> None:
        self._replace(_format.META, msgspec.json.format(_encode(meta)) + b"\n")

    def _replace(self, name: str, content: bytes) -> None:
        replace_file(self._prefix + name, [content], fsync=self._fsync, via=self.path)


def new_run_id() -> str:
    return f"run_{os.urandom(4).hex()}"


def claim_folder(directory: Path) -> tuple[Path, OSError | None]:
    """Create an empty run folder with an unused id. Return it, and why it is missing if it is."""
    path = directory / new_run_id()
    try:
        if not os.path.isdir(directory):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        while True:
            try:
                os.mkdir(path, 0o700)
                return path, None
            except FileExistsError:
                path = directory / new_run_id()
    except OSError as error:
        return path, error
    except BaseException:  # Ctrl-C mostly comes as a system call returns.
        with contextlib.suppress(OSError):
            path.rmdir()
        raise
