"""Publishing recorded steps again, as steps of the replay's own run."""

from typing import Any

from msgspec import Raw

from tracebus.events import OPEN_STATUSES
from tracebus.recorder import OpenStep, Scope
from tracebus.replayer._tape import Tape
from tracebus.store import CallRecord, Run, Step, stored_call, stored_json
from tracebus.values import lost


def start_copy(parent: Scope, original: Step, arguments: Any, input: Raw | None = None) -> OpenStep:
    """*input* is *arguments* in frozen form, if the caller has that."""
    step = OpenStep(
        parent, original.phase, original.name, arguments, source=original.source, frozen_input=input
    )
    return step.start()


def finish_copy(step: OpenStep, original: Step, new_ids: dict[int, int | None]) -> None:
    """Give *step* the results of *original*, masked by the rules of its own run.

    *new_ids* has the id of each copy so far, by that of its original.
    """
    output = step.recording.capture(original.output)
    record = stored_call(original, CallRecord)
    if record.kind and output.masked and output.value != stored_json(original, "output"):
        shape = lost("it is masked more than in the run that was replayed")
        record = CallRecord(record.kind, record.identity, record.keywords, shape=shape)
    step.record = record if record.kind or record.keywords else None
    step.output_json, step.model, step.usage = output.value, original.model, original.usage
    notes = {key: note for key, note in original.metadata.items() if key != "drifted"}
    step.metadata = notes | step.metadata | {"replayed_from": original.step_id}
    new_ids[original.step_id] = step.step_id
    if "retry_of" in step.metadata:
        step.metadata["retry_of"] = new_ids.get(step.metadata["retry_of"])
    ended = original.status not in OPEN_STATUSES
    step.finish(original.status if ended else "cancelled", original.error)


def copy_inside(tape: Tape, run: Run, original: Step, step: OpenStep) -> None:
    """Publish the steps and memory updates inside *original* under *step*, in their order."""

    def contents(of: Step) -> list[Step | str]:
        """Its children and the ids of its snapshots, the latest first."""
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
