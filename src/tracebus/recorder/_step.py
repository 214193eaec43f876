"""A step's life, from its input to its last event.

1. Creating an :class:`OpenStep` freezes its input, and starts its clock.
2. ``start`` gives it an id, and publishes ``StepStarted``.
3. Its producer sets the outcome: ``output``, a model's reply, or a ``stream``.
4. ``finish`` or ``fail`` freezes that, and publishes ``StepFinished``.

A step that has started finishes exactly once, on any thread: whoever removes it from
``open_steps`` does it. The exit handler finishes those that are left.

Ctrl-C can interrupt any line here. An event has a ``seq`` only once it is on the bus, so one
without is published again before the interruption goes on.
"""

import time
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.concurrency import block, suspend
from tracebus.events import (
    EMPTY,
    NULL,
    ErrorInfo,
    Notice,
    StepFinished,
    StepStarted,
    Usage,
    event_clock,
)
from tracebus.models import ReplyReader
from tracebus.recorder._control_flow import is_control_flow
from tracebus.recorder._recording import logger
from tracebus.recorder._scope import Scope
from tracebus.recorder._stream_log import StreamLog
from tracebus.values import LONG_VALUE_BYTES, capture, describe_error

_encode = msgspec.json.Encoder().encode

# A dict, for its order and its atomic removal. A forked child empties it.
open_steps: dict["OpenStep", bool] = {}


