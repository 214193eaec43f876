"""Runs and steps as plain data, in the one form that ``--json`` and other consumers share."""

from typing import Any

import msgspec

from tracebus.store._facts import replay_origin
from tracebus.store._run import Run
from tracebus.store._step import Step, stored_json


def run_record(run: Run) -> dict[str, Any]:
    record = {
        "run_id": run.id,
        "path": str(run.path),
        "status": run.status,
        "agent_version": run.meta.get("agent_version"),
        "llm": run.meta.get("llm"),
        "tags": run.meta.get("tags") or [],
        "metadata": run.meta.get("metadata") or {},
        "start_time": run.start_time,
        "end_time": run.end_time,
        "duration_ms": run.duration_ms,
        "step_count": run.step_count,
        "truncated": bool(run.meta.get("truncated")),
        "usage": run.usage,
        "error": run.error,
        "replay_of": replay_origin(run),
        "labels": run.labels,
    }
    return msgspec.to_builtins(record)  # type: ignore[no-any-return]


def step_record(step: Step, *, values: bool = True) -> dict[str, Any]:
    """Without *values*, it leaves out input, output and metadata, which may be large."""
    record = {
        "step_id": step.step_id,
        "parent_id": step.parent_id,
        "phase": step.phase,
        "name": step.name,
        "status": step.status,
        "source": step.source,
        "timestamp": msgspec.to_builtins(step.start_time),
        "duration_ms": step.duration_ms,
        "snapshot_id": step.snapshot_id,
        "model": step.model,
        "usage": msgspec.to_builtins(step.usage),
        "error": msgspec.to_builtins(step.error),
    }
    if values:
        record |= {"input": step.input, "output": step.output, "metadata": step.metadata}
    return record


def whole_line(step: Step) -> bytes:
    """The step's line of steps.jsonl, with what lies in other files put back."""
    values: dict[str, Any] = {f: stored_json(step, f) for f in ("input", "output", "metadata")}
    if step._line.replay is not msgspec.UNSET:
        values["replay"] = stored_json(step, "replay")
    line = msgspec.structs.replace(step._line, shared=msgspec.UNSET, blobs=msgspec.UNSET, **values)
    return msgspec.json.encode(line) + b"\n"
