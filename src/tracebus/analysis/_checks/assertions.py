"""The assertions. Their fields are the ``params`` of the YAML format."""

import operator
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta

from tracebus.analysis._checks.subject import MISSING, STATUSES, Subject
from tracebus.analysis._diff.values import find_changes, show_value
from tracebus.analysis._prices import INSTALL_HINT, format_usd, have_prices
from tracebus.events import PHASES
from tracebus.store import Step, counted, format_duration, has_failed, label, printable

# A description completes the sentence "... must be".
_Name = Annotated[str, Meta(min_length=1, description="a name")]
_Count = Annotated[int, Meta(ge=0, description="a whole number, 0 or more")]
_Amount = Annotated[float, Meta(ge=0, le=1e300, description="a number, 0 or more, with no unit")]
_Names = Annotated[list[_Name], Meta(min_length=1, description="a list of one or more names")]
_Arguments = Annotated[
    dict[str, Any], Meta(min_length=1, description="one or more argument names with their values")
]

_MOST_LISTED = 5
_PHASE_OF_TYPE = {"llm": "reason", "decision": "act", "state": "memory"}
_STEP_TYPES = (*PHASES, *_PHASE_OF_TYPE, "error", "start", "end")
_OPERATORS = {
    "eq": (operator.eq, "exactly"),
    "lt": (operator.lt, "fewer than"),
    "lte": (operator.le, "at most"),
    "gt": (operator.gt, "more than"),
    "gte": (operator.ge, "at least"),
}