class OpenStep(Scope):
    """``with step:`` only makes it the current step, and may be repeated but not nested.

    *frozen_input* is stored in place of *input*, which then only watchers see.
    """

    status = "running"
    output: Any = None
    output_json: Raw | None = None  # If set, it is stored in place of the output.
    stream: StreamLog | None = None  # If set, the output is made of its items.
    model: str | None = None
    usage: Usage | None = None
    # Sets the outcome from what has been gathered so far, whoever finishes the step.
    complete: Callable[[], None] | None = None
    _duration: float | None = None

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
        self.recording, self.watchers, self.tallies = recording, parent.watchers, parent.tallies
        self.phase = phase
        self.name = name
        self.source = source
        self.metadata: dict[str, Any] = {}
        self._parent_id = parent.step_id
        self._below_call = parent._below_call or bool(parent.record and parent.record.kind)
        self._for_watchers = (parent, input) if self.watchers else None
        self._snapshot_id = recording.snapshot_id
        if frozen_input is None and name in recording.long_values:
            frozen_input = recording.freeze_long(input)
        elif frozen_input is None and (recording.path or recording.channel.has_receivers):
            frozen_input = capture(input, recording.masking, shapes=False).value
            if len(frozen_input) >= LONG_VALUE_BYTES:
                recording.note_size(name, frozen_input)
        self.input_json = frozen_input or NULL
        self._start_time = event_clock.now()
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
            recording.masked_names[self.name],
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
        if self._for_watchers:
            parent, input = self._for_watchers
            self._for_watchers = None
            for watcher in self.watchers:
                self.guarded(watcher.started, self, parent, input)
        return self

    def notice(self, name: str, data: object = None) -> None:
        recording = self.recording
        assert self.step_id is not None
        frozen = recording.freeze(data)
        event = Notice(recording.id, 0, event_clock.now(), self.source, self.step_id, name, frozen)
        recording.channel.publish(event)

    def stop_clock(self) -> None:
        """The work has ended, though the step will be finished later."""
        self._duration = time.perf_counter() - self._clock

    def note_chance(self) -> None:
        """The caller gets the call's result now."""
        if self.recording.chance and self.record and self.record.chance:
            self.recording.chance.after_call(self.record.chance)

    def set_reply(self, reply: object) -> None:
        """Make a model call's result the output, beside its text and tool calls."""
        assert self.record
        key = self.record.result_key = "text" if isinstance(reply, str) else "response"
        self.output = {key: reply}
        self.guarded(self._read_reply, reply)

    def _read_reply(self, reply: object) -> None:
        reader = ReplyReader()
        if reader.add(reply, whole=True):
            self.output = reader.summary() | self.output
            self.take_model_and_usage(reader.model, reader.usage)

    def take_model_and_usage(self, model: str | None, usage: Usage | None) -> None:
        """A wrapper that hands on the replies of the steps inside it counts no tokens itself."""
        self.model = model or self.model
        *around, own = self.tallies
        if usage is None:
            return
        counted_inside = usage in own.inside or (own.inside and usage == sum(own.inside, Usage()))
        # Streams that are dropped end from the outside in, so the wrapper may have been first.
        counted_around = any(tally.own == usage for tally in around)
        if not (counted_inside or counted_around):
            self.usage = own.own = usage
            for tally in around:
                tally.inside.append(usage)

    def fail(self, error: BaseException, *, wait: bool = True) -> None:
        """Finish as ``failure``, or as ``cancelled`` for Ctrl-C, control flow and the like."""
        self.finish(self._status_after(error), error, wait=wait)

    def _status_after(self, error: BaseException) -> str:
        if is_control_flow(error):
            self.metadata = self.metadata | {"control_flow": True}
            return "cancelled"
        return "failure" if isinstance(error, Exception) else "cancelled"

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
            if event is None:  # The output is dropped: freezing it may be what took so long.
                self.output_json, self.stream, self.complete = NULL, None, None
                event = self._ending(self._status_after(interruption), interruption)
            if not event.seq:
                recording.channel.publish(event)
            raise
        for watcher in self.watchers:
            self.guarded(watcher.finished, self)
        # A task that was started inside this step keeps it alive, but must not keep its values.
        self.input_json = self.output_json = NULL
        self.output = self.stream = self.record = self.complete = self.is_same_call = None
        self.metadata = {}
        if wait and recording.waits_for_steps:
            block(recording.lines_written())

    def _ending(self, status: str, error: BaseException | ErrorInfo | None) -> StepFinished:
        duration = self._duration or time.perf_counter() - self._clock
        recording, record = self.recording, self.record
        assert self.step_id is not None
        self.status = status
        if self.complete:
            self.guarded(self.complete)
        if self.stream:
            self.guarded(self._close_stream, self.stream)
        call = record if record and record.kind else None
        if call and call.chance:
            self.note_chance()
        output = self.output_json
        if output is None and (recording.path or recording.channel.has_receivers):
            captured = capture(self.output, recording.masking, shapes=call is not None)
            output = captured.value
            if call:
                call.shape, call.masked = captured.shape, captured.masked
        if call and isinstance(error, BaseException):
            call.error = recording.capture(error)
        return StepFinished(
            recording.id,
            0,
            self._start_time + duration,
            self.source,
            self.step_id,
            self._parent_id,
            self.phase,
            recording.masked_names[self.name],
            self._snapshot_id,
            self.input_json,
            status,
            self._start_time,
            duration * 1000,
            output or NULL,
            recording.freeze(self.metadata) if self.metadata else EMPTY,
            None if error is None else self._describe(error),
            self.model and recording.text(self.model),
            self.usage,
            Raw(_encode(record)) if record else EMPTY,
        )

    def _close_stream(self, stream: StreamLog) -> None:
        if stream.reply:
            self.take_model_and_usage(stream.reply.model, stream.reply.usage)
        output = stream.close()
        self.output_json = self.output_json or output
        if self.record and self.record.kind:
            self.record.stream = stream.record

    def _describe(self, error: BaseException | ErrorInfo) -> ErrorInfo:
        if isinstance(error, ErrorInfo):
            texts = (error.type, error.message, error.module, error.traceback)
            return ErrorInfo(*map(self.recording.text, texts))
        return describe_error(error, self.recording.masking)

    async def written(self) -> None:
        """Wait for the step's line, if the run's durability asks for that."""
        if self.recording.waits_for_steps:
            await suspend(self.recording.lines_written(), shield=True)

    def guarded(self, action: Callable[..., object], *args: object) -> None:
        """Do some recording work. A fault in it is logged, and never reaches the agent."""
        try:
            action(*args)
        except Exception:
            logger.exception("tracebus could record only part of the step %r.", self.name)
