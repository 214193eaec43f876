"""Running a decorated function as a step: a new one for each attempt."""

import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from inspect import isawaitable
from types import CoroutineType
from typing import Any

import anyio

from tracebus.concurrency import current_loop
from tracebus.events import NOT_RECORDED, ErrorInfo
from tracebus.recorder._outputs import ModelOutput, Output
from tracebus.recorder._process import scope_for
from tracebus.recorder._replaying import ReplayError
from tracebus.recorder._scope import Tally
from tracebus.recorder._step import OpenStep
from tracebus.recorder._streams import StreamStep, is_generator, is_stream, watch

_LONGEST_PAUSE_SECONDS = 2.0


@dataclass(kw_only=True, slots=True)
class Recipe:
    """How the calls of one function are recorded. The wait after attempt n is n times *pause*."""

    function: Callable[..., Any]
    name_arguments: Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]
    phase: str
    name: str
    call: str | None = None  # "tool" or "model" if a replay stands in for its calls.
    output: type[Output] = Output
    attempts: int = 1
    pause: float = 0.0
    only_failures: bool = False
    capture_input: bool = True
    capture_output: bool = True
    complaint: str | None = None
    options_key: str | None = None


class _FailureOnly(OpenStep):
    """Exists only if it fails, so it is nobody's parent."""

    __slots__ = ()

    def start(self) -> OpenStep:
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exc_info: object) -> None:
        pass

    def finish(
        self,
        status: str = "success",
        error: BaseException | ErrorInfo | None = None,
        *,
        wait: bool = True,
    ) -> None:
        if error is not None and self.step_id is None:
            super().start()
            super().finish(status, error, wait=wait)


class Call:
    """One call. Outside any run it has no step, and still retries."""

    __slots__ = ("_args", "_attempt", "_attempts", "_kwargs", "_recipe", "_step")

    def __init__(self, recipe: Recipe, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._recipe = recipe
        self._args = args
        self._kwargs = kwargs
        self._attempt = 0
        self._attempts = recipe.attempts
        self._step: OpenStep | None = None

    def run(self) -> Any:
        while True:
            self._begin()
            try:
                result = self._invoke()
            except BaseException as error:
                if not self.failed(error):
                    raise
            else:
                if type(result) is CoroutineType and (self._step or self._attempts > 1):
                    return self._continued(result)
                return self._returned(result)
            self.pause()

    async def run_async(self, handed_over: "_Unawaited | None" = None) -> Any:
        while True:
            if not handed_over:
                self._begin()
            step = self._step
            try:
                result = handed_over.take() if handed_over else self._invoke()
                handed_over = None
                if step and isawaitable(result):
                    if step.replay:
                        step.replay["awaited"] = True
                    with step:
                        result = await result
                elif isawaitable(result):
                    result = await result
            except BaseException as error:
                can_await = not isinstance(error, GeneratorExit)
                retrying = self.failed(error, wait=not can_await)
                if step and can_await:
                    await step.written()
                if not retrying:
                    raise
            else:
                result = self._returned(result, wait=False)
                if step:
                    await step.written()
                return result
            await self.async_pause()

    def open_generator(self) -> tuple[Any, Any]:
        """Begin an attempt of a generator function. Return the generator, and what to drive."""
        self._begin()
        try:
            generator = self._invoke()
        except BaseException as error:
            self.forbid_retries()  # Its body has not run: the arguments do not fit.
            self.failed(error)
            raise
        return generator, self._watched(generator)

    def forbid_retries(self) -> None:
        self._attempts = self._attempt

    def failed(self, error: BaseException, *, wait: bool = True) -> bool:
        """End the attempt's step, unless it has ended, and say whether another attempt follows."""
        retrying = self._attempt < self._attempts and _may_retry(error)
        if step := self._step:
            if retrying:
                step.phase = "retry"
                step.finish("retry", error, wait=wait)
            else:
                step.fail(error, wait=wait)
        return retrying

    def pause(self) -> None:
        try:
            time.sleep(self._pause_seconds)
        except BaseException as error:
            self._interrupted(error)
            raise

    async def async_pause(self) -> None:
        if not (self._pause_seconds and current_loop()):
            return self.pause()
        try:
            await anyio.sleep(self._pause_seconds)
        except BaseException as error:
            self._interrupted(error)
            raise

    @property
    def _pause_seconds(self) -> float:
        return min(self._attempt * self._recipe.pause, _LONGEST_PAUSE_SECONDS)

    def _interrupted(self, error: BaseException) -> None:
        """The call's last step must not be one that promises a retry."""
        self._begin()
        self.forbid_retries()
        self.failed(error)

    def _begin(self) -> None:
        recipe, previous = self._recipe, self._step
        self._attempt += 1
        self._step = None
        scope = scope_for(recipe.name)
        if scope is None:
            return
        if recipe.complaint:
            scope.recording.complain(recipe.complaint)
        arguments = recipe.name_arguments(self._args, self._kwargs)
        kind = _FailureOnly if recipe.only_failures else OpenStep
        withheld = None if recipe.capture_input else NOT_RECORDED
        step = kind(scope, recipe.phase, recipe.name, arguments, frozen_input=withheld)
        step.options_key = recipe.options_key
        if recipe.call:
            step.replay = {"call": recipe.call}
        if not recipe.capture_output:
            step.output_json = NOT_RECORDED
        if recipe.attempts > 1:
            step.metadata = {"attempt": self._attempt, "max_attempts": recipe.attempts}
            if previous:
                step.metadata["retry_of"] = previous.step_id
        if recipe.output is ModelOutput:
            model = arguments.get("model", self._kwargs.get("model"))
            step.model = model if type(model) is str and recipe.capture_input else None
            step.tallies += (Tally(),)
        self._step = step.start()

    def _invoke(self) -> Any:
        step = self._step
        if step is None:
            return self._recipe.function(*self._args, **self._kwargs)
        with step:
            return self._recipe.function(*self._args, **self._kwargs)

    def _returned(self, result: Any, *, wait: bool = True) -> Any:
        step, output = self._step, self._recipe.output
        if step is None or self._recipe.only_failures:
            return result
        try:
            if is_stream(result) if output is ModelOutput else is_generator(result):
                self.forbid_retries()  # The function itself has succeeded.
                return self._watched(result)
            output.set_result(step, result)
            step.finish(wait=wait)
        except BaseException as interruption:
            step.fail(interruption, wait=False)
            raise
        return result

    def _watched(self, stream: Any) -> Any:
        step, recipe = self._step, self._recipe
        if step is None or recipe.only_failures:
            return stream
        output = recipe.output(step, stream, capture=recipe.capture_output)
        return watch(stream, StreamStep(step, output, self.failed))

    def _continued(self, coroutine: "CoroutineType[Any, Any, Any]") -> Coroutine[Any, Any, Any]:
        """A plain function returned *coroutine*, so the step ends when that does."""
        continued: Any = self.run_async(_Unawaited(coroutine, self._step))
        continued.__name__, continued.__qualname__ = coroutine.__name__, coroutine.__qualname__
        return continued  # type: ignore[no-any-return]


def _may_retry(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup) and error.subgroup(ReplayError):
        return False
    return isinstance(error, Exception) and not isinstance(error, ReplayError)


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
