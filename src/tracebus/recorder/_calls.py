"""The one operation on a call: ask the interceptor, or else run the call and record it.

- The caller gets the function's own result or exception, at the time when it would have anyway.
- Each attempt is a step. One that will be repeated ends as ``retry``; the last one never does.
- If the function returns a coroutine or a stream, its step lasts until that ends.
- A call that the current step already shows has steps only for the attempts that are repeated.
- Outside any run there are no steps, and attempts are still repeated.
"""

import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from inspect import isawaitable
from types import CoroutineType
from typing import Any, TypeVar

import anyio
from msgspec import Struct

from tracebus.concurrency import current_loop
from tracebus.events import NOT_RECORDED
from tracebus.recorder._call import Call
from tracebus.recorder._control_flow import is_control_flow
from tracebus.recorder._interception import (
    Answer,
    InterceptorError,
    active_interceptor,
    current_interceptor,
    finders,
)
from tracebus.recorder._process import find_scope, report_stray_step
from tracebus.recorder._scope import UsageTally, current
from tracebus.recorder._step import OpenStep
from tracebus.recorder._stream_log import StreamLog
from tracebus.recorder._streams import StreamStep, is_generator, is_stream, watch
from tracebus.store import CallRecord

T = TypeVar("T")

_LONGEST_PAUSE_SECONDS = 2.0
# Most results are of these types, which are neither awaitable nor streams.
_DATA_TYPES = frozenset((dict, list, str, int, float, bool, tuple, type(None)))


def perform(call: Call, run: Callable[[], T]) -> T:
    """The result of *call*: the interceptor's answer, or else that of *run*, which is recorded."""
    answer = ask(call) if finders or current_interceptor.get() else None
    result: T = answer.result() if answer else Attempts(call, run).run()
    return result


async def aperform(call: Call, run: Callable[[], Awaitable[T]]) -> T:
    """Like :func:`perform`, for work that is awaited."""
    if call.step:
        call.step.record = CallRecord(call.kind, call.identity)
        if call.unconverted:
            call.step.record.unconverted = call.step.recording.capture(call.unconverted)
    answer = ask(call)
    result: T
    if answer:
        result = await answer.async_result()
    elif call.step:
        with call.step:
            result = await run()
    else:
        result = await Attempts(call, run).run_async()
    return result


def ask(call: Call) -> Answer | None:
    interceptor = active_interceptor() if call.kind else None
    return interceptor.intercept(call) if interceptor else None


def begin(call: Call) -> OpenStep | None:
    """Start the step of a call that the producer runs and finishes itself. None outside any run."""
    attempts = Attempts(call, lambda: None)
    attempts._begin()
    return attempts.step


