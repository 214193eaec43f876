"""What the adaptors share: running one step, recording it, and building its ``Result``.

An adaptor runs its framework (``_invoke``), and then reads the response (``_read``). Whatever else
the reading needs, the run leaves in the turn's ``events``. So the response and the events are all
that ``ecp.testing`` has to store to replay a step.

The steps below an adaptor's own are made by the framework's hooks in ``tracebus.integrations``,
which a turn switches on for its own context.
"""

import functools
import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec

import msgspec

from ecp._calls import token_counts
from ecp._json import as_text
from ecp.adaptors._reading import ToolCall, calls_in, tool_call, total
from ecp.decorators import Result, on_step
from tracebus.events import Usage
from tracebus.integrations import HookRequest, hook_library
from tracebus.models import read_usage
from tracebus.recorder import OpenStep, Scope, joined_run

P = ParamSpec("P")

_CAPABILITIES = ("tool_calls", "evaluation_context", "usage")

logger = logging.getLogger("ecp")


def harmless(callback: Callable[P, object]) -> Callable[P, None]:
    """For code that only records: its faults are logged, and never reach the framework."""

    @functools.wraps(callback)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            callback(*args, **kwargs)
        except Exception:
            logger.exception("ecp could record only part of a framework's call.")

    return guarded


class Turn(HookRequest):
    """One step of an adaptor. Its methods may be called from any thread."""

    source = "ecp"

    def __init__(self, adaptor: "Adaptor", scope: Scope, input_text: str) -> None:
        self.adaptor = adaptor
        self.outer = current_turn.get()
        self.response: Any = None
        self.events: list[tuple[str, Any]] = []
        #: Calls that a model has asked for, and that have not started.
        self.expected_calls: list[ToolCall] = []
        self._tokens_recorded = False
        self.step = OpenStep(
            scope, "act", adaptor.name, {"input": input_text}, source="ecp"
        ).start()
        self.step.watchers += (self,)

    def report(self, kind: str, payload: object) -> None:
        self.events.append((kind, payload))

    def report_usage(self, usage: Usage | None) -> None:
        if usage:
            self.report("usage", msgspec.to_builtins(usage))

    def reported(self, kind: str) -> list[Any]:
        return [payload for each, payload in self.events if each == kind]

    def reported_calls(self) -> list[ToolCall]:
        return calls_in(self.reported("tool_call"))

    def reported_usage(self) -> Usage | None:
        return total(map(read_usage, self.reported("usage")))

    def text_of(self, value: object, convert: Callable[[object], str] = as_text) -> str:
        """An answer that is no string, as text. A recording of it could not give that again."""
        if isinstance(value, str):
            return value
        if not self.reported("text"):
            self.report("text", convert(value))
        return str(self.reported("text")[0])

    def started(self, step: OpenStep, parent: Scope, input: object) -> None:
        is_call = step.phase == "tool" or step.metadata.get("role") == "handoff"
        if self.adaptor._REPORTS_STEPS and is_call and step.source == self.source:
            self.report("tool_call", tool_call(step.name, input))

    def finished(self, step: OpenStep) -> None:
        self._tokens_recorded |= bool(step.usage)
        if self.adaptor._REPORTS_STEPS:
            self.report_usage(step.usage)

    def close(self, usage: Usage | None, error: BaseException | None) -> None:
        if not self._tokens_recorded:
            self.step.usage = usage
        if error is None:
            self.step.finish()
        else:
            self.step.fail(error)


current_turn: ContextVar[Turn | None] = ContextVar("ecp.turn", default=None)


@dataclass(slots=True)
class TurnOutcome:
    output: str
    thoughts: list[str]
    calls: list[ToolCall]
    usage: Usage | None
    status: str = "done"


class Adaptor:
    """``captured_thoughts`` and ``captured_tool_calls`` are those of the step that ended last."""

    _LIBRARIES: tuple[str, ...] = ()  # The modules to hook.
    _EMPTY_CONTEXT: str | None = None
    # Whether tool calls and tokens are read from the steps, since the response lacks some.
    _REPORTS_STEPS = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.captured_thoughts: list[str] = []
        self.captured_tool_calls: list[ToolCall] = []
        self._ecp_meta = {"name": name, "capabilities": {each: {} for each in _CAPABILITIES}}

    @on_step
    def step(self, input_text: str) -> Result:
        """Run the framework once on *input_text*, blocking until it is done.

        The result has the answer, and the thoughts, tool calls and tokens of this step alone. The
        step is recorded in the current run, if there is one. The framework's exceptions come out
        as they are.
        """
        return self._take_turn(input_text)[0]

    def _take_turn(self, input_text: str) -> tuple[Result, Turn]:
        for module in self._LIBRARIES:
            hook_library(module)
        with joined_run("ecp") as scope:
            turn = Turn(self, scope, input_text)
            token = current_turn.set(turn)
            try:
                with turn.step:
                    turn.response = self._invoke(input_text, turn)
                reading = self._read(turn.response, turn)
            except BaseException as error:
                turn.close(None, error)
                raise
            finally:
                current_turn.reset(token)
            turn.step.output = {"text": reading.output}
            turn.close(reading.usage, None)
        self.captured_thoughts, self.captured_tool_calls = reading.thoughts, reading.calls
        result = Result(
            status=reading.status,
            public_output=reading.output,
            evaluation_context="\n".join(reading.thoughts) or self._EMPTY_CONTEXT,
            tool_calls=list(reading.calls) or None,
            usage=token_counts(reading.usage) if reading.usage else None,
        )
        return result, turn

    def _invoke(self, input_text: str, turn: Turn) -> Any:
        raise NotImplementedError

    def _read(self, response: Any, turn: Turn) -> TurnOutcome:
        raise NotImplementedError


def mapped_inputs(mapper: Callable[[str], Any] | None, input_text: str, key: str) -> dict[str, Any]:
    """What the mapper makes of the input. Anything but a dict goes under *key*."""
    mapped = mapper(input_text) if mapper else input_text
    return mapped if isinstance(mapped, dict) else {key: mapped}
