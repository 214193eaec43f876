"""Steps whose bounds and content the agent sets itself."""

from types import TracebackType
from typing import Any, Self

from tracebus.concurrency import can_await, defer_ctrl_c
from tracebus.recorder._process import find_scope, report_stray_step
from tracebus.recorder._step import OpenStep


class StepContext:
    """One step, for ``with`` or ``async with``. Get one from :func:`step`.

    Its input is captured when the block begins, and its output and metadata when it ends.
    """

    def __init__(self, phase: str, input_data: object = None, *, name: str | None = None) -> None:
        self.phase = phase
        self.input_data = {} if input_data is None else input_data
        self.output_data: dict[str, Any] = {}
        self.status = "success"
        self._name = name
        self._metadata: dict[str, Any] = {}
        self._step: OpenStep | None = None

    def set_output(self, key: str, value: object) -> None:
        """Store *value* under *key* in the step's output."""
        self.output_data[key] = value

    def set_status(self, status: str) -> None:
        """``success``, ``failure`` or ``retry``. An exception leaving the block overrides it."""
        if self._step:
            self._step.recording.check_word("status", status)
        self.status = status

    def add_metadata(self, key: str, value: object) -> None:
        """Store *value* under *key* in the step's metadata, which ``diff`` does not compare."""
        self._metadata[key] = value

    def __enter__(self) -> Self:
        if self._step:
            raise RuntimeError("This step is already open. Call tracebus.step() for another.")
        name = self._name or self.phase
        scope = find_scope()
        if scope is None:
            report_stray_step(name)
            return self
        recording = scope.recording
        recording.check_word("phase", self.phase)
        name = name if isinstance(name, str) else recording.text(name)
        step = OpenStep(scope, recording.text(self.phase), name, self.input_data)
        # Already now, for a step that is still open at exit.
        step.output, step.metadata = self.output_data, self._metadata
        self._step = step.start()
        step.__enter__()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self._finish(error, wait=True)

    async def __aenter__(self) -> Self:
        defer_ctrl_c(StepContext.__aenter__, StepContext.__aexit__)
        return self.__enter__()

    async def __aexit__(
        self, _: object, error: BaseException | None, __: TracebackType | None
    ) -> None:
        awaits = can_await(error)
        if (step := self._finish(error, wait=not awaits)) and awaits:
            await step.written()

    def _finish(self, error: BaseException | None, *, wait: bool) -> OpenStep | None:
        step, self._step = self._step, None
        if step:
            step.__exit__()
            step.output = self.output_data  # The agent may have assigned another dict.
            if error is None:
                step.finish(step.recording.text(self.status), wait=wait)
            else:
                step.fail(error, wait=wait)
        return step


def step(phase: str, input_data: object = None, *, name: str | None = None) -> StepContext:
    """Record a ``with`` or ``async with`` block as a step. Steps inside become its children::

        with tracebus.step("act", {"goal": goal}, name="research") as step:
            step.set_output("found", search(goal))

    *phase* is ``reason``, ``observe``, ``act``, ``memory``, ``retry``, ``terminate`` or ``tool``,
    and also the default *name*. An exception makes the step a failure, and goes on as itself.
    """
    return StepContext(phase, input_data, name=name)
