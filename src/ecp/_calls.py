"""The tool calls and tokens of one request, gathered from the steps below it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import msgspec

from ecp._json import encode, snapshot
from tracebus.events import NOT_RECORDED, Usage
from tracebus.recorder import OpenStep, Scope
from tracebus.store import letters_of
from tracebus.values import Masking


def token_counts(usage: Usage) -> dict[str, int]:
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
    }


def _key(name: str, arguments: object) -> tuple[str, str]:
    return name, encode(arguments)[0]


def _spread(arguments: Any, options_key: str | None) -> Any:
    """With a function's ``**kwargs`` at the top level, where the caller wrote them."""
    if not (isinstance(arguments, dict) and isinstance(arguments.get(options_key), dict)):
        return arguments
    named = dict(arguments)
    options = named.pop(options_key)
    # A positional-only parameter may share its name with one of them.
    return arguments if named.keys() & options.keys() else named | options


@dataclass(slots=True, eq=False)
class _LoggedCall:
    name: str
    arguments: dict[str, Any]
    # The step's own record of them, if that hides more than the request's would.
    guarded_arguments: bytes
    options_key: str | None
    decorated: bool
    # A decorator's call and a framework's are one and the same if these are: a place and a name.
    identity: tuple[object, ...]


class CallLog:
    """A watcher. *masking* is that of the run in which the request is recorded."""

    __slots__ = ("_calls", "_masking", "_usages", "closed")

    def __init__(self, masking: Masking) -> None:
        self._masking = masking
        self._calls: dict[OpenStep, _LoggedCall] = {}
        self._usages: list[Usage] = []
        #: Set at the end: work that outlives the request must not fill this log for ever.
        self.closed = False

    def started(self, step: OpenStep, parent: Scope, input: object) -> None:
        if step.phase != "tool" or self.closed:
            return
        options_key = step.record.keywords if step.record else None
        arguments = _spread(snapshot({} if input is None else input), options_key)
        guarded = step.input_json is NOT_RECORDED or step.recording.masking is not self._masking
        decorated = step.source == "acp"
        # A decorated function runs inside the framework's step, or beside one that was unhooked.
        place = parent if decorated or step.metadata.get("unhooked") else step
        name = str(step.name)
        if step.source == "flow":
            name = name.rpartition("@")[0] or name
        bare_name = letters_of(name.rpartition(".")[2])
        self._calls[step] = _LoggedCall(
            name,
            arguments if isinstance(arguments, dict) else {"value": arguments},
            bytes(step.input_json) if guarded else b"",
            options_key,
            decorated,
            (place.recording, place.step_id, bare_name),
        )

    def finished(self, step: OpenStep) -> None:
        if self.closed:
            return
        if step.usage:
            self._usages.append(step.usage)
        if step.status == "retry":  # The attempt that follows stands for the call.
            self._calls.pop(step, None)

    def usage(self) -> dict[str, int] | None:
        return token_counts(sum(self._usages, Usage())) if self._usages else None

    def tool_calls(self) -> list[dict[str, Any]] | None:
        if not self._calls:
            return None
        calls = list(self._calls.values())
        reported = Counter(call.identity for call in calls if not call.decorated)
        distinct = []
        for call in calls:
            if call.decorated and reported[call.identity]:
                reported[call.identity] -= 1
            else:
                distinct.append({"name": call.name, "arguments": call.arguments})
        return distinct

    def for_the_record(self, result: Any) -> Any:
        """A step's *result*, without the arguments that the calls' own steps keep out."""
        calls = list(self._calls.values())
        guarded = [call for call in calls if call.guarded_arguments]
        if not (guarded and isinstance(result, dict) and result.get("tool_calls")):
            return result
        known = {_key(call.name, call.arguments): call for call in (*calls, *guarded)}
        names = {call.name for call in guarded}
        kept = []
        for written in result["tool_calls"]:
            name = written.get("name") if isinstance(written, dict) else None
            if isinstance(name, str) and name in names:
                call = known.get(_key(name, written.get("arguments")))
                # A hook's own account of a call may hold the same values in another form.
                if recorded := (call.guarded_arguments if call else bytes(NOT_RECORDED)):
                    options_key = call.options_key if call else None
                    arguments = _spread(msgspec.json.decode(recorded), options_key)
                    written = written | {"arguments": arguments}
            kept.append(written)
        return result | {"tool_calls": kept}
