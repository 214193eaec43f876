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
from tracebus.analysis._diff.values import Change, find_changes
from tracebus.analysis._loaded import LoadedRun
from tracebus.events import ErrorInfo
from tracebus.models import beyond_the_text
from tracebus.store import (
    CallRecord,
    Run,
    Step,
    canonical_json,
    program_ending,
    stored_call,
    stored_json,
)


class HashedRun:
    def __init__(self, run: Run, ignored: Ignored) -> None:
        self.loaded = loaded = LoadedRun(run)
        self._ignored = ignored
        self._maybe_unrecorded: set[Step] = set()
        self._stand_ins = StandIns()
        self._positions = {step: position for position, step in enumerate(loaded.steps)}
        for step, position in self._positions.items():
            if step.phase == "reason" and isinstance(output := step.output, dict):
                self._stand_ins.add_reply(output, position)
            if ignored:
                self._as_recorded(step, partial(self._stand_ins.add_ignored, position=position))
        timed = self._timings(loaded.roots)
        for step in loaded.steps:
            if step.children:
                timed |= self._timings(step.children)
        nodes: dict[Step, HashedStep] = {}
        for step in reversed(loaded.steps):  # Children come first.
            node = nodes[step] = self._node(step, timed[step])
            node.children = [nodes[child] for child in step.children]
            node.whole = hash((node.call, node.result, *sorted(n.whole for n in node.children)))
        self.roots = [nodes[step] for step in loaded.roots]

    def behaviour(self, step: Step) -> dict[str, Any]:
        """What counts of a step, without what differs on every run."""
        fields = self._as_recorded(step)
        if not self._stand_ins:
            return fields
        replaced = partial(self._stand_ins.replaced, in_conversation=step.phase == "reason")
        known_by = {"input": self._positions[step], "output": math.inf, "error": math.inf}
        return fields | {
            name: replaced(fields[name], known_by[name]) for name in known_by.keys() & fields
        }

    def changes_to(self, step: Step, other: "HashedRun", its_step: Step) -> list[Change]:
        """A text that both runs share may have a stand-in in only one, which is no change."""
        changes = find_changes(self.behaviour(step), other.behaviour(its_step))
        if not (changes and self._ignored):
            return changes
        as_recorded = find_changes(self._as_recorded(step), other._as_recorded(its_step))
        paths = tuple(change.path for change in as_recorded)
        return [
            change
            for change in changes
            if change.path.startswith(paths) or any(p.startswith(change.path) for p in paths)
        ]

    def _as_recorded(
        self, step: Step, removed: Callable[[str, Any], None] | None = None
    ) -> dict[str, Any]:
        given, output = step.input, step.output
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
        return self._ignored.remove_from(fields | {"error": error, "output": output}, removed)

    def unrecorded(self, step: Step) -> list[Unrecorded]:
        """The parts of its behaviour that the recording does not hold."""
        found = find_unrecorded(self.behaviour(step)) if step in self._maybe_unrecorded else []
        stored = bytes(stored_json(step, "replay"))
        if b'"lost"' in stored or b'"attributes"' in stored:
            shape, fields = stored_call(step, CallRecord).shape, self.behaviour(step)
            if shape and "output" in fields:
                found += hidden_state(shape, fields["output"], "output")
        return found

    def memory(self, snapshot_id: str | None) -> dict[str, Any]:
        return self._counted({"memory": self.loaded.memory(snapshot_id)})

    def outcome(self, other: "HashedRun") -> dict[str, Any]:
        """With the program's exit code and output, if both runs have those."""
        run = self.loaded.run
        ending = program_ending(run) if program_ending(other.loaded.run) else {}
        return self._counted({"status": run.status, "error": _error_fields(run.error), **ending})

    def _counted(self, fields: dict[str, Any]) -> dict[str, Any]:
        fields = self._ignored.remove_from(fields)
        if not self._stand_ins:
            return fields
        counted: dict[str, Any] = self._stand_ins.replaced(fields, math.inf)
        return counted

    def _node(self, step: Step, timing: Timing) -> HashedStep:
        fields = self.behaviour(step)
        # A flow names a model's step after the model, and another model is still the same call.
        kind = (step.phase, "" if step.name == step.model else step.name)
        given = canonical_json(fields.pop("input", None))
        outcome = canonical_json(fields)
        if may_be_unrecorded(given) or may_be_unrecorded(outcome):
            self._maybe_unrecorded.add(step)
        return HashedStep(step, kind, hash((kind, given)), hash((kind, outcome)), timing)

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
