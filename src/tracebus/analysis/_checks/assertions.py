"""The assertions, each a method whose name and parameters are those of the YAML format.

One that holds returns None. One that fails returns what it expected and found, in printable lines.
"""

import re
from collections.abc import Collection
from functools import cached_property
from operator import eq, ge, gt, le, lt
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from tracebus import store
from tracebus.analysis._diff.unrecorded import find_unrecorded
from tracebus.analysis._diff.values import Change, find_changes, show_value
from tracebus.analysis._list_prices import have_prices
from tracebus.analysis._loaded import HelpedRun
from tracebus.analysis._prices import INSTALL_HINT, format_usd
from tracebus.events import MASK, PHASES
from tracebus.values import TOO_LARGE

# A description completes the sentence "... must be".
_Name = Annotated[str, Meta(min_length=1, description="a name")]
_Count = Annotated[int, Meta(ge=0, description="a whole number, 0 or more")]
_Amount = Annotated[float, Meta(ge=0, le=1e300, description="a number, 0 or more, with no unit")]
_Names = Annotated[list[_Name], Meta(min_length=1, description="a list of one or more names")]
_Arguments = Annotated[
    dict[str, Any], Meta(min_length=1, description="one or more argument names with their values")
]

_MOST_LISTED = 5
# What stands in for bytes, and for a value inside itself.
_SUMMARY = re.compile(r"<cycle>|<\w+, \d+ long, crc \w+>")
_PHASE_OF_TYPE = {"llm": "reason", "decision": "act", "state": "memory"}
_STEP_TYPES = (*PHASES, *_PHASE_OF_TYPE, "error", "start", "end")
_OPERATORS = {
    "eq": (eq, "exactly"),
    "lt": (lt, "fewer than"),
    "lte": (le, "at most"),
    "gt": (gt, "more than"),
    "gte": (ge, "at least"),
}

# Both our own spellings and those of the upstream format, which is the one that a state has.
_STATUSES = {
    **{name: name for name in ("completed", "failed", "running", "stopped", "idle", "paused")},
    "success": "completed",
    "failure": "failed",
    "active": "running",
    "killed": "killed",
}


class _Absent(NamedTuple):
    """The state has nothing at a path. *doubt* says why the real state may have had something."""

    doubt: str | None


