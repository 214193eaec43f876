"""Finding the steps whose values cannot be read. Values are decoded only on demand."""

from collections.abc import Iterable, Sequence

from tracebus.store._facts import label
from tracebus.store._format import SHARED, RunFolderError
from tracebus.store._step import Step, stored_tree
from tracebus.store._text import abridged


def why_unreadable(step: Step) -> RunFolderError | None:
    try:
        for field in ("input", "output", "metadata"):
            stored_tree(step, field)
    except RunFolderError as error:
        return error
    return None


def lost_shared_values(steps: Iterable[Step]) -> list[Step]:
    """Those of *steps* that need a shared piece which is missing or altered."""
    return [step for step in steps if step._line.shared and why_unreadable(step)]


def describe_unreadable(steps: Sequence[Step]) -> str:
    if any(step._line.shared for step in steps):
        ids = abridged([f"#{step.step_id}" for step in steps])
        return f"the values of {ids} cannot be read: part of {SHARED} is missing or altered"
    others = f" and {len(steps) - 1:,} more" if len(steps) > 1 else ""
    return (
        f"the values of {label(steps[0])}{others} cannot be read: steps.jsonl must be UTF-8, and "
        "the folder copied whole"
    )
