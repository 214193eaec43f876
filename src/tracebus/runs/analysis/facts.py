"""What to make of a single step or value, and what to call it."""

import msgspec

from tracebus.runs._step import Step
from tracebus.runs.text import printable

OPEN_STATUSES = ("running", "unfinished")
# set_status takes any text, and these all mean the same.
_FAILED_STATUSES = ("failure", "error", "failed")

canonical_json = msgspec.json.Encoder(order="sorted").encode


def has_failed(step: Step) -> bool:
    return step.status in _FAILED_STATUSES


def is_model_call(step: Step) -> bool:
    """A ``reason`` step may also be a block of the agent's own, which calls no model itself."""
    if step.model or step.usage:
        return True
    output = step.output if step.phase == "reason" else None
    return isinstance(output, dict) and ("text" in output or "response" in output)


def label(step: Step) -> str:
    title = step.name if step.name == step.phase else f"{step.phase} {step.name}"
    return f"#{step.step_id} {printable(title, 80)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