class ParameterError(ValueError):
    """``key`` is the parameter at fault, as YAML spells it."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def normalise(params: dict[str, Any]) -> None:
    """Check the parameters that take one of a few words, and give those one spelling."""
    for key, known in (("stepType", _STEP_TYPES), ("operator", _OPERATORS)):
        if key in params:
            params[key] = _one_of(key, params[key], known)
    if params.get("key") == "status":
        hint = " For a key of the agent's memory, use memory.status."
        params["value"] = _STATUSES[_one_of("value", str(params["value"]), _STATUSES, hint)]


class Subject(HelpedRun):
    """A run under test. Each public method is the assertion of that name."""

    def tool_called(self, tool: _Name, min_times: _Count = 1) -> str | None:
        count, least = len(self._calls_of(tool)), max(min_times, 1)
        if count >= least:
            return None
        found = f"found {count:,}" if count else self._never_called()
        return f"expected at least {store.counted(least, 'call')} of {_quoted(tool)}, but {found}"

    def tool_not_called(self, tool: _Name) -> str | None:
        # Strict on purpose: any letter case counts, and so does an attempt that was to be retried.
        name = tool.strip().casefold()
        attempts = (step for step in self.all_steps if step.phase in ("tool", "retry"))
        calls = [step for step in attempts if _is_named(step.name.casefold(), name)]
        if not calls:
            return None
        return f"expected no call of {_quoted(tool)}, but found {self._listed(calls)}"

    def tool_called_with(self, tool: _Name, args: _Arguments) -> str | None:
        expected = f"expected a call of {_quoted(tool)} with {show_value(args, 200)}"
        nearest = None
        for call in self._calls_of(tool):
            given = store.stored_call(call, store.CallHeader).arguments(call.input)
            changes = find_changes(args, {k: given[k] for k in args if k in given})
            if not changes:
                return None
            if nearest is None or len(changes) < len(nearest[1]):
                nearest = call, changes
        if nearest is None:
            return f"{expected}, but {self._never_called()}"
        call, changes = nearest
        lines = [
            f"{store.printable(change.path)}: missing" if change.kind == "removed" else str(change)
            for change in changes[:_MOST_LISTED]
        ]
        lines += _not_compared(changes)[:_MOST_LISTED]
        heading = f"{expected}, but the nearest is {self.reference_to(call)} (expected -> found):"
        return "\n  ".join([heading, *lines])

    def tool_order(self, tools: _Names) -> str | None:
        calls, previous = iter(self._tool_steps), None
        for name in tools:
            call = next((call for call in calls if _is_named(call.name, name)), None)
            if call is None:
                order = store.printable(", ".join(tools))
                found = f"{_quoted(name)} was never called"
                if previous and self._calls_of(name):
                    found = f"no call of {_quoted(name)} follows {self.reference_to(previous)}"
                return f"expected calls in the order {order}, but {found}"
            previous = call
        return None

    def max_steps(self, count: _Count) -> str | None:
        return _compare(len(self.all_steps), "lte", count, "step")

    def min_steps(self, count: _Count) -> str | None:
        return _compare(len(self.all_steps), "gte", count, "step")

    def step_type_count(
        self, step_type: _Name, count: _Count, operator: _Name = "eq"
    ) -> str | None:
        if step_type == "error":
            found = sum(map(store.has_failed, self.all_steps))
        elif step_type in ("start", "end"):  # The upstream format gives a run one of each.
            found = int(step_type == "start" or self.run.status not in ("active", "killed"))
        else:
            phase = _PHASE_OF_TYPE.get(step_type, step_type)
            found = sum(step.phase == phase for step in self.all_steps)
        return _compare(found, operator, count, f"{step_type} step")

    def state_contains(self, key: _Name, value: Any) -> str | None:
        found = self._state_at(key)
        expected = f"expected {store.printable(key)} to be {show_value(value)}"
        if isinstance(found, _Absent):
            return f"{expected}, but {found.doubt or 'the final state has no such key'}"
        changes = find_changes(value, found, key)
        if not changes:
            return None
        # Two long values may look the same as far as they are shown.
        details = changes[:_MOST_LISTED] if show_value(found).endswith("...") else []
        lines = [*map(str, details), *_not_compared(changes)[:_MOST_LISTED]]
        return "\n  ".join([f"{expected}, but it is {show_value(found)}", *lines])

    def state_not_contains(self, key: _Name, value: Any) -> str | None:
        found = self._state_at(key)
        expected = f"expected {store.printable(key)} not to be {show_value(value)}"
        if isinstance(found, _Absent):
            return found.doubt and f"{expected}, but {found.doubt}"
        changes = find_changes(value, found, key)
        unknown = _not_compared(changes)
        if len(unknown) < len(changes):
            return None
        return f"{expected}, but {unknown[0] if unknown else 'it is'}"

    def no_failures(self) -> str | None:
        failed = [step for step in self.all_steps if store.has_failed(step)]
        if not (failed or self.failed_runs):
            return None
        innermost_first = sorted(failed, key=lambda step: any(map(store.has_failed, step.children)))
        lines = [
            f"{self.reference_to(step)}: {store.printable(step.error or 'failed')}"
            for step in innermost_first[:_MOST_LISTED]
        ]
        errors = [run.error for run in self.failed_runs if run.error]
        lines = lines or [store.printable(error) for error in errors[:_MOST_LISTED]]
        who = [store.counted(len(failed), "step")] if failed else []
        who += [
            "the run" if run is self.run else f"the run {store.printable(run.id)}"
            for run in self.failed_runs[:_MOST_LISTED]
        ]
        return "\n  ".join([f"expected no failures, but {' and '.join(who)} failed", *lines])

    def max_tokens(self, count: _Count) -> str | None:
        over = _compare(self.totals.tokens, "lte", count, "token")
        return over or self._unmetered(f"expected at most {store.counted(count, 'token')}")

    def max_cost(self, usd: _Amount) -> str | None:
        cost = self.totals.cost
        expected = f"expected a cost of at most {format_usd(usd)}"
        if round(cost.known_usd, 12) > usd:
            return f"{expected}, but it is {cost}"
        if unmetered := self._unmetered(expected):
            return unmetered
        if cost.usd is not None:
            lower_bound = f"{expected}, but not all of its rates are known: it is {cost}"
            return lower_bound if cost.estimated else None
        if not have_prices():
            return f"{expected}, but it is unknown. {INSTALL_HINT}"
        models = store.printable(", ".join(map(repr, cost.unknown_models)))
        return (
            f"{expected}, but it is unknown: genai-prices has no price for {models}. "
            "Give your own in a file that TRACEBUS_PRICES names."
        )

    def max_duration(self, seconds: _Amount) -> str | None:
        expected = f"expected the run to take at most {seconds:g} s"
        if store.replay_origin(self.run):
            return f"{expected}, but that is unknown: it is a replay, whose calls take no time"
        taken = self.duration_ms
        if taken is not None and taken <= seconds * 1000:
            return None
        found = "it has no times" if taken is None else f"it took {store.format_duration(taken)}"
        return f"{expected}, but {found}"

    def _unmetered(self, expected: str) -> str | None:
        if not self.unmetered_calls:
            cut = [step for step in self.all_steps if step.usage and step.usage.incomplete]
            reason = f"{self._listed(cut)} ended before its last count"
            return f"{expected}, but that is unknown: {reason}" if cut else None
        return (
            f"{expected}, but that is unknown: {self._listed(self.unmetered_calls)} reported "
            "no tokens. Return the client's whole reply, and ask a stream for its usage."
        )

    def _listed(self, steps: list[store.Step]) -> str:
        more = f" and {len(steps) - _MOST_LISTED:,} more" if len(steps) > _MOST_LISTED else ""
        return ", ".join(map(self.reference_to, steps[:_MOST_LISTED])) + more

    def _never_called(self) -> str:
        names = store.printable(", ".join(dict.fromkeys(s.name for s in self._tool_steps)))
        return f"the run called only {names}" if names else "the run called no tool"

    @cached_property
    def _tool_steps(self) -> list[store.Step]:
        return [step for step in self.all_steps if step.phase == "tool"]

    def _calls_of(self, tool: str) -> list[store.Step]:
        return [step for step in self._tool_steps if _is_named(step.name, tool)]

    def _state_at(self, path: str) -> Any:
        """The final state's value at a dotted *path*, or else :class:`_Absent`."""
        value: Any = self._state
        keys = path.split(".")
        while keys:
            if isinstance(value, dict):
                # A key may itself hold dots, as a file name does.
                sizes = (n for n in range(1, len(keys) + 1) if ".".join(keys[:n]) in value)
                if not (size := next(sizes, 0)):
                    holder = value.get("memory") if value is self._state else value
                    return _Absent(_why_partly_unknown(holder))
                value, keys = value[".".join(keys[:size])], keys[size:]
                continue
            key, doubt = keys.pop(0), _why_partly_unknown(value)
            if key == "length" and isinstance(value, list | str) and not doubt:
                value = len(value)
            elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
                value = value[int(key)]
            else:
                return _Absent(doubt)
        return value

    @cached_property
    def _state(self) -> dict[str, Any]:
        memory = self.memory(self.last_snapshot)
        state: dict[str, Any] = {"currentStep": len(self.steps)}
        if self.roots:
            state["lastOutput"] = max(reversed(self.roots), key=lambda s: self.spans[s][1]).output
        if isinstance(memory, dict):
            state |= memory
        if self.snapshot_ids:
            state["memory"] = memory
        state.pop("status", None)
        status = self.run.status
        return state if status == "unknown" else state | {"status": _STATUSES.get(status, status)}


