"""Where a run's events go: to the recording at once, and to `on_event` in order."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from ._concurrency import task_group
from ._recording import FlowSteps
from ._types import TraceEvent, event_arguments
from ._values import Object, export

T = TypeVar("T")
Deliver = Callable[[list[TraceEvent]], Awaitable[None]]


class Feed:
    """Events are dicts here, as an engine writes them."""

    def __init__(self, recording: FlowSteps, deliver: Deliver | None) -> None:
        self.recording = recording
        self._deliver = deliver
        self._waiting: list[Object] = []
        self._closed = False
        self._arrived: anyio.Event | None = None
        self._caught_up: anyio.Event | None = None

    def emit(self, event: Object) -> None:
        self.recording.add(event)
        self.notify(event)

    def notify(self, event: Object) -> None:
        """Pass *event* to `on_event` alone."""
        if self._deliver:
            self._waiting.append(event)
            if self._arrived:
                self._arrived.set()

    def perform(self, span_id: str, call: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        return self.recording.perform(span_id, call)

    async def delivered(self) -> None:
        """Wait until `on_event` has seen every event so far, and had the chance to raise."""
        if self.recording.waits:
            await self.recording.written()
        if self._waiting:
            self._caught_up = self._caught_up or anyio.Event()
            await self._caught_up.wait()

    async def accompany(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run *work*, delivering its events in this task, and return once they all are."""
        if self._deliver is None:
            return await work()
        results: list[T] = []
        errors: list[Exception] = []

        async def run_work() -> None:
            try:
                results.append(await work())
            except Exception as error:
                errors.append(error)
            self._closed = True
            if self._arrived:
                self._arrived.set()

        async with task_group() as group:
            group.start_soon(run_work)
            await self._pump(self._deliver)
        if errors:
            raise errors[0]
        return results[0]

    async def _pump(self, deliver: Deliver) -> None:
        while self._waiting or not self._closed:
            if not self._waiting:
                self._arrived = anyio.Event()
                await self._arrived.wait()
                continue
            # The batch stays listed until it is delivered, so `delivered` waits meanwhile too.
            count, caught_up, self._caught_up = len(self._waiting), self._caught_up, None
            await deliver([TraceEvent(**export(event_arguments(e))) for e in self._waiting])
            del self._waiting[:count]
            if caught_up:
                caught_up.set()
            if not self._waiting and self._caught_up:
                self._caught_up.set()
                self._caught_up = None
