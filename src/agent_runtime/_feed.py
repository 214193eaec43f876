"""Where a run's events go: to the recording at once, and to `on_event` in order."""

import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import anyio

from tracebus.recorder import active_interceptor

from ._concurrency import task_group
from ._failure import printable
from ._recording import FlowSteps
from ._types import TraceEvent, event_arguments
from ._values import Object, export

T = TypeVar("T")
Deliver = Callable[[list[TraceEvent]], Awaitable[None]]

_log = logging.getLogger("agent_runtime")


class Feed:
    """Events are dicts here, as an engine writes them. They are delivered in batches."""

    def __init__(self, recording: FlowSteps, deliver: Deliver | None) -> None:
        self.recording = recording
        self._deliver = deliver
        self._batch: list[Object] = []
        self._arrived = anyio.Event()
        self._last_batch_seen: anyio.Event | None = None

    @property
    def can_leave_loop(self) -> bool:
        """Whether events and calls need no loop, since nothing is waited for."""
        return not (self._deliver or self.recording.waits or active_interceptor())

    def emit(self, event: Object) -> None:
        self.recording.add(event)
        self.notify(event)

    def notify(self, event: Object) -> None:
        """Pass *event* to `on_event` alone."""
        if event["event"] == "call_interrupted":
            note = "%s at %s was in flight when the run stopped, so it may now run a second time"
            _log.warning(note, printable(event["text"]), printable(event["call"]))
        if self._deliver:
            if not self._batch:
                self._last_batch_seen = anyio.Event()
                self._arrived.set()
            self._batch.append(event)

    async def perform(self, span_id: str, call: Callable[[], Awaitable[Any]]) -> Any:
        await self.delivered()
        return await self.recording.perform(span_id, call)

    async def delivered(self) -> None:
        """Wait until `on_event` has seen every event so far, and had the chance to raise."""
        if self.recording.waits:
            await self.recording.written()
        if self._last_batch_seen and not self._last_batch_seen.is_set():
            await self._last_batch_seen.wait()

    async def accompany(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run *work*, delivering its events in this task, and return once they all are."""
        if self._deliver is None:
            return await work()
        outcome: Future[T] = Future()

        async def run_work() -> None:
            try:
                outcome.set_result(await work())
            except Exception as error:
                outcome.set_exception(error)
            self._arrived.set()

        async with task_group() as group:
            group.start_soon(run_work)
            while self._batch or not outcome.done():
                await self._arrived.wait()
                batch, seen = self._batch, self._last_batch_seen
                self._batch, self._arrived = [], anyio.Event()
                if batch and seen:
                    await self._deliver([TraceEvent(**export(event_arguments(e))) for e in batch])
                    seen.set()
        return outcome.result()
