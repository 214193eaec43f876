"""What a run's events become in its files: meta.json and lines."""

import msgspec

from tracebus.events import RunStarted, StepFinished, StepStarted
from tracebus.store._format import Meta, StepLine, utc


def new_meta(event: RunStarted) -> Meta:
    return Meta(
        run_id=event.run_id,
        agent_version=event.agent_version,
        llm=event.llm,
        seed=event.seed,
        tools=event.tools,
        start_time=utc(event.time),
        source=event.source,
        tags=event.tags,
        metadata=event.metadata_json,
        host=event.host,
        pid=event.pid,
        instrumented=event.instrumented or msgspec.UNSET,
    )


def finished_line(step: StepFinished) -> StepLine:
    return StepLine(
        step.step_id,
        step.phase,
        step.status,
        utc(step.start_time),
        step.input_json,
        step.output_json,
        step.snapshot_id,
        round(step.duration_ms),
        round(step.duration_ms * 1000),
        step.name,
        step.parent_id,
        step.source,
        step.metadata_json,
        step.error,
        step.model,
        step.usage,
        step.replay_json if len(step.replay_json) > len(b"{}") else msgspec.UNSET,
    )


def open_line(step: StepStarted) -> StepLine:
    return StepLine(
        step.step_id,
        step.phase,
        "running",
        utc(step.time),
        step.input_json,
        snapshot_id=step.snapshot_id,
        name=step.name,
        parent_id=step.parent_id,
        source=step.source,
    )
