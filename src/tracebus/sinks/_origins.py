"""Telling runs apart across a fleet, where two of them will one day have the same short id."""

import os
import socket
from collections import OrderedDict
from collections.abc import Iterable
from datetime import datetime

import msgspec

from tracebus.events import Event, LabelValue, RunFinished, RunLabelled, RunStarted, StepFinished
from tracebus.store import utc

# A run whose end was dropped stays open for ever, so even open runs have a bound.
_MOST_OPEN_RUNS = 50_000
# Work that outlives its run still publishes steps.
_MOST_FINISHED_RUNS = 10_000


class Origin(msgspec.Struct, frozen=True):
    """What both a run's events and its folder say of where it comes from.

    ``start_time`` is None for a sink that missed the start of the run.
    """

    run_id: str
    host: str
    pid: int
    start_time: datetime | None


class SeenRun(msgspec.Struct, eq=False):
    """What one sink knows of a run. It ``has_gaps`` once some of its events were lost."""

    origin: Origin
    start_time: float
    started: RunStarted | None = None
    last_seq: int = 0
    has_gaps: bool = False
    steps: int = 0
    labels: dict[str, LabelValue | None] = {}


EventsByRun = dict[SeenRun, list[Event]]


class SeenRuns:
    def __init__(self) -> None:
        self._open: OrderedDict[str, SeenRun] = OrderedDict()
        self._finished: OrderedDict[str, SeenRun] = OrderedDict()

    def group(self, batch: Iterable[Event]) -> EventsByRun:
        by_run: EventsByRun = {}
        for event in batch:
            run_id = event.run_id
            run = self._open.get(run_id) or self._finished.get(run_id)
            if run is None or type(event) is RunStarted:
                run = _first_seen(event)
                _remember(self._open, run, _MOST_OPEN_RUNS)
            if event.seq > run.last_seq + 1:
                run.has_gaps = True
            if event.seq > run.last_seq:  # A sink that is subscribed twice gets each event twice.
                run.last_seq = event.seq
                run.steps += type(event) is StepFinished
            by_run.setdefault(run, []).append(event)
            if type(event) is RunLabelled:
                run.labels[event.name] = event.value
            elif type(event) is RunFinished:
                self._open.pop(run_id, None)
                ended = msgspec.structs.replace(run, started=None, labels={})  # These may be large.
                _remember(self._finished, ended, _MOST_FINISHED_RUNS)
        return by_run

    def note_loss(self, runs: Iterable[SeenRun]) -> None:
        for run in runs:
            run_id = run.origin.run_id
            (self._open.get(run_id) or self._finished.get(run_id) or run).has_gaps = True


def origin_of(start: RunStarted) -> Origin:
    return Origin(start.run_id, start.host, start.pid, utc(start.time))


def _first_seen(event: Event) -> SeenRun:
    if isinstance(event, RunStarted):
        return SeenRun(origin_of(event), event.time, event)
    origin = Origin(event.run_id, socket.gethostname(), os.getpid(), None)
    return SeenRun(origin, getattr(event, "start_time", event.time))


def _remember(runs: OrderedDict[str, SeenRun], run: SeenRun, most: int) -> None:
    runs[run.origin.run_id] = run
    if len(runs) > most:
        runs.popitem(last=False)