class ParameterError(ValueError):
    """``key`` is the parameter at fault, as YAML spells it."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Assertion(msgspec.Struct, rename="camel"):
    type: ClassVar[str]

    def failure(self, subject: Subject) -> str | None:
        """What was expected and what was found, in printable lines. None if it holds."""
        raise NotImplementedError


class ToolCalled(Assertion):
    type = "tool_called"
    tool: _Name
    min_times: _Count = 1

    def failure(self, subject: Subject) -> str | None:
        count, least = len(subject.calls_by_tool.get(self.tool, ())), max(self.min_times, 1)
        if count >= least:
            return None
        found = f"found {count:,}" if count else _never_called(subject)
        return f"expected at least {counted(least, 'call')} of {_quoted(self.tool)}, but {found}"


class ToolNotCalled(Assertion):
    type = "tool_not_called"
    tool: _Name

    def failure(self, subject: Subject) -> str | None:
        # A slip of letter case must not let a forbidden call through, nor a call cut off mid-retry.
        name = self.tool.strip().casefold()
        calls = [
            step
            for step in subject.steps
            if step.phase in ("tool", "retry") and step.name.casefold() == name
        ]
        if not calls:
            return None
        return f"expected no call of {_quoted(self.tool)}, but found {_listed(calls)}"


class ToolCalledWith(Assertion):
    type = "tool_called_with"
    tool: _Name
    args: _Arguments

    def failure(self, subject: Subject) -> str | None:
        expected = f"expected a call of {_quoted(self.tool)} with {show_value(self.args, 200)}"
        nearest = None
        for call in subject.calls_by_tool.get(self.tool, ()):
            given = subject.arguments(call)
            changes = find_changes(self.args, {k: given[k] for k in self.args if k in given})
            if not changes:
                return None
            if nearest is None or len(changes) < len(nearest[1]):
                nearest = call, changes
        if nearest is None:
            return f"{expected}, but {_never_called(subject)}"
        call, changes = nearest
        lines = [
            f"{printable(change.path)}: missing" if change.kind == "removed" else str(change)
            for change in changes[:_MOST_LISTED]
        ]
        heading = f"{expected}, but the nearest is {label(call)} (expected -> found):"
        return "\n  ".join([heading, *lines])


class ToolOrder(Assertion):
    type = "tool_order"
    tools: _Names

    def failure(self, subject: Subject) -> str | None:
        calls, previous = iter(subject.tool_steps), None
        for name in self.tools:
            call = next((call for call in calls if call.name == name), None)
            if call is None:
                order = printable(", ".join(self.tools))
                found = f"{_quoted(name)} was never called"
                if previous and name in subject.calls_by_tool:
                    found = f"no call of {_quoted(name)} follows {label(previous)}"
                return f"expected calls in the order {order}, but {found}"
            previous = call
        return None


class MaxSteps(Assertion):
    type = "max_steps"
    count: _Count

    def failure(self, subject: Subject) -> str | None:
        return _compare(len(subject.steps), "lte", self.count, "step")


class MinSteps(Assertion):
    type = "min_steps"
    count: _Count

    def failure(self, subject: Subject) -> str | None:
        return _compare(len(subject.steps), "gte", self.count, "step")


class StepTypeCount(Assertion):
    type = "step_type_count"
    step_type: _Name
    count: _Count
    operator: _Name = "eq"

    def __post_init__(self) -> None:
        self.step_type = _one_of("stepType", self.step_type, _STEP_TYPES)
        self.operator = _one_of("operator", self.operator, tuple(_OPERATORS))

    def failure(self, subject: Subject) -> str | None:
        if self.step_type == "error":
            found = sum(map(has_failed, subject.steps))
        elif self.step_type in ("start", "end"):  # The upstream format gives a run one of each.
            found = int(self.step_type == "start" or subject.run.status not in ("active", "killed"))
        else:
            phase = _PHASE_OF_TYPE.get(self.step_type, self.step_type)
            found = sum(step.phase == phase for step in subject.steps)
        return _compare(found, self.operator, self.count, f"{self.step_type} step")


class _AboutState(Assertion):
    key: _Name
    value: Any

    def __post_init__(self) -> None:
        if self.key == "status":
            hint = " For a key of the agent's memory, use memory.status."
            self.value = STATUSES[_one_of("value", str(self.value), tuple(STATUSES), hint)]


class StateContains(_AboutState):
    type = "state_contains"

    def failure(self, subject: Subject) -> str | None:
        found = subject.state_at(self.key)
        expected = f"expected {printable(self.key)} to be {show_value(self.value)}"
        if found is MISSING:
            return f"{expected}, but the final state has no such key"
        changes = find_changes(self.value, found, self.key)
        if not changes:
            return None
        # Two long values may look the same as far as they are shown.
        details = changes[:_MOST_LISTED] if show_value(found).endswith("...") else []
        return "\n  ".join([f"{expected}, but it is {show_value(found)}", *map(str, details)])


class StateNotContains(_AboutState):
    type = "state_not_contains"

    def failure(self, subject: Subject) -> str | None:
        found = subject.state_at(self.key)
        if found is MISSING or find_changes(self.value, found):
            return None
        return f"expected {printable(self.key)} not to be {show_value(self.value)}, but it is"


class NoFailures(Assertion):
    type = "no_failures"

    def failure(self, subject: Subject) -> str | None:
        failed = [step for step in subject.steps if has_failed(step)]
        run_failed = subject.run.status == "failure"
        if not (failed or run_failed):
            return None
        callers = {step.parent_id for step in failed}
        shown = sorted(failed, key=lambda step: step.step_id in callers)[:_MOST_LISTED]
        lines = [f"{label(step)}: {printable(step.error or 'failed')}" for step in shown]
        if not failed:
            lines = [printable(error) for error in (subject.run.error,) if error]
        parts = (failed and counted(len(failed), "step"), run_failed and "the run")
        who = " and ".join(part for part in parts if isinstance(part, str))
        return "\n  ".join([f"expected no failures, but {who} failed", *lines])


class MaxTokens(Assertion):
    type = "max_tokens"
    count: _Count

    def failure(self, subject: Subject) -> str | None:
        over = _compare(subject.usage.total_tokens, "lte", self.count, "token")
        return over or _unmetered(subject, f"expected at most {counted(self.count, 'token')}")


class MaxCost(Assertion):
    type = "max_cost"
    usd: _Amount

    def failure(self, subject: Subject) -> str | None:
        cost = subject.totals.cost
        expected = f"expected a cost of at most {format_usd(self.usd)}"
        if round(cost.known_usd, 12) > self.usd:
            return f"{expected}, but it is {cost}"
        if subject.unmetered_calls or cost.usd is not None:
            return _unmetered(subject, expected)
        if not have_prices():
            return f"{expected}, but it is unknown. {INSTALL_HINT}"
        models = printable(", ".join(map(repr, cost.unknown_models)))
        return f"{expected}, but it is unknown: genai-prices has no price for {models}"


class MaxDuration(Assertion):
    type = "max_duration"
    seconds: _Amount

    def failure(self, subject: Subject) -> str | None:
        taken = subject.duration_ms
        if taken is not None and taken <= self.seconds * 1000:
            return None
        found = "it has no times" if taken is None else f"it took {format_duration(taken)}"
        return f"expected the run to take at most {self.seconds:g} s, but {found}"


ASSERTIONS: dict[str, type[Assertion]] = {
    kind.type: kind
    for kind in (
        ToolCalled,
        ToolNotCalled,
        ToolCalledWith,
        ToolOrder,
        MaxSteps,
        MinSteps,
        StepTypeCount,
        StateContains,
        StateNotContains,
        NoFailures,
        MaxTokens,
        MaxCost,
        MaxDuration,
    )
}


def _one_of(key: str, value: str, known: tuple[str, ...], hint: str = "") -> str:
    if value.lower() not in known:
        raise ParameterError(key, f"{key} must be one of {', '.join(known)}, not {value!r}.{hint}")
    return value.lower()


def _compare(found: int, operator_name: str, limit: int, noun: str) -> str | None:
    holds, words = _OPERATORS[operator_name]
    if holds(found, limit):
        return None
    return f"expected {words} {counted(limit, noun)}, but found {found:,}"


def _unmetered(subject: Subject, expected: str) -> str | None:
    if not subject.unmetered_calls:
        return None
    return (
        f"{expected}, but that is unknown: {_listed(subject.unmetered_calls)} reported no tokens. "
        "Return the client's whole reply, and ask a stream for its usage."
    )


def _never_called(subject: Subject) -> str:
    names = printable(", ".join(subject.calls_by_tool))
    return f"the run called only {names}" if names else "the run called no tool"


def _listed(steps: list[Step]) -> str:
    more = f" and {len(steps) - _MOST_LISTED:,} more" if len(steps) > _MOST_LISTED else ""
    return ", ".join(map(label, steps[:_MOST_LISTED])) + more


def _quoted(name: str) -> str:
    return printable(repr(name))
