"""What the adaptors share: running one step, recording it, and building its ``Result``.

An adaptor runs its framework (``_invoke``), and then reads the response (``_read``). Whatever else
the reading needs, the run leaves in the turn's ``events``. So the response and the events are all
that ``ecp.testing`` has to store to replay a step.

Model calls are only watched, from ``begin`` to ``end``. A tool call is recorded by the framework's
hook in ``tracebus.integrations``. One that no hook sees, such as a cache hit, is watched instead,
from ``announce_tool`` to ``end``, and its step is marked ``unhooked``.
"""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec

import msgspec

from ecp._calls import token_counts
from ecp._json import as_text
from ecp.adaptors._reading import ToolCall, arguments_from, calls_in, total, usage_in
from ecp.decorators import Result, on_step
from tracebus.events import ErrorInfo, Usage
from tracebus.integrations import tool_hook
from tracebus.recorder import Call, OpenStep, Scope, active_interceptor, find_scope, joined_run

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


class Turn:
    """One step of an adaptor. Its methods may be called from any thread."""

    def __init__(self, adaptor: "Adaptor", scope: Scope, input_text: str) -> None:
        self.adaptor = adaptor
        self.outer = current_turn.get()
        self.response: Any = None
        self.events: list[tuple[str, Any]] = []
        #: Calls that a model has asked for, and that have not started.
        self.expected_calls: list[ToolCall] = []
        self._open: dict[object, OpenStep] = {}
        self._hooked: list[tuple[str, object]] = []  # The name and key of each hooked call.
        self._parents: dict[OpenStep, Scope] = {}
        self._decorated_usages: list[tuple[Scope, Usage]] = []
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
        return total(map(usage_in, self.reported("usage")))

    def text_of(self, value: object, convert: Callable[[object], str] = as_text) -> str:
        """An answer that is no string, as text. A recording of it could not give that again."""
        if isinstance(value, str):
            return value
        if not self.reported("text"):
            self.report("text", convert(value))
        return str(self.reported("text")[0])

    def parent(self) -> Scope:
        """The current step, or the turn's own on a thread that does not have its context."""
        scope = find_scope()
        return scope if scope and self in scope.watchers else self.step

    def hooked_call(self, name: str, arguments: object, key: object) -> Call:
        """A hook is about to record the call that is announced under *key*, if it knows that."""
        self._hooked.append((name, key))
        named = arguments if isinstance(arguments, dict) else arguments_from(arguments)
        return Call("tool", name, named, source="ecp")

    @harmless
    def announce_tool(self, key: object, name: str, arguments: object) -> None:
        """Prepare a step, which is published at the call's end if no hook has recorded one."""
        step = OpenStep(self.parent(), "tool", name, arguments_from(arguments), source="ecp")
        step.metadata["unhooked"] = True
        self._open.setdefault(key, step)

    def begin(self, key: object, name: str, input: object, model: str | None) -> None:
        """Start the step of a model call."""
        if not (self._open or self.adaptor._HEARS_LATE):
            self._decorated_usages.clear()  # They ended too early to be this call's.
        step = self._open[key] = OpenStep(self.parent(), "reason", name, input, source="ecp")
        step.model = model
        step.start()

    @harmless
    def end(
        self,
        key: object,
        output: object = None,
        *,
        usage: Usage | None = None,
        model: str | None = None,
        error: BaseException | str | None = None,
    ) -> None:
        step = self._step_to_end(key)
        if step is None:
            return
        step.output, step.model = output, model or step.model
        if usage and not self._counted_by_decorator(step, usage):
            step.usage = usage
        if isinstance(error, BaseException):
            step.fail(error, wait=False)
        elif error is not None:
            step.finish("failure", ErrorInfo("Error", error), wait=False)
        else:
            step.finish(wait=False)

    def _step_to_end(self, key: object) -> OpenStep | None:
        step = self._open.pop(key, None)
        if step is None or step.phase != "tool":
            return step
        for hooked in ((step.name, key), (step.name, None)):
            with suppress(ValueError):
                self._hooked.remove(hooked)
                return None
        if active_interceptor():
            logger.warning(
                "The replay could not hold back a call of the tool %r. It has run for real, unless "
                "the framework refused it or answered from a cache.",
                step.name,
            )
        return step.start()

    @contextmanager
    def running(self, key: object) -> Iterator[None]:
        """End a call if the block raises. A model call is the current step meanwhile."""
        step = self._open.get(key)
        try:
            with step if step and step.phase == "reason" else nullcontext():
                yield
        except BaseException as error:
            self.end(key, error=error)
            raise

    def started(self, step: OpenStep, parent: Scope, input: object) -> None:
        self._parents[step] = parent

    def finished(self, step: OpenStep) -> None:
        parent = self._parents.pop(step, None)
        if step.usage:
            self._tokens_recorded = True
            if parent and step.source != "ecp":
                self._decorated_usages.append((parent, step.usage))

    def _counted_by_decorator(self, call: OpenStep, usage: Usage) -> bool:
        """Whether a step inside this model call, or an equal one beside it, holds its tokens."""
        for parent, counted in list(self._decorated_usages):
            under_tool = isinstance(parent, OpenStep) and parent.phase == "tool"
            beside = parent is self._parents[call] or not under_tool
            if parent is call or (beside and token_counts(counted) == token_counts(usage)):
                self._decorated_usages.remove((parent, counted))
                return True
        return False

    def close(self, usage: Usage | None, error: BaseException | None) -> None:
        # The framework never reported the end of these.
        for step in filter(None, map(self._step_to_end, reversed(list(self._open)))):
            step.finish("failure" if isinstance(error, Exception) else "cancelled", error)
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


class Adaptor:
    """``captured_thoughts`` and ``captured_tool_calls`` are those of the step that ended last."""

    _FRAMEWORK = ""  # The name of its tool hook, if it has one.
    _EMPTY_CONTEXT: str | None = None
    # Whether the framework may report the start of a call only after that call has ended.
    _HEARS_LATE = False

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
        with joined_run("ecp") as scope:
            turn = Turn(self, scope, input_text)
            hooks = tool_hook(self._FRAMEWORK).recording(turn) if self._FRAMEWORK else nullcontext()
            token = current_turn.set(turn)
            try:
                with turn.step, hooks:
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


def model_output(text: str, calls: list[ToolCall]) -> dict[str, Any]:
    """The output of a ``reason`` step, as every producer writes it."""
    return {"text": text, "tool_calls": calls} if calls else {"text": text}
