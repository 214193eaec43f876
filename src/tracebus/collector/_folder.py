"""A run's folder as the collector writes it: durably, and taking each event at most once.

The folder is the only record of what has arrived, so a crash leaves nothing to reconcile. A step
counts as stored once its whole line is there; its tool log is therefore written first.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import astuple

from tracebus.collector._pieces import ReceivedPieces
from tracebus.events import (
    Event,
    MemoryUpdated,
    RunFinished,
    RunLabelled,
    RunStarted,
    StepFinished,
    StepStarted,
)
from tracebus.sinks import Origin, wire
from tracebus.store import (
    FORMAT_VERSION,
    LABELS,
    META,
    OPEN_STEPS,
    SHARED,
    SNAPSHOTS,
    STEPS,
    TOOLS,
    FolderWriter,
    Meta,
    SharedContent,
    Step,
    StepLine,
    StepTotals,
    ToolLogs,
    label_history,
    label_of,
    new_meta,
    parse_line,
    replace_file,
    step_finished,
    stored_split,
    sync,
)

# What a run's start says of it, as opposed to what builds up later.
_DESCRIPTION = ("agent_version", "llm", "seed", "tools", "start_time", "source", "tags", "metadata")


class CollectedFolder(FolderWriter):
    """Unlike a FolderWriter it raises. After that, make a new one, which reads the disk."""

    # A step's start is written at once, since its message is about to be acknowledged.
    _slow_after = -math.inf

    def __init__(self, path: Path, origin: Origin, *, tool_logs: bool) -> None:
        super().__init__(path, fsync=True)
        self.origin = origin
        self._has_tool_logs = tool_logs
        self._finished: set[int] = set()
        self._found = StepTotals(0, {})  # Of the lines that were there already.
        self._pieces = ReceivedPieces(path)
        self._resume()

    @property
    def truncated(self) -> bool:
        return bool(self._meta and self._meta.truncated)

    def store(self, envelope: wire.Envelope[Event]) -> int:
        """Return the number of steps that were new. All is on disk by then."""
        known = len(self._finished)
        meta = self._describe(envelope)
        self._shared.unwritten += self._pieces.take_new(envelope.pieces)
        self._shared.flush()
        fresh, lost = [], False
        for event in filter(self._is_new, envelope.events):
            if not self._pieces.has_all_for(event):
                lost = True  # It is left out, so that an export can still bring it.
                continue
            fresh.append(event)
            if type(event) is StepFinished:
                self._finished.add(event.step_id)
        has_gaps = envelope.has_gaps or len(self._finished) < envelope.steps
        if (lost or (fresh and has_gaps)) and not meta.truncated:
            meta.truncated = True
            self._write_meta(meta)
        self._log_tools([e for e in fresh if type(e) is StepFinished and e.phase == "tool"])
        self.write(fresh)
        if envelope.contents:
            self._match_export(envelope.contents, meta)
        return len(self._finished) - known

    def _attempt(self, action: Callable[..., object], *args: Any, **_: Any) -> None:
        action(*args)

    def _describe(self, envelope: wire.Envelope[Event]) -> Meta:
        """Write meta.json from the run's start, or make do without one until it comes."""
        start = next((event for event in envelope.events if type(event) is RunStarted), None)
        if self._meta and not start:
            return self._meta
        described = new_meta(start or self._stand_in(envelope.events))
        described.metadata = described.metadata.copy()  # Or it keeps the whole message alive.
        if self._meta is None:
            self._meta = described
            described.run_id, described.truncated = self.path.name, start is None
            described.step_count, described.usage_by_model = astuple(self._found)
            self._create_layout()
        else:
            for field in _DESCRIPTION:
                setattr(self._meta, field, getattr(described, field))
        self._write_meta(self._meta)
        return self._meta

    def _stand_in(self, events: list[Event]) -> RunStarted:
        run = self.origin
        times = (getattr(event, "start_time", event.time) for event in events)
        time = run.start_time.timestamp() if run.start_time else min(times, default=0.0)
        source = events[0].source if events else "acp"
        return RunStarted(run.run_id, 0, time, source, host=run.host, pid=run.pid)

    def _is_new(self, event: Event) -> bool:
        if type(event) is StepFinished:
            return event.step_id not in self._finished
        if type(event) is StepStarted:
            return event.step_id not in self._finished and event.step_id not in self._slow
        if type(event) is RunLabelled:
            return True  # Whether it is there already shows only when its turn comes.
        if type(event) is MemoryUpdated:
            return not (self.path / SNAPSHOTS / f"{event.snapshot_id}.json").exists()
        return type(event) is RunFinished and not (self._meta and self._meta.end_time)

    def _write_label(self, event: RunLabelled) -> None:
        if label_of(event) not in label_history(self.path):
            super()._write_label(event)

    def _log_tools(self, calls: list[StepFinished]) -> None:
        if self._has_tool_logs and calls:
            self.write_tool_logs([*map(self._pieces.with_output, calls)])

    def _resume(self) -> None:
        if not (self.path / STEPS).exists():
            return
        for _, line in self._lines_of(STEPS):
            if line:
                self._finished.add(line.step_id)
                self._tool_calls += line.phase == "tool"
                self._found.add(line)
        for name in (SHARED, LABELS):
            if (self.path / name).exists():
                deque(self._whole_lines(name), maxlen=0)
        if (open_steps := self.path / OPEN_STEPS).exists():
            self._slow = {line.step_id for _, line in self._lines_of(open_steps.name) if line}
            self._slow -= self._finished
            self._open_bytes = open_steps.stat().st_size
            if not self._slow:
                self._remove_open_steps()
        self._create_layout()
        sync(self.path / SNAPSHOTS)
        if (meta_path := self.path / META).exists():
            self._meta = meta = msgspec.json.decode(meta_path.read_bytes(), type=Meta)
            meta.step_count, meta.usage_by_model = astuple(self._found)
            meta.format_version = FORMAT_VERSION  # An older collector may have begun it.
            self._write_meta(meta)

    def _lines_of(self, name: str) -> Iterator[tuple[int, StepLine | None]]:
        for offset, text in self._whole_lines(name):
            yield offset, parse_line(text, self.path, upstream=False)

    def _whole_lines(self, name: str) -> Iterator[tuple[int, bytes]]:
        """Yield each whole line with its offset. Then cut off any half line, and sync the file."""
        with (self.path / name).open("r+b") as file:
            offset = 0
            for text in file:
                if not text.endswith(b"\n"):
                    file.truncate(offset)  # It was never acknowledged, so it comes again.
                    break
                yield offset, text
                offset += len(text)
            os.fsync(file.fileno())

    def _match_export(self, contents: wire.Contents, meta: Meta) -> None:
        """An export appends what was missing. Put that where the worker's own folder has it."""
        place = {step_id: index for index, step_id in enumerate(contents.step_ids)}
        places = [
            (place.get(line.step_id, math.inf) if line else math.inf, offset)
            for offset, line in self._lines_of(STEPS)
        ]
        if places != (in_order := sorted(places)):
            self._reorder([offset for _, offset in in_order])
        # If the folder has more steps, the run went on after the export, and may have gaps.
        if self._finished == place.keys():
            meta.truncated = contents.truncated
        elif not self._finished.issuperset(place):
            meta.truncated = True
        if contents.killed and not meta.end_time:
            meta.status = "killed"
        self._write_meta(meta)

    def _reorder(self, offsets: list[int]) -> None:
        def lines() -> Iterator[bytes]:
            with (self.path / STEPS).open("rb") as file:
                for offset in offsets:
                    file.seek(offset)
                    yield file.readline()

        # Logs are numbered in the order of the lines, so they have to be written again.
        for log in (self.path / TOOLS).glob("*.log"):
            log.unlink()
        self._tool_calls, self._tool_logs = 0, ToolLogs()
        shared = SharedContent(self.path)
        for text in lines():
            line = parse_line(text, self.path, upstream=False)
            if line and line.phase == "tool":
                self._log_tools(
                    [step_finished(Step(line, shared), self.origin.run_id, stored_split)]
                )
        replace_file(self.path / STEPS, lines(), fsync=True)
