"""The file writer: every run's folder, fed from the bus on a background loop of its own.

Tool logs cost a file each, so they queue apart and never hold up the lines.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from tracebus.bus import Delivery, FollowUps, exclusively
from tracebus.concurrency import BackgroundLoop, Waits
from tracebus.events import Event, StepFinished
from tracebus.store import FolderWriter

# A write per event would cost more than the event.
_PAUSE_SECONDS = 0.02

_loop = BackgroundLoop("tracebus files", executor_threads=2)


class RunFiles:
    """The outlet that leads one run's events to its folder."""

    def __init__(self, path: Path, *, tool_logs: bool, fsync: bool) -> None:
        self.writer = FolderWriter(path, fsync=fsync)
        self._lines, logs = _deliveries()
        self._logs = logs if tool_logs else None
        self._reminder_due = False
        for delivery in (self._lines, logs):
            delivery.start()  # Now, since threads may be refused once the process exits.

    def offer(self, event: Event, size: int, again: bool = False) -> FollowUps:
        item = (self, event)
        for_line = self._lines.queue.offer(item, size, again)
        if self._logs and type(event) is StepFinished and event.phase == "tool":
            return for_line + self._logs.queue.offer(item, size, again)
        return for_line

    def lines_written(self) -> Waits:
        yield self._lines.drained(), None

    def all_written(self) -> Waits:
        signals = [delivery.drained() for delivery in (self._lines, self._logs) if delivery]
        return ((signal, None) for signal in signals)

    def _remind_of_slow_steps(self) -> None:
        import asyncio

        delay = self.writer.seconds_until_slow()
        if delay is not None and not self._reminder_due:
            self._reminder_due = True
            asyncio.get_running_loop().call_later(delay, self._remind)

    @exclusively
    def _remind(self) -> None:
        self._reminder_due = False
        self._lines.queue.offer((self, None), 0)


# With no event, an item only makes its writer look for slow steps.
_Item = tuple[RunFiles, Event | None]


async def _write(
    batch: Sequence[_Item], method: Callable[[FolderWriter, Any], None]
) -> list[RunFiles]:
    """Write a whole batch in one thread hop, and return the runs that it touched."""
    import aiofiles.os

    by_run: defaultdict[RunFiles, list[Event]] = defaultdict(list)
    for files, event in batch:
        events = by_run[files]
        if event:
            events.append(event)

    def write_each() -> None:
        for files, events in by_run.items():
            method(files.writer, events)

    await aiofiles.os.wrap(write_each)()
    return list(by_run)


class _LineSink:
    async def write(self, batch: Sequence[_Item]) -> None:
        for files in await _write(batch, FolderWriter.write):
            files._remind_of_slow_steps()


class _ToolLogSink:
    async def write(self, batch: Sequence[_Item]) -> None:
        await _write(batch, FolderWriter.write_tool_logs)


@cache
def _deliveries() -> tuple[Delivery[_Item], Delivery[_Item]]:
    # On the caller's thread: a module that is half imported at a fork would hang the child.
    import aiofiles.os  # noqa: F401

    return (
        Delivery(
            _LineSink(), drain_timeout=None, background=_loop, pause=_PAUSE_SECONDS, prompt=True
        ),
        Delivery(_ToolLogSink(), drain_timeout=None, background=_loop, pause=_PAUSE_SECONDS),
    )
