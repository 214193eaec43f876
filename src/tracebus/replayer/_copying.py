"""Publishing recorded steps again, as steps of the replay's own run."""

from typing import Any

from msgspec import Raw

from tracebus.events import OPEN_STATUSES
from tracebus.recorder import OpenStep, Scope
from tracebus.replayer._tape import Tape
from tracebus.store import Run, Step, stored_json
from tracebus.values import lost


def start_copy(parent: Scope, original: Step, arguments: Any, input: Raw | None = None) -> OpenStep:
    """*input* is *arguments* if they are frozen already."""
    step = OpenStep(
        parent, original.phase, original.name, arguments, source=original.source, frozen_input=input
    )
    return step.start()


def take_over(step: OpenStep, original: Step) -> None:
    """Give *step* the results of *original*, masked by the rules of its own run."""
    notes: dict[str, Any] = {}
    step.output_json = step.recording.freeze(original.output, notes)
    step.metadata = original.metadata | {"replayed_from": original.step_id}
    step.model, step.usage, step.replay = original.model, original.usage, original._replay
    masked_more = "masked" in notes and step.output_json != stored_json(original, "output")
    if step.replay and masked_more:
        why = "it is masked more than in the run that was replayed"
        step.replay = {"call": step.replay["call"], "shape": lost(why)}


def finish_copy(step: OpenStep, original: Step, new_ids: dict[int, int | None]) -> None:
    take_over(step, original)
    new_ids[original.step_id] = step.step_id
    if "retry_of" in step.metadata:
        step.metadata["retry_of"] = new_ids.get(step.metadata["retry_of"])
    ended = original.status not in OPEN_STATUSES
    step.finish(original.status if ended else "cancelled", original.error)


def copy_inside(tape: Tape, run: Run, original: Step, step: OpenStep) -> None:
    """Publish the steps and memory updates inside *original* under *step*, in their order."""

    def contents(of: Step) -> list[Step | str]:
        snapshots = tape.snapshots_of(run, of)
        if not snapshots:
            return of.children[::-1]  # type: ignore[return-value]
        timed: list[tuple[Any, Any]] = [(child.start_time, child) for child in of.children]
        return [entry for _, entry in sorted(snapshots + timed, key=lambda pair: pair[0])][::-1]

    new_ids: dict[int, int | None] = {}
    stack = [(original, step, contents(original))]
    while stack:
        source, copy, remaining = stack[-1]
        if not remaining:
            stack.pop()
            if stack:
                finish_copy(copy, source, new_ids)
        elif isinstance(entry := remaining.pop(), str):
            copy.recording.update_memory(run.memory(entry), copy.step_id)
        else:
            child = start_copy(copy, entry, entry.input)
            stack.append((entry, child, contents(entry)))
