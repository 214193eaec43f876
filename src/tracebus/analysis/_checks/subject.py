"""A run as assertions see it."""

from collections import defaultdict
from functools import cached_property
from typing import Any

from tracebus.analysis._loaded import LoadedRun
from tracebus.store import CallHeader, Step, stored_call

MISSING: Any = object()

# Both our own spellings and those of the upstream format, which is the one that a state has.
STATUSES = {
    **{name: name for name in ("completed", "failed", "running", "stopped", "idle", "paused")},
    "success": "completed",
    "failure": "failed",
    "active": "running",
    "killed": "killed",
}


class Subject(LoadedRun):
    @cached_property
    def tool_steps(self) -> list[Step]:
        return [step for step in self.steps if step.phase == "tool"]

    @cached_property
    def calls_by_tool(self) -> dict[str, list[Step]]:
        calls = defaultdict(list)
        for step in self.tool_steps:
            calls[step.name].append(step)
        return dict(calls)

    def arguments(self, call: Step) -> dict[str, Any]:
        """By name. Those that a ``**`` parameter took can also be named directly."""
        return stored_call(call, CallHeader).arguments(call.input)

    def state_at(self, path: str) -> Any:
        """The final state's value at a dotted *path*, or MISSING."""
        value: Any = self._state
        keys = path.split(".")
        while keys:
            if isinstance(value, dict):
                # A key may itself hold dots, as a file name does.
                sizes = (n for n in range(1, len(keys) + 1) if ".".join(keys[:n]) in value)
                if not (size := next(sizes, 0)):
                    return MISSING
                value, keys = value[".".join(keys[:size])], keys[size:]
                continue
            key = keys.pop(0)
            if key == "length" and isinstance(value, list | str):
                value = len(value)
            elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
                value = value[int(key)]
            else:
                return MISSING
        return value

    @cached_property
    def _state(self) -> dict[str, Any]:
        memory = self.final_memory()
        state: dict[str, Any] = {"currentStep": len(self.steps)}
        if self.roots:
            state["lastOutput"] = max(reversed(self.roots), key=lambda s: self.spans[s][1]).output
        if isinstance(memory, dict):
            state |= memory
        if self.snapshots.ids:
            state["memory"] = memory
        state.pop("status", None)
        status = self.run.status
        return state if status == "unknown" else state | {"status": STATUSES.get(status, status)}
