"""Steps whose bounds and content the agent sets itself."""

from types import TracebackType
from typing import Any, Self

from tracebus.concurrency import can_await, set_ctrl_c
from tracebus.events import PHASES, STATUSES
from tracebus.recorder._process import scope_for
from tracebus.recorder._step import OpenStep
from tracebus.recorder._vocabulary import complaint


class StepContext:
    """One step, for ``with`` or ``async with``. Its outputs are captured when the block ends."""

    def __init__(self, phase: str, input_data: object = None, *, name: str | None = None) -> None:
        self.phase = phase
        self.input_data = {} if input_data is None else input_data
        self.output_data: dict[str, Any] = {}
        self.status = "success"
        self._name = name
        self._metadata: dict[str, Any] = {}
        self._step: OpenStep | None = None

    def set_output(self, key: str, value: object) -> None:
        self.output_data[key] = value

    def set_status(self, status: str) -> None:
        """``success``, ``failure`` or ``retry``. An exception leaving the block overrides it."""
        if self._step and (message := complaint("status", status, STATUSES)):
            self._step.recording.complain(message)
        self.status = status

    def add_metadata(self, key: str, value: object) -> None:
        self._metadata[key] = value

    def __enter__(self) -> Self:
        if self._step:
            raise RuntimeError("This step is already open. Call acp.step() again for another.")
        name = self._name or self.phase
        if scope := scope_for(name):
            if message := complaint("phase", self.phase, PHASES):
                scope.recording.complain(message)
            step = OpenStep(scope, scope.recording.text(self.phase), name, self.input_data)
            step.before_finish = self._fill
            self._step = step.start()
            step.__enter__()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self._finish(error, wait=True)

    async def __aenter__(self) -> Self:
        set_ctrl_c(StepContext.__aenter__, StepContext.__aexit__, at_checkpoints=True)
        return self.__enter__()

    async def __aexit__(
        self, _: object, error: BaseException | None, __: TracebackType | None
    ) -> None:
        awaits = can_await(error)
        if (step := self._finish(error, wait=not awaits)) and awaits:
            await step.written()

    def _fill(self, step: OpenStep) -> None:
        step.output = self.output_data
        step.metadata = self._metadata | step.metadata

    def _finish(self, error: BaseException | None, *, wait: bool) -> OpenStep | None:
        step, self._step = self._step, None
        if step:
            step.__exit__()
            if error is None:
                step.finish(step.recording.text(self.status), wait=wait)
            else:
                step.fail(error, wait=wait)
        return step


def step(phase: str, input_data: object = None, *, name: str | None = None) -> StepContext:
    """Record a block as a step. *name* defaults to *phase*; steps inside become its children."""
    return StepContext(phase, input_data, name=name)
