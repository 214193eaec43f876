"""One recorded call, answering one live call.

The recorded steps are published again as they were, retries and inner steps included. An override
is new to the recording, so it is recorded like a real result instead.
"""

import bisect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio.lowlevel
from msgspec import Raw
from msgspec.structs import replace

from tracebus.concurrency import Signal, current_loop, os_lock
from tracebus.recorder import Attempts, Call, OpenStep, Scope
from tracebus.replayer._copying import copy_inside, finish_copy, start_copy
from tracebus.replayer._errors import ReplayError
from tracebus.replayer._outcomes import Outcomes, await_cancellation
from tracebus.replayer._streams import RecordedItems, make_stream
from tracebus.replayer._tape import RecordedCall, Tape
from tracebus.store import CallRecord, RunFolderError, Step, StreamRecord, stored_call


class EndingOrder:
    """Lets async calls that are under way together end in their recorded order.

    It never waits for a call that has not been made, so it cannot hang.
    """

    def __init__(self) -> None:
        self._lock = os_lock()
        self._ranks: list[int] = []  # Negated, so that the earliest is last.
        self._sleepers: dict[int, Signal] = {}

    async def turn(self, rank: int) -> None:
        with self._lock:
            bisect.insort(self._ranks, -rank)
        try:
            await anyio.lowlevel.checkpoint()  # The calls started along with this one arrive.
            while True:
                with self._lock:
                    if self._ranks[-1] == -rank:
                        return
                    self._sleepers[rank] = signal = Signal()
                await signal.async_wait()
        finally:
            with self._lock:
                del self._ranks[bisect.bisect_left(self._ranks, -rank)]
                self._sleepers.pop(rank, None)
                following = self._sleepers.get(-self._ranks[-1]) if self._ranks else None
            if following:
                following.set()


@dataclass(slots=True)
class Player:
    """What all the playbacks of one replay share."""

    tape: Tape
    overrides: dict[RecordedCall, object]
    outcomes: Outcomes
    ending_order: EndingOrder
    after_call: Callable[[RecordedCall], None]


class Playback:
    """The recorder's ``Answer``. *input* is the live call's request, frozen."""

    def __init__(
        self, player: Player, recorded: RecordedCall, live: Call, scope: Scope, input: Raw
    ) -> None:
        self._player = player
        self._outcomes = player.outcomes
        self._recorded = recorded
        self._live = live
        self._scope = scope
        self._input = input
        self._overridden = recorded in player.overrides
        self._new_ids: dict[int, int | None] = {}
        with self._outcomes.faithfully(recorded):
            self._record = stored_call(recorded.step, CallRecord)
        # The kind of stream to hand out, if any.
        self._stream = self._record.stream

    def result(self) -> Any:
        # A plain function may have returned a coroutine.
        return self.async_result() if self._record.awaited else self._at_once()

    def generator(self, *, asynchronous: bool) -> Any:
        self._stream = StreamRecord("generator", asynchronous)
        return self._at_once()

    def _at_once(self) -> Any:
        if self._overridden:
            return self._attempts(self._override).run()
        return self._conclude(self._start())

    async def async_result(self) -> Any:
        if self._live.step:
            return await self._answer_in(self._live.step)
        if self._overridden:
            return await self._attempts(self._async_override).run_async()
        step = self._start()
        try:
            await self._wait_turn()
        except BaseException as error:
            self._copy_inside(self._recorded.step, step)
            step.record = CallRecord(self._live.kind, self._live.identity, awaited=True)
            step.fail(error)
            raise
        return self._conclude(step)

    async def _answer_in(self, step: OpenStep) -> Any:
        """The producer has started *step* itself, and will finish it."""
        original = self._recorded.step
        step.metadata["overrides" if self._overridden else "replayed_from"] = original.step_id
        step.metadata |= {"drifted": True} if self._recorded.drifted else {}
        if self._overridden:
            return await self._async_override()
        assert step.record
        step.record.failure_text = self._record.failure_text
        converted_alike = bool(self._record.unconverted) == bool(self._live.unconverted)
        if not (converted_alike or self._recorded.drifted):
            # No tool runs, so the arguments keep the types that the recorded one got.
            step.input_json = self._scope.recording.freeze(original.input)
            step.record.unconverted = self._record.unconverted
        try:
            await self._wait_turn()
        finally:
            self._copy_inside(original, step)
        return self._outcome()

    async def _wait_turn(self) -> None:
        if current_loop():
            await self._player.ending_order.turn(self._recorded.rank)
        has_begun = self._stream or (self._record.http and self._record.http.status)
        if not (has_begun or self._overridden):
            await await_cancellation(self._recorded)

    def _start(self) -> OpenStep:
        """Publish the retries, and start the last attempt."""
        for retry in self._recorded.retries:
            step = start_copy(self._scope, retry, self._live.request, self._input)
            self._copy_inside(retry, step)
            finish_copy(step, retry, self._new_ids)
        step = start_copy(self._scope, self._recorded.step, self._live.request, self._input)
        step.metadata |= {"drifted": True} if self._recorded.drifted else {}
        return step

    def _copy_inside(self, attempt: Step, step: OpenStep) -> None:
        with self._outcomes.faithfully(self._recorded):
            copy_inside(self._player.tape, self._recorded.run, attempt, step)

    def _conclude(self, step: OpenStep) -> Any:
        original = self._recorded.step
        try:
            self._copy_inside(original, step)
            return self._outcome()
        except ReplayError as error:
            step.fail(error)
            raise
        finally:
            try:
                finish_copy(step, original, self._new_ids)
            except RunFolderError as error:
                step.fail(error)

    def _outcome(self) -> Any:
        recorded, record = self._recorded, self._record
        self._player.after_call(recorded)
        with self._outcomes.faithfully(recorded):
            if record.effects and self._live.on_effects:
                self._live.on_effects(self._outcomes.effects(recorded, record))
            if self._stream is None:
                return self._outcomes.result(recorded, record)
            if record.stream:
                freeze = self._scope.recording.freeze
                items = self._outcomes.items(recorded, record, record.stream, freeze)
            else:  # The function has become a generator since.
                items = RecordedItems(iter(self._outcomes.result(recorded, record)))
            return make_stream(self._stream, items, self._outcomes.remember)

    def _attempts(self, give_override: Callable[[], Any]) -> Attempts:
        call = replace(
            self._live,
            options=replace(self._live.options, attempts=1),
            metadata={"overrides": self._recorded.step.step_id},
        )
        return Attempts(call, give_override)

    async def _async_override(self) -> Any:
        await self._wait_turn()
        return self._override()

    def _override(self) -> Any:
        self._player.after_call(self._recorded)
        with self._outcomes.faithfully(self._recorded):
            value = self._outcomes.override(self._player.overrides[self._recorded], self._record)
            if self._stream is None:
                return value
            stream = replace(self._stream, entered=True)
            return make_stream(stream, RecordedItems(iter(value)), self._outcomes.remember)
