"""Whether a step failed or called a model, and what to call it."""

import msgspec

from tracebus.events import FAILED_STATUSES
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


def title(step: Step) -> str:
    return printable(step.name if step.name == step.phase else f"{step.phase} {step.name}", 80)


def label(step: Step) -> str:
    return f"#{step.step_id} {title(step)}"