class Attempts(Struct):
    """Runs one call for real, as often as its options allow, and records each attempt."""

    call: Call
    function: Callable[[], Any]
    number: int = 0
    step: OpenStep | None = None
    # With `only_failures`, the attempt's step waits here, and starts only if the attempt fails.
    unstarted: OpenStep | None = None
    may_repeat: bool = True
    already_shown: bool = False

    def run(self) -> Any:
        while True:
            self._begin()
            try:
                result = self._call_function()
            except BaseException as error:
                if not self.failed(error):
                    raise
            else:
                matters = self.step or self.unstarted or self.call.options.attempts > 1
                if type(result) is CoroutineType and matters:
                    return self._continued(result)
                return self._returned(result)
            self.pause()

    async def run_async(self, handed_over: "_Unawaited | None" = None) -> Any:
        """*handed_over* is the coroutine of an attempt that :meth:`run` has begun."""
        while True:
            if not handed_over:
                self._begin()
            step = self.step
            try:
                result = handed_over.take() if handed_over else self._call_function()
                handed_over = None
                if step and isawaitable(result):
                    if step.record:
                        step.record.awaited = True
                    with step:
                        result = await result
                elif isawaitable(result):
                    result = await result
            except BaseException as error:
                can_await = not isinstance(error, GeneratorExit)
                repeats = self.failed(error, wait=not can_await)
                if self.step and can_await:
                    await self.step.written()
                if not repeats:
                    raise
            else:
                result = self._returned(result, wait=False)
                if step:
                    await step.written()
                return result
            await self.async_pause()

    def open_generator(self) -> Any:
        """Begin an attempt of a generator function. Its driver calls :meth:`failed`."""
        self._begin()
        try:
            generator = self._call_function()
        except BaseException as error:
            self.may_repeat = False  # Its body has not run: the arguments do not fit.
            self.failed(error)
            raise
        return self._watched(generator)

    def failed(self, error: BaseException, *, wait: bool = True) -> bool:
        """End the attempt's step, unless it has ended, and say whether another attempt follows."""
        attempts_left = self.may_repeat and self.number < self.call.options.attempts
        repeats = attempts_left and _is_worth_repeating(error)
        if self.unstarted and (repeats or not self.already_shown):
            self.step, self.unstarted = self.unstarted.start(), None
        if self.step and repeats:
            self.step.phase = "retry"
            self.step.finish("retry", error, wait=wait)
        elif self.step:
            self.step.fail(error, wait=wait)
        return repeats

    def pause(self) -> None:
        with self._pausing() as seconds:
            time.sleep(seconds)

    async def async_pause(self) -> None:
        if not (self.call.options.pause and current_loop()):
            return self.pause()
        with self._pausing() as seconds:
            await anyio.sleep(seconds)

    @contextmanager
    def _pausing(self) -> Iterator[float]:
        try:
            yield min(self.number * self.call.options.pause, _LONGEST_PAUSE_SECONDS)
        except BaseException as interruption:
            # The step before has promised a retry, so one more step says what became of it.
            self._begin()
            self.may_repeat = False
            self.failed(interruption)
            raise

    def _begin(self) -> None:
        """Start the next attempt's step."""
        call, options, previous = self.call, self.call.options, self.step
        self.number += 1
        self.step = None
        if options.make_step:
            self.step = options.make_step(call).start()
            return
        scope = find_scope()
        if scope is None:
            return report_stray_step(call.name)
        if scope.is_same_call and self.number == 1:
            self.already_shown = scope.is_same_call(call)
        if options.phase is not None:
            scope.recording.check_word("phase", options.phase)
        step = OpenStep(
            scope,
            options.phase or ("reason" if call.kind == "model" else "tool"),
            call.name,
            call.request,
            source=call.source,
            frozen_input=None if options.capture_input else NOT_RECORDED,
        )
        if call.kind or options.keywords:
            step.record = CallRecord(call.kind, call.identity, options.keywords)
            if scope.recording.chance and call.kind and not scope.in_call:
                step.record.chance = scope.recording.chance.before_call()
        if not options.capture_output:
            step.output_json = NOT_RECORDED
        if call.metadata:
            step.metadata |= call.metadata
        if options.attempts > 1:
            step.metadata |= {"attempt": self.number, "max_attempts": options.attempts}
            if previous:
                step.metadata["retry_of"] = previous.step_id
        if call.kind == "model":
            step.model = _requested_model(call)
            step.tallies += (UsageTally(),)
        if options.only_failures or self.already_shown:
            self.unstarted = step
        else:
            self.step = step.start()

    def _call_function(self) -> Any:
        if self.step is None:
            return self.function()
        token = current.set(self.step)  # Quicker than `with`, whose care only generators need.
        try:
            return self.function()
        finally:
            current.reset(token)

    def _returned(self, result: Any, *, wait: bool = True) -> Any:
        step, kind = self.step, self.call.kind
        if step is None:
            return result
        try:
            is_stream_here = is_stream if kind == "model" else is_generator
            if type(result) not in _DATA_TYPES and is_stream_here(result):
                self.may_repeat = False  # The function itself has succeeded.
                return self._watched(result)
            if kind == "model":
                step.set_reply(result)
            else:
                step.output = result if kind else {"result": result}
            step.finish(wait=wait)
        except BaseException as interruption:
            step.fail(interruption, wait=False)
            raise
        return result

    def _watched(self, stream: Any) -> Any:
        step, call = self.step, self.call
        if step is None:
            return stream
        step.note_chance()
        step.stream = StreamLog(
            step.recording,
            stream,
            of_model=call.kind == "model",
            keeps_items=call.options.capture_output,
        )
        return watch(stream, StreamStep(step, step.stream, self.failed))

    def _continued(self, coroutine: "CoroutineType[Any, Any, Any]") -> Coroutine[Any, Any, Any]:
        """A plain function returned *coroutine*, so the step ends when that does."""
        continued: Any = self.run_async(_Unawaited(coroutine, self.step))
        continued.__name__, continued.__qualname__ = coroutine.__name__, coroutine.__qualname__
        return continued  # type: ignore[no-any-return]


def _is_worth_repeating(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_worth_repeating, error.exceptions))
    refused = isinstance(error, InterceptorError) or is_control_flow(error)
    return isinstance(error, Exception) and not refused


def _requested_model(call: Call) -> str | None:
    request = call.request if call.options.capture_input else {}
    keywords = request.get(call.options.keywords, {})
    model = request.get("model", keywords.get("model"))
    return model if type(model) is str else None


class _Unawaited:
    """Cleans up if the coroutine that holds it is closed, cancelled or dropped before it starts."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any], step: OpenStep | None) -> None:
        self._coroutine: Coroutine[Any, Any, Any] | None = coroutine
        self._step = step

    def take(self) -> Any:
        coroutine, self._coroutine = self._coroutine, None
        return coroutine

    def __del__(self) -> None:
        if coroutine := self.take():
            coroutine.close()
            if self._step:
                self._step.finish("cancelled")
