"""Whether a step failed or called a model, and what to call it."""

from typing import Any

import msgspec

from tracebus.events import FAILED_STATUSES
from tracebus.store._run import Run
from tracebus.store._step import Step
from tracebus.store._text import printable

canonical_json = msgspec.json.Encoder(order="sorted").encode


def has_failed(step: Step) -> bool:
    return step.status in FAILED_STATUSES


def is_model_call(step: Step) -> bool:
    """A ``reason`` step may also be a block of the agent's own, which calls no model itself."""
    if step.model or step.usage:
        return True
    output = step.output if step.phase == "reason" else None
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


def label(step: Step) -> str:
    return f"#{step.step_id} {title(step)}"


def is_replayed(step: Step) -> bool:
    """Whether a replay or a flow's journal supplied its result, at no cost in time or money."""
    notes = bytes(step._line.metadata)
    if b'"from_journal":true' in notes:
        return step.source == "flow"
    if b'"replayed_from"' not in notes and b'"overrides"' not in notes:
        return False
    metadata = step.metadata
    return isinstance(metadata, dict) and any(
        type(metadata.get(key)) is int for key in ("replayed_from", "overrides")
    )


def run_metadata(run: Run) -> dict[str, Any]:
    """Empty if its ``meta.json`` has anything else in that place."""
    metadata = run.meta.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def replay_origin(run: Run) -> str | None:
    """The id of the run of which this one is a replay."""
    origin = run_metadata(run).get("replay_of")
    return None if origin is None else str(origin)
