"""The file writer: two threads that feed the folders of all runs from the bus.

- One writes a run's events in the order of their ``seq``. The other writes tool logs, which cost
  a file each, and so never hold up the lines.
- Nothing is dropped. When a queue is full its producers wait, and exit waits for both threads.
- A thread writes at once when idle, and then pauses between batches unless someone waits for it.
- They need no event loop, so they work under trio, and while the agent or a sink blocks its own.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any

from tracebus.bus import Delivery, FollowUps
from tracebus.concurrency import Signal, Waits
from tracebus.events import Event, StepFinished
from tracebus.store import FolderWriter

# A write per event would cost more than the event.
_PAUSE_SECONDS = 0.02

_Item = tuple[FolderWriter, Event]
# Writes some events of one run. It may return in how many seconds it is due again without any.
_Write = Callable[[FolderWriter, list[Any]], float | None]


class RunFiles:
    """The outlet that leads one run's events to its folder."""

    def __init__(self, path: Path, *, tool_logs: bool, fsync: bool) -> None:
        self.writer = FolderWriter(path, fsync=fsync)
        self._lines, logs = _deliveries()
        self._logs = logs if tool_logs else None
        for delivery in (self._lines, logs):
            delivery.start()  # Now, since threads may be refused once the process exits.

    def offer(self, event: Event, size: int, again: bool = False) -> FollowUps:
        item = (self.writer, event)
        for_line = self._lines.queue.offer(item, size, again)
        if self._logs and type(event) is StepFinished and event.phase == "tool":
            return for_line + self._logs.queue.offer(item, size, again)
        return for_line

    def lines_written(self) -> Waits:
        yield self._lines.drained(), None

    def all_written(self) -> Waits:
        signals = [delivery.drained() for delivery in (self._lines, self._logs) if delivery]
        return ((signal, None) for signal in signals)


class _FolderDelivery(Delivery[_Item]):
    """A plain sink's thread, which hands over each run's part of a batch in one call."""

    def __init__(self, write: _Write, *, prompt: bool = False) -> None:
        super().__init__(write, drain_timeout=None, prompt=prompt)
        self._write = write

    async def _pump(self) -> None:
        due: dict[FolderWriter, float] = {}  # On the monotonic clock.
        while (batch := self.queue.take()) is not None:
            if isinstance(batch, Signal):  # The queue is empty.
                self._write_batch([], due)
                batch.wait(max(0.0, min(due.values()) - monotonic()) if due else None)
            else:
                self._write_batch(batch, due)
                self.queue.settle(len(batch))
                self.queue.urgency().wait(_PAUSE_SECONDS)

    def _write_batch(self, batch: list[_Item], due: dict[FolderWriter, float]) -> None:
        now = monotonic()
        by_run: defaultdict[FolderWriter, list[Event]] = defaultdict(list)
        by_run.update((writer, []) for writer, time in due.items() if time <= now)
        for writer, event in batch:
            by_run[writer].append(event)
        for writer, events in by_run.items():
            due.pop(writer, None)
            try:
                seconds = self._write(writer, events)
                if seconds is not None:
                    due[writer] = monotonic() + seconds
            except BaseException as error:  # Were this thread to end, every run would hang.
                self._log_failure(error)


@cache
def _deliveries() -> tuple[_FolderDelivery, _FolderDelivery]:
    return (
        _FolderDelivery(lambda writer, events: writer.write(events), prompt=True),
        _FolderDelivery(lambda writer, calls: writer.write_tool_logs(calls)),
    )
