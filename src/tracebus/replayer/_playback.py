"""One recorded call, standing in for one live call."""

import bisect
import inspect
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel
import msgspec
from msgspec import Raw

from tracebus.analysis import describe_difference
from tracebus.concurrency import Signal, current_loop, is_cancellation
from tracebus.events import MASK, NOT_RECORDED
from tracebus.recorder import (
    ModelOutput,
    OpenStep,
    Output,
    ReplayDivergence,
    ReplayError,
    Scope,
    StreamStep,
    Tally,
    watch,
)
from tracebus.replayer._copying import copy_inside, finish_copy, start_copy
from tracebus.replayer._streams import RecordedItems, make_stream
from tracebus.replayer._tape import RecordedCall
from tracebus.store import RunFolderError, Step, stored_json
from tracebus.values import NotFaithful

if TYPE_CHECKING:
    from tracebus.replayer._replayer import Replayer

# How much longer than in the recording a cancelled call waits to be cancelled again.
_CANCELLATION_MARGIN_SECONDS = 5.0


class EndingOrder:
    """Lets async calls that are under way together end in the order in which they were recorded.

    It never waits for a call that has not been made, so it cannot hang.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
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


class Playback:
    def __init__(
        self, replay: "Replayer", call: RecordedCall, scope: Scope, arguments: Any, input: Raw
    ) -> None:
        self._replay = replay
        self._call = call
        self._scope = scope
        self._arguments = arguments
        self._input = input
        self.notes = call.step._replay
        self._new_ids: dict[int, int | None] = {}
        self.overridden = call in replay.overrides

    def play(self) -> Any:
        """For a plain function or a generator function."""
        if self.notes.get("awaited"):
            return self.play_async()
        return self._conclude(self._start())

    async def play_async(self) -> Any:
        step = self._start()
        try:
            await self._wait_turn()
        except BaseException as error:
            self._copy_inside(step)
            step.replay = {"call": self._call.kind, "awaited": True}
            step.fail(error)
            raise
        return self._conclude(step)

    def play_items(self) -> Any:
        """For an async generator function: an iterator that needs no closing."""
        if "stream" in self.notes:
            self.notes["stream"]["is"] = "items"
        return self._conclude(self._start())

    async def play_into(self, step: OpenStep) -> Any:
        """For a producer that records the call as *step* by itself."""
        original = self._call.step
        step.metadata["overrides" if self.overridden else "replayed_from"] = original.step_id
        try:
            await self._wait_turn()
        finally:
            self._copy_inside(step)
        if self.overridden:
            return self._override()
        return self._checked(self._result)

    def _start(self) -> OpenStep:
        call = self._call
        for retry in () if self.overridden else call.retries:
            step = start_copy(self._scope, retry, self._arguments, self._input)
            self._copy_inside(step, retry)
            finish_copy(step, retry, self._new_ids)
        return start_copy(self._scope, call.step, self._arguments, self._input)

    def _copy_inside(self, step: OpenStep, attempt: Step | None = None) -> None:
        if not self.overridden:
            tape, call = self._replay.tape, self._call
            self._checked(lambda: copy_inside(tape, call.run, attempt or call.step, step))

    async def _wait_turn(self) -> None:
        if current_loop():
            await self._replay.ending_order.turn(self._call.rank)
        if "stream" not in self.notes and not self.overridden:
            await self._stall()

    async def _stall(self) -> None:
        """A call that was cancelled has no result, so it waits for the agent to cancel it again."""
        original = self._call.step
        if original.status == "cancelled" and current_loop():
            await anyio.sleep((original.duration_ms or 0) / 1000 + _CANCELLATION_MARGIN_SECONDS)

    def _conclude(self, step: OpenStep) -> Any:
        if self.overridden:
            return self._conclude_overridden(step)
        try:
            self._copy_inside(step)
            return self._checked(self._stream if "stream" in self.notes else self._result)
        except ReplayError as error:
            step.fail(error)
            raise
        finally:
            try:
                finish_copy(step, self._call.step, self._new_ids)
            except RunFolderError as error:
                step.fail(error)

    def _conclude_overridden(self, step: OpenStep) -> Any:
        call = self._call
        step.phase = "reason" if call.kind == "model" else "tool"
        step.model, step.metadata = call.step.model, {"overrides": call.step.step_id}
        step.replay = {key: self.notes[key] for key in ("call", "awaited") if key in self.notes}
        step.tallies += (Tally(),)
        output = ModelOutput if call.kind == "model" else Output
        try:
            value = self._override()
            about = self.notes.get("stream")
            if about:
                value = self._as_stream(
                    about | {"entered": True}, RecordedItems(iter(value), type(None), _go)
                )
        except BaseException as error:
            step.fail(error)
            raise
        if about:
            return watch(value, StreamStep(step, output(step, value, capture=True), step.fail))
        output.set_result(step, value)
        step.finish()
        return value

    def _override(self) -> Any:
        value = self._replay.overrides[self._call]
        if isinstance(value, BaseException) or (
            inspect.isclass(value) and issubclass(value, BaseException)
        ):
            raise value
        if self._replay.types_overrides and isinstance(value, dict | list):
            return self._checked(lambda: self._replay.rebuilder.rebuild(value, self._result_shape))
        return value

    def _checked(self, make: Any) -> Any:
        try:
            return make()
        except (NotFaithful, RunFolderError) as why:
            raise self._replay.remember(
                ReplayError(
                    f"The result of {self._call} was not captured faithfully: "
                    f"{str(why).rstrip('.')}. Give it with overrides="
                    f"{{{self._call.step.step_id}: ...}}, or record a plainer result."
                )
            ) from None

    @property
    def _result_shape(self) -> Any:
        shape = self.notes.get("shape")
        if shape and "key" in self.notes and "at" in shape:
            return shape["at"].get(self.notes["key"])
        return shape

    def _result(self) -> Any:
        self._raise_if_failed()
        if "result" in self.notes:
            return self._captured(self.notes["result"])
        plain = self._stored_output()
        plain = plain[self.notes["key"]] if "key" in self.notes else plain
        return self._rebuilt(plain, self._result_shape, self.notes.get("masked"))

    def _stored_output(self) -> Any:
        output = stored_json(self._call.step, "output")
        if output == NOT_RECORDED:
            raise NotFaithful("it was left out with capture_output=False")
        return msgspec.json.decode(output)

    def _captured(self, captured: dict[str, Any]) -> Any:
        return self._rebuilt(captured["value"], captured.get("shape"), captured.get("masked"))

    def _rebuilt(self, plain: Any, shape: Any, masked: object) -> Any:
        if masked and (shape or MASK.encode() in msgspec.json.encode(plain)):
            self._replay.accept_masked(self._call)
        return self._replay.rebuilder.rebuild(plain, shape) if shape else plain

    def _raise_if_failed(self) -> None:
        original = self._call.step
        if original.status == "success":
            return
        # A fresh copy: rebuilding uses its input up, and the notes are published again.
        captured = original._replay.get("error")
        error = self._captured(captured) if captured else None
        if original.status == "cancelled" and not isinstance(error, KeyboardInterrupt | SystemExit):
            raise self._replay.remember(
                ReplayDivergence(
                    f"In the recording, {self._call} was cancelled before it ended, but the agent "
                    "now waits for its result."
                )
            )
        if not isinstance(error, BaseException) or is_cancellation(error):
            raise NotFaithful(f"of its failure there is only the text ({original.error})")
        raise error

    def _stream(self) -> Any:
        about = self._call.step._replay["stream"] | {"is": self.notes["stream"]["is"]}
        output = self._stored_output()
        plains = about["chunks"] if "chunks" in about else output["items"]
        encoded_notes = [msgspec.json.encode(notes) for notes in about["notes"]]

        def items() -> Iterator[Any]:
            for plain, number in zip(plains, about["note_numbers"], strict=False):
                captured = msgspec.json.decode(encoded_notes[number]) | {"value": plain}
                captured.setdefault("masked", about.get("masked"))
                yield self._checked(lambda: self._captured(captured))  # noqa: B023

        def end() -> Any:
            if about["cut"]:
                raise NotFaithful("the stream was too long to record whole")
            self._raise_if_failed()
            if self._call.step.metadata.get("closed_early"):
                raise self._replay.remember(
                    ReplayDivergence(
                        f"In the recording, the agent left the stream of {self._call} after "
                        f"{len(plains)} items, but now it reads on."
                    )
                )
            return self._captured(about["result"]) if "result" in about else None

        def check_sent(count: int, sent: object) -> None:
            live = sent if sent is None else msgspec.json.decode(self._scope.recording.freeze(sent))
            if lines := describe_difference(about.get("sent", {}).get(str(count)), live):
                problem = f"After item {count}, {self._call} was sent another value: {lines[0]}"
                raise self._replay.remember(ReplayDivergence(problem))

        stream = RecordedItems(items(), lambda: self._checked(end), self._stall, check_sent)
        return self._as_stream(about, stream)

    def _as_stream(self, about: dict[str, Any], items: RecordedItems) -> Any:
        return items if about["is"] == "items" else make_stream(about, items, self._replay.remember)


async def _go() -> None:
    pass