ASSERTIONS = {name: method for name, method in vars(Subject).items() if not name.startswith("_")}


def _why_partly_unknown(value: Any) -> str | None:
    """Why the real value may have had other members than those of the recorded *value*."""
    is_digest = isinstance(value, dict) and value.keys() >= {"shape", "sha256"}
    if is_digest or (isinstance(value, str) and _SUMMARY.fullmatch(value)):
        return "a value on its path is unknown: only a summary of it is recorded"
    if isinstance(value, dict):
        value = list(value)
    elif isinstance(value, list):
        value = [TOO_LARGE] if value[-1:] == [TOO_LARGE] else []
    reasons = (f"a value on its path is unknown: {why}" for _, why in find_unrecorded(value))
    return next(reasons, None)


def _is_named(step_name: str, tool: str) -> bool:
    """A flow's tool is recorded as ``name@version``. The bare name stands for any version."""
    return step_name == tool or step_name.rpartition("@")[0] == tool


def _not_compared(changes: list[Change]) -> list[str]:
    """A line for each change in which the recording does not hold the value that was found."""
    return [
        f"{store.printable(change.path)} could not be compared: {reason}"
        for change in changes
        if change.kind == "changed" and isinstance(change.right, str)
        for _, reason in find_unrecorded(change.right)
        if _could_be(change.left, change.right)
    ]


def _could_be(expected: Any, recorded: str) -> bool:
    """The text around a mask is known, and can still tell two values apart."""
    if MASK not in recorded or recorded == MASK:
        return True
    start, *_, end = recorded.split(MASK)
    return isinstance(expected, str) and expected.startswith(start) and expected.endswith(end)


def _one_of(key: str, value: str, known: Collection[str], hint: str = "") -> str:
    if value.lower() not in known:
        raise ParameterError(key, f"{key} must be one of {', '.join(known)}, not {value!r}.{hint}")
    return value.lower()


def _compare(found: int, operator: str, limit: int, noun: str) -> str | None:
    holds, words = _OPERATORS[operator]
    if holds(found, limit):
        return None
    return f"expected {words} {store.counted(limit, noun)}, but found {found:,}"


def _quoted(name: str) -> str:
    return store.printable(repr(name))
