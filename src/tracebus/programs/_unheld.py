"""What a replay could not hold back: the tools that the model called, and that have no step."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tracebus.integrations import is_same_name
from tracebus.store import Step, load_run, printable

# Frameworks take the model's final answer in the shape of a tool call.
_ANSWERS = ("final_answer", "final_result", "submit", "json_tool_call")


def notes_on_tools(runs: Iterable[str], rivals: Mapping[str, Sequence[str]]) -> list[str]:
    """*rivals* has the MODULE:NAME of each definition, for a name that has several."""
    steps = [step for run in runs for step in load_run(run).steps()]
    notes = []
    for name, count in tools_without_steps(steps).items():
        choices = rivals.get(name) or ["MODULE:NAME"]
        cause = "Several functions have that name. " if choices[1:] else ""
        flags = " or ".join(f"--tool {choice}" for choice in choices)
        calls = "once" if count == 1 else f"{count} times"
        notes.append(
            f"The model called {printable(name)} {calls} with no step to show for it. If the "
            f"program ran a function for that, a replay runs it again. {cause}To hold it back, "
            f"record with {flags}."
        )
    return notes


def tools_without_steps(steps: Sequence[Step]) -> Counter[str]:
    """How often the model has called each tool that has no step.

    A call has one if any step bears its name, or else if a tool step has all of its arguments: the
    function in a dispatch table may be named otherwise.
    """
    calls = [call for step in steps if step.phase == "reason" for call in _calls_in(step)]
    names = {step.name for step in steps if step.phase != "reason"}
    called = {name for name, _ in calls}
    shown = {each for each in called if any(is_same_name(each, name) for name in names)}
    unclaimed = [
        set(_values_in(step.input))
        for step in steps
        if step.phase == "tool" and not any(is_same_name(each, step.name) for each in shown)
    ]
    missing: Counter[str] = Counter()
    for name, arguments in sorted(calls, key=lambda call: -len(set(_values_in(call[1])))):
        if name in shown or name.startswith(_ANSWERS):
            continue
        values = set(_values_in(arguments))
        match = next((each for each in unclaimed if values <= each), None)
        if match is None:
            missing[name] += 1
        else:
            unclaimed.remove(match)
    return missing


def _calls_in(step: Step) -> Iterator[tuple[str, Any]]:
    calls = step.output.get("tool_calls") if isinstance(step.output, dict) else None
    for call in calls if isinstance(calls, list) else ():
        if isinstance(call, dict) and isinstance(call.get("name"), str):
            yield call["name"], call.get("arguments")


def _values_in(data: object) -> Iterator[object]:
    values = [data]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif value is not None:
            yield value
