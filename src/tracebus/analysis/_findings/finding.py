"""What an analysis reports."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from tracebus.store import Step

Kind = Literal[
    "incomplete", "failure", "handled_failure", "retry_storm", "repeated_calls", "memory_growth"
]


class Finding(Struct, frozen=True):
    """``message`` is one printable line. The first of ``step_ids`` is the step to look at."""

    kind: Kind
    severity: Literal["critical", "warning", "info"]
    message: str
    step_ids: list[int]


def ids(steps: Sequence[Step]) -> list[int]:
    return [step.step_id for step in steps]
