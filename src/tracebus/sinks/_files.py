"""The file writer: two threads that feed the folders of all runs from the bus.

- One writes a run's events in the order of their ``seq``. The other writes tool logs, which cost
  a file each, and so never hold up the lines.
- Nothing is dropped. When a queue is full its producers wait, and exit waits for both threads.
- A thread writes at once when idle, and then pauses between batches unless someone waits for it.
- They need no event loop, so they work under trio, and while the agent or a sink blocks its own.
- Writes that find no free descriptor stay with their writer. They are tried again on a timer, and
  whenever someone drains the queue.
- A thread may end before a fork. It starts again once there is something to write.
"""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from pathlib import Path
from time import monotonic
from typing import Any

from tracebus.bus import Delivery, FollowUps, atomic
from tracebus.concurrency import (
    Signal,
    Waits,
    expect_end,
    os_thread_id,
    pause_for_forks,
    start_thread,
)
from tracebus.events import Event, StepFinished
from tracebus.store import Backlog, FolderWriter

# A write per event would cost more than the event.
_PAUSE_SECONDS = 0.02
# In a shortage of descriptors: how often to try again, and for how long a batch is held back.
_RETRY_SECONDS = 0.05
_PATIENCE_SECONDS = 0.5

_EXIT_REFUSES_THREADS = (3, 12) <= sys.version_info < (3, 12, 3)

_Item = tuple[FolderWriter, Event] | None  # None only asks for another try.
_BacklogOf = Callable[[FolderWriter], Backlog]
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

    def __init__(self, write: _Write, backlog_of: _BacklogOf, *, prompt: bool = False) -> None:
        super().__init__(write, drain_timeout=None, prompt=prompt)
        self._write, self._backlog_of = write, backlog_of
        pause_for_forks(self._dismiss, self._recall)

    def _reset(self) -> None:
        super()._reset()
        self._due: dict[FolderWriter, float] = {}  # On the monotonic clock.
        self._behind: set[FolderWriter] = set()  # Their writes wait for a descriptor.
        self._patient_until = 0.0
        self._thread: threading.Thread | None = None
        self._dismissed = False

    @property
    def is_behind(self) -> bool:
        return bool(self._behind)

    @atomic
    def _ask_for_retry(self) -> None:
        self.queue.offer(None, 0)

    def start_draining(self) -> Signal:
        if self._behind:
            self._ask_for_retry()
        return super().start_draining()

    def _spawn(self, loop: object) -> None:
        self._thread = start_thread("tracebus sink", self._run_thread)

    def _run_thread(self) -> None:
        if not self._working.acquire(blocking=False):
            return
        self._thread_id = os_thread_id()
        while (batch := self._take_or_leave()) is not None:
            if isinstance(batch, Signal):  # The queue is empty.
                self._write_batch([])
                batch.wait(max(0.0, min(self._due.values()) - monotonic()) if self._due else None)
            else:
                self._write_batch(batch)
                self._wait_out_shortage()
                self.queue.settle(len(batch))
                urgency = self.queue.urgency()
                if not self._dismissed:
                    urgency.wait(_PAUSE_SECONDS)

    @atomic
    def _take_or_leave(self) -> list[_Item] | Signal | None:
        if not self._dismissed:
            return self.queue.take()
        self._thread = self._thread_id = None
        self._working.release()
        self._wait_to_start()
        return None

    def _dismiss(self) -> None:
        expect_end(self._thread)
        self._dismissed = True
        self.queue.rouse()

    def _recall(self) -> None:
        """With nothing to do, the thread is left for the next event to start."""
        if self._end_dismissal() or _EXIT_REFUSES_THREADS:
            self.start()

    @atomic
    def _end_dismissal(self) -> bool:
        self._dismissed = False
        return bool(self._due) or self.queue.has_items

    def _write_batch(self, batch: list[_Item]) -> None:
        now, was_behind = monotonic(), bool(self._behind)
        by_run: defaultdict[FolderWriter, list[Event]] = defaultdict(list)
        by_run.update((writer, []) for writer, time in self._due.items() if time <= now)
        by_run.update((writer, []) for writer in self._behind)
        for writer, event in filter(None, batch):
            by_run[writer].append(event)
        for writer, events in by_run.items():
            self._due.pop(writer, None)
            try:
                self._write_run(writer, events)
            except BaseException as error:  # Were this thread to end, every run would hang.
                self._log_failure(error)
        if self._behind and not was_behind:
            self._patient_until = monotonic() + _PATIENCE_SECONDS

    def _write_run(self, writer: FolderWriter, events: list[Event]) -> None:
        seconds = self._write(writer, events)
        if self._backlog_of(writer).shortage:
            self._behind.add(writer)
            seconds = _RETRY_SECONDS
        else:
            self._behind.discard(writer)
        if seconds is not None:
            self._due[writer] = monotonic() + seconds

    def _wait_out_shortage(self) -> None:
        """Not for long: whoever waits for this batch may be the one who holds the descriptors."""
        while self._behind and monotonic() < self._patient_until:
            Signal().wait(_RETRY_SECONDS)
            self._write_batch([])
        for writer in self._behind:
            writer.warn_of_shortage()


@cache
def _deliveries() -> tuple[_FolderDelivery, _FolderDelivery]:
    lines = _FolderDelivery(
        lambda writer, events: writer.write(events), attrgetter("backlog"), prompt=True
    )
    logs = _FolderDelivery(
        lambda writer, calls: writer.write_tool_logs(calls), attrgetter("log_backlog")
    )
    return lines, logs
