"""Whether a step failed or called a model, and what to call it."""

from typing import Any

from tracebus.events import FAILED_STATUSES
from tracebus.store._call_record import CallHeader
from tracebus.store._run import Run
from tracebus.store._step import Step, stored_call
from tracebus.store._text import printable


def has_failed(step: Step) -> bool:
    return step.status in FAILED_STATUSES


def is_model_call(step: Step) -> bool:
    """A ``reason`` step may also be a block of the agent's own, which calls no model itself."""
    if step.model or step.usage:
        return True
    if step.phase != "reason":
        return False
    if stored_call(step, CallHeader).kind == "model":
        return True
    output = step.output  # All there is to go by in a step that was written by hand.
    return isinstance(output, dict) and ("text" in output or "response" in output)


def shown_name(step: Step) -> str:
    """The items of a flow's map have one name, and are told apart by their index."""
    if step.source == "flow" and b'"item_index"' in bytes(step._line.metadata):
        metadata = step.metadata
        if isinstance(metadata, dict) and type(index := metadata.get("item_index")) is int:
            return f"{step.name}[{index}]"
    return step.name


def title(step: Step) -> str:
    name = shown_name(step)
    return printable(name if step.name == step.phase else f"{step.phase} {name}", 80)


def step_reference(step: Step) -> str:
    return f"#{step.step_id} {title(step)}"


def is_replayed(step: Step) -> bool:
    """Whether a replay or a flow's journal supplied its result, at no cost in time or money."""
    if step.source == "flow" and b'"from_journal":true' in bytes(step._line.metadata):
        return True
    return any(type(step_id) is int for step_id in replay_notes(step).values())


def replay_notes(step: Step) -> dict[str, Any]:
    """What its metadata says of the recorded step that it repeats or overrides."""
    stored = bytes(step._line.metadata)
    if b'"replayed_from"' not in stored and b'"overrides"' not in stored:
        return {}  # Without decoding it, as for nearly every step.
    metadata = step.metadata
    notes = metadata if isinstance(metadata, dict) else {}
    return {key: notes[key] for key in ("replayed_from", "overrides") if key in notes}


def is_upstream(run: Run) -> bool:
    """Whether the upstream ACP SDK wrote it."""
    return run._is_upstream


def run_metadata(run: Run) -> dict[str, Any]:
    """Empty if its ``meta.json`` has anything else in that place."""
    metadata = run.meta.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def replay_origin(run: Run) -> str | None:
    """The id of the run of which this one is a replay."""
    origin = run_metadata(run).get("replay_of")
    return None if origin is None else str(origin)
