"""A step that is being recorded."""

import time
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.concurrency import block, suspend
from tracebus.events import EMPTY, NULL, ErrorInfo, Notice, StepFinished, StepStarted, Usage
from tracebus.recorder._recording import logger
from tracebus.recorder._scope import Scope
from tracebus.values import describe_error

_encode = msgspec.json.Encoder().encode

# The notes of most steps, which share one encoded copy while they are queued.
_PLAIN_TOOL = {"call": "tool"}
_PLAIN_TOOL_JSON = Raw(_encode(_PLAIN_TOOL))

# Whoever takes a step from here finishes it, so that happens once. A forked child empties it.
open_steps: dict["OpenStep", bool] = {}


class OpenStep(Scope):
    """Creating one captures its input; :meth:`start` gives it an id and publishes it.

    Set ``output``, ``metadata``, ``model`` and ``usage`` before :meth:`finish`, which captures
    them. ``with step:`` only makes it the current step, and may be repeated but not nested.
    """

    __slots__ = (
        "_clock",
        "_parent",
        "_parent_id",
        "_snapshot_id",
        "_start_time",
        "before_finish",
        "input_json",
        "metadata",
        "model",
        "name",
        "options_key",
        "output",
        "output_json",
        "phase",
        "replay",
        "source",
        "status",
        "usage",
    )

    def __init__(
        self,
        parent: Scope,
        phase: str,
        name: str,
        input: object = None,
        *,
        source: str = "acp",
        frozen_input: Raw | None = None,
    ) -> None:
        recording = parent.recording
        if recording.settings.strict:
            recording.raise_if_broken()
        Scope.__init__(self, recording, parent.watchers)
        self.tallies = parent.tallies
        self.phase = phase
        self.name = name
        self.source = source
        self.status = "running"
        self.output: Any = None
        self.output_json: Raw | None = None  # Takes the place of `output` if set.
        self.metadata: dict[str, Any] = {}
        self.model: str | None = None
        self.usage: Usage | None = None
        self.options_key: str | None = None  # Where the input holds a function's `**kwargs`.
        # Set for a call that replay can stand in for: {"call": "tool"} or {"call": "model"}.
        self.replay: dict[str, Any] | None = None
        self.before_finish: Callable[[OpenStep], None] | None = None
        self._parent_id = parent.step_id
        self._parent = (parent, input) if self.watchers else None
        self._snapshot_id = recording.snapshot_id
        self.input_json = frozen_input or recording.freeze(input)
        self._start_time = time.time()
        self._clock = time.perf_counter()

    def start(self) -> "OpenStep":
        recording = self.recording
        self.step_id = step_id = next(recording.step_ids)
        event = StepStarted(
            recording.id,
            0,
            self._start_time,
            self.source,
            step_id,
            self._parent_id,
            self.phase,
            recording.text(self.name),
            self._snapshot_id,
            self.input_json,
        )
        try:
            open_steps[self] = True
            recording.channel.publish(event)
        except BaseException as interruption:
            if not event.seq:
                recording.channel.publish(event)
            self.fail(interruption, wait=False)
            raise
        if self._parent:
            (parent, input), self._parent = self._parent, None
            for watcher in self.watchers:
                self._guarded(watcher.started, parent, input)
        return self

    def notice(self, name: str, data: object = None) -> None:
        recording = self.recording
        assert self.step_id is not None
        frozen = recording.freeze(data)
        event = Notice(recording.id, 0, time.time(), self.source, self.step_id, name, frozen)
        recording.channel.publish(event)

    def finish(
        self,
        status: str = "success",
        error: BaseException | ErrorInfo | None = None,
        *,
        wait: bool = True,
    ) -> None:
        """Publish the step's end; later calls do nothing.

        Where the run's durability asks for it, this blocks until the line is written. Async code
        passes ``wait=False`` and awaits :meth:`written`.
        """
        try:
            del open_steps[self]  # Not `pop`, after which Ctrl-C could come before the `try`.
        except KeyError:
            return
        recording, event = self.recording, None
        try:
            event = self._ending(status, error)
            recording.channel.publish(event)
        except BaseException as interruption:
            # Its caller gets this instead of the result, which may be what took so long to capture.
            if event is None:
                self.output_json, self.before_finish = NULL, None
                event = self._ending(_status_of(interruption), interruption)
            if not event.seq:
                recording.channel.publish(event)
            raise
        for watcher in self.watchers:
            self._guarded(watcher.finished)
        # A task that was started inside this step keeps it alive, but must not keep its values.
        self.input_json = self.output_json = NULL
        self.output = self.before_finish = self.replay = None
        self.metadata = {}
        if wait and recording.waits_for_steps:
            block(recording.lines_written())

    def _ending(self, status: str, error: BaseException | ErrorInfo | None) -> StepFinished:
        duration = time.perf_counter() - self._clock
        recording = self.recording
        assert self.step_id is not None
        self.status = status
        if self.before_finish:
            self._guarded(self.before_finish)
        notes = self.replay
        output = self.output_json or recording.freeze(self.output, notes)
        if notes and isinstance(error, BaseException):
            notes["error"] = recording.capture(error)
        return StepFinished(
            recording.id,
            0,
            self._start_time + duration,
            self.source,
            self.step_id,
            self._parent_id,
            self.phase,
            recording.text(self.name),
            self._snapshot_id,
            self.input_json,
            status,
            self._start_time,
            duration * 1000,
            output,
            recording.freeze(self.metadata) if self.metadata else EMPTY,
            None if error is None else self._describe(error),
            self.model and recording.text(self.model),
            self.usage,
            _PLAIN_TOOL_JSON if notes == _PLAIN_TOOL else Raw(_encode(notes)) if notes else EMPTY,
        )

    def fail(self, error: BaseException, *, wait: bool = True) -> None:
        """Finish as ``failure``, or as ``cancelled`` for what is no Exception, such as Ctrl-C."""
        self.finish(_status_of(error), error, wait=wait)

    async def written(self) -> None:
        if self.recording.waits_for_steps:
            await suspend(self.recording.lines_written(), shield=True)

    def _describe(self, error: BaseException | ErrorInfo) -> ErrorInfo:
        if isinstance(error, ErrorInfo):
            texts = (error.type, error.message, error.module, error.traceback)
            return ErrorInfo(*map(self.recording.text, texts))
        return describe_error(error, self.recording.masking)

    def _guarded(self, hook: Callable[..., None], *args: object) -> None:
        try:
            hook(self, *args)
        except Exception:
            logger.exception("tracebus could record only part of the step %r.", self.name)


def _status_of(error: BaseException) -> str:
    return "failure" if isinstance(error, Exception) else "cancelled"
