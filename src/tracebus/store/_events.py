"""A stored run as the events that made it."""

from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.events import (
    OPEN_STATUSES,
    Event,
    MemoryUpdated,
    RunFinished,
    RunLabelled,
    RunStarted,
    StepFinished,
    StepStarted,
)
from tracebus.store._labels import label_history
from tracebus.store._lines import parse_time
from tracebus.store._run import Run, memory_in, stored_snapshots
from tracebus.store._step import Step, stored_json, stored_split

# A collector adds this and a number to the id of a run when another run has it already.
NAMESAKE_MARK = "."

_Read = Callable[[Step, str], Any]


def start_of(run: Run) -> RunStarted:
    meta = run.meta
    run_id, mark, number = run.id.rpartition(NAMESAKE_MARK)
    return RunStarted(
        run_id if mark and number.isdecimal() else run.id,
        0,
        _seconds(run.start_time),
        str(meta.get("source") or "acp"),
        agent_version=str(meta.get("agent_version") or ""),
        llm=str(meta.get("llm") or ""),
        seed=meta["seed"] if type(meta.get("seed")) is int else None,
        tools=_texts(meta.get("tools")),
        tags=_texts(meta.get("tags")),
        metadata_json=_frozen(meta.get("metadata") or {}),
        host=str(meta.get("host") or ""),
        pid=meta["pid"] if type(meta.get("pid")) is int else 0,
        instrumented=meta.get("instrumented") is True,
    )


def all_events(run: Run) -> Iterator[Event]:
    """Enough to write the folder again, with split values. An open step gives only its start."""
    start = start_of(run)
    yield start
    for snapshot_id, stored in stored_snapshots(run):
        time = _seconds(parse_time(stored.get("timestamp")))
        step_id = stored["step_id"] if type(stored.get("step_id")) is int else None
        memory: Any = memory_in(run, stored)
        yield MemoryUpdated(start.run_id, 0, time, "acp", snapshot_id, step_id, memory)
    for step in run.steps():
        as_event = _step_started if _is_open(step) else step_finished
        yield as_event(step, start.run_id, stored_split)
    yield from _labels(run, start)
    if run.end_time:
        yield _end_of(run, start, run.end_time.timestamp())


def final_events(run: Run) -> Iterator[Event]:
    """The start, and each end that can no longer change. A dead run's open steps count as ended."""
    start = start_of(run)
    yield start
    latest = start.time
    for step in run.steps():
        if not (_is_open(step) and step.status == "running"):
            event = step_finished(step, start.run_id)
            latest = max(latest, event.time)
            yield event
    yield from _labels(run, start)
    # The upstream SDK leaves runs active for good, and names no process to look for.
    if run.status != "active" or not start.pid:
        yield _end_of(run, start, run.end_time.timestamp() if run.end_time else latest)


def _labels(run: Run, start: RunStarted) -> Iterator[RunLabelled]:
    for label in label_history(run.path):
        time = _seconds(label.time)
        yield RunLabelled(start.run_id, 0, time, start.source, label.name, label.value, label.note)


def _end_of(run: Run, start: RunStarted, time: float) -> RunFinished:
    reason = run.meta.get("termination_reason")
    reason = None if reason is None else str(reason)
    return RunFinished(start.run_id, 0, time, start.source, run.status, reason, run.error)


def _is_open(step: Step) -> bool:
    return step.duration_ms is None and step.status in OPEN_STATUSES


def _step_started(step: Step, run_id: str, read: _Read) -> StepStarted:
    return StepStarted(
        run_id,
        0,
        _seconds(step.start_time),
        step.source,
        step.step_id,
        step.parent_id,
        step.phase,
        step._line.name,
        # The upstream SDK refers to a snapshot by its path.
        step.snapshot_id and PurePosixPath(step.snapshot_id).name.removesuffix(".json"),
        read(step, "input"),
    )


def step_finished(step: Step, run_id: str, read: _Read = stored_json) -> StepFinished:
    started = _step_started(step, run_id, read)
    duration_ms = step.duration_ms or 0.0
    whole_ms = step._line.duration_ms
    # Exactly half-way, nudge the duration so that a collector rounds it as the first writer did.
    if whole_ms is not None and abs(whole_ms - duration_ms) == 0.5:
        duration_ms += (whole_ms - duration_ms) * 1e-6
    fields = msgspec.structs.asdict(started)
    fields["time"] += duration_ms / 1000
    return StepFinished(
        **fields,
        status=step.status,
        start_time=started.time,
        duration_ms=duration_ms,
        output_json=read(step, "output"),
        metadata_json=stored_json(step, "metadata"),
        error=step.error,
        model=step.model,
        usage=step.usage,
        replay_json=stored_json(step, "replay"),
    )


def _frozen(value: Any) -> Raw:
    return Raw(msgspec.json.encode(value))


def _texts(values: object) -> tuple[str, ...]:
    return tuple(map(str, values)) if isinstance(values, list) else ()


def _seconds(time: datetime | None) -> float:
    return time.timestamp() if time else 0.0
