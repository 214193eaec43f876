"""One side of a comparison: what counts of each step, and a tree of its hashes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tracebus.analysis._diff.ignored import Ignored
from tracebus.analysis._diff.order import Timing, timings
from tracebus.analysis._diff.siblings import HashedStep
from tracebus.analysis._diff.stand_ins import StandIns
from tracebus.analysis._diff.unrecorded import (
    Unrecorded,
    find_unrecorded,
    hidden_state,
    may_be_unrecorded,
)
from tracebus.analysis._loaded import LoadedRun
from tracebus.events import ErrorInfo
from tracebus.models import beyond_the_text
from tracebus.store import (
    CallRecord,
    Run,
    Step,
    program_ending,
    stored_call,
    stored_json,
    stored_split,
)
from tracebus.values import Fingerprints, FirstSight, Frozen, Keys, canonical_json, tree_of

# Turns a stored value into a tree, or into the data that is new in it.
_Read = Callable[[Frozen], Any]


class HashedRun:
    """Values are trees. Their leaves are cleaned when first met, as is the rest of their step."""

    def __init__(self, run: Run, ignored: Ignored) -> None:
        self.loaded = loaded = LoadedRun(run)
        self.ignored = ignored
        self.counted_leaves = Fingerprints(self._counted_leaf)
        self.recorded_leaves = Fingerprints(ignored.remove_from)
        self._stand_ins = StandIns()
        self._latest: Step | None = None  # Whose values are being looked at. None for the memory.
        self._positions = {step: position for position, step in enumerate(loaded.steps)}
        self._unrecorded: dict[Step, list[Unrecorded]] = {}
        self._memory_seen = FirstSight()
        seen = FirstSight()
        for step, position in self._positions.items():
            if step.phase == "reason" and isinstance(output := step.output, dict):
                self._stand_ins.add_reply(output, position)
            if ignored:
                removed = partial(self._stand_ins.add_ignored, position=position)
                self.as_recorded(step, seen.of, removed)
        timed = self._timings(loaded.roots)
        for step in loaded.steps:
            if step.children:
                timed |= self._timings(step.children)
        seen = FirstSight()
        nodes = {step: self._node(step, timed[step], seen) for step in loaded.steps}
        for step, node in reversed(nodes.items()):  # Children come first.
            node.children = [nodes[child] for child in step.children]
            node.whole = hash((node.call, node.result, *sorted(n.whole for n in node.children)))
        self.roots = [nodes[step] for step in loaded.roots]

    def behaviour(self, step: Step, read: _Read = tree_of) -> dict[str, Any]:
        """What counts of a step, without what differs on every run."""
        self._latest = step
        fields = self.as_recorded(step, read)
        if self._stand_ins:
            for name in {"input", "output", "error"} & fields.keys():
                fields[name] = self._with_stand_ins(fields[name], name)
        return fields

    def as_recorded(
        self, step: Step, read: _Read = tree_of, removed: Callable[[str, Any], None] | None = None
    ) -> dict[str, Any]:
        given = read(stored_split(step, "input"))
        output = step.output if step.phase == "reason" else read(stored_split(step, "output"))
        if isinstance(output, dict):
            has_reply = "text" in output and isinstance(output.get("response"), dict)
            if step.phase == "reason" and has_reply:
                output |= beyond_the_text(output.pop("response"))  # Its ids and times are noise.
            if self.loaded.is_upstream and isinstance(given, dict) and "toolName" in given:
                output.pop("duration", None)
            if self.loaded.is_upstream and step.error:
                output.pop("traceback", None)
                output.pop("error", None)
        fields = {"name": step.name, "input": given, "model": step.model, "status": step.status}
        # The message of a cancellation names objects of the event loop.
        error = None if step.status == "cancelled" else _error_fields(step.error)
        return self.ignored.remove_from(fields | {"error": error, "output": output}, (), removed)

    def _with_stand_ins(self, value: Any, field: str) -> Any:
        step = self._latest
        known_by = self._positions[step] if step and field == "input" else math.inf
        # Memory is not known to be a conversation, so its ids go by their text alone.
        is_talk = bool(step and step.phase == "reason")
        return self._stand_ins.replaced(value, known_by, in_conversation=is_talk)

    def _counted_leaf(self, value: Any, keys: Keys) -> Any:
        value = self.ignored.remove_from(value, keys)
        return self._with_stand_ins(value, keys[0]) if self._stand_ins else value

    def unrecorded(self, step: Step) -> list[Unrecorded]:
        """The parts of its behaviour that the recording does not hold. A shared one counts once."""
        found = self._unrecorded.get(step, [])
        stored = bytes(stored_json(step, "replay"))
        if b'"lost"' in stored or b'"attributes"' in stored:
            shape, fields = stored_call(step, CallRecord).shape, self.behaviour(step)
            if shape and "output" in fields:
                output = self.counted_leaves.opened(fields["output"], ("output",))
                found = [*found, *hidden_state(shape, output, "output")]
        return found

    def memory(self, snapshot_id: str | None, read: _Read = tree_of) -> dict[str, Any]:
        self._latest = None
        return self._counted({"memory": read(self.loaded.split_memory(snapshot_id))})

    def unrecorded_memory(self, snapshot_id: str | None) -> list[Unrecorded]:
        if self.loaded.is_memory_whole(snapshot_id):
            return []
        return find_unrecorded(self.memory(snapshot_id, self._memory_seen.of))

    def outcome(self, other: "HashedRun") -> dict[str, Any]:
        """With the program's exit code and output, if both runs have those."""
        run = self.loaded.run
        ending = program_ending(run) if program_ending(other.loaded.run) else {}
        return self._counted({"status": run.status, "error": _error_fields(run.error), **ending})

    def _counted(self, fields: dict[str, Any]) -> dict[str, Any]:
        fields = self.ignored.remove_from(fields)
        if not self._stand_ins:
            return fields
        counted: dict[str, Any] = self._stand_ins.replaced(fields, math.inf)
        return counted

    def _node(self, step: Step, timing: Timing, seen: FirstSight) -> HashedStep:
        fields = self.behaviour(step)
        # A flow names a model's step after the model, and another model is still the same call.
        kind = (step.phase, "" if step.name == step.model else step.name)
        given, outcome = {"input": fields.pop("input", None)}, fields
        call, result = (hash((kind, self.counted_leaves.of_cleaned(p))) for p in (given, outcome))
        try:
            is_suspect = may_be_unrecorded(canonical_json([given, outcome]))
            found = find_unrecorded(given | outcome) if is_suspect else []
        except TypeError:  # It has a leaf, which is searched only where it first appears.
            found = find_unrecorded(self.behaviour(step, seen.of))
        if found:
            self._unrecorded[step] = found
        return HashedStep(step, kind, call, result, timing)

    def _timings(self, siblings: list[Step]) -> dict[Step, Timing]:
        spans, next_attempts = self.loaded.spans, self.loaded.next_attempts
        busy = []
        for step in siblings:
            start, end = spans[step]
            if step in next_attempts:  # A call is still under way in the pause before the next.
                end = max(end, spans[next_attempts[step]][0])
            busy.append((start, end))
        return dict(zip(siblings, timings(busy), strict=True))


def _error_fields(error: ErrorInfo | None) -> dict[str, str] | None:
    return {"type": error.type, "message": error.message} if error else None
