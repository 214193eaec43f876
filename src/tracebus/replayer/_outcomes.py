"""Making a recorded call's outcome again: its result, its exception or its stream."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import msgspec
from msgspec import Raw

from tracebus.analysis import describe_difference
from tracebus.concurrency import current_loop, is_cancellation
from tracebus.events import MASK, NOT_RECORDED
from tracebus.recorder import SuppliedReply, is_control_flow
from tracebus.replayer._errors import Remember, ReplayDivergence, ReplayError
from tracebus.replayer._renewing import Renewal
from tracebus.replayer._streams import RecordedItems
from tracebus.replayer._tape import RecordedCall
from tracebus.store import (
    MAX_BODY_BYTES,
    CallRecord,
    HttpRecord,
    RunFolderError,
    StreamRecord,
    stored_json,
)
from tracebus.values import Captured, NotFaithful, Rebuilder, Shape, equal_but_for_masks

# How much longer than in the recording a cancelled call waits to be cancelled again.
_CANCELLATION_MARGIN_SECONDS = 5.0

_decode = msgspec.json.decode


class Outcomes:
    """Serves one replay. With *typed_overrides*, an override gets the recorded result's types."""

    def __init__(self, remember: Remember, renewal: Renewal, *, may_go_live: bool) -> None:
        self._renewal = renewal
        self.remember = remember
        self.typed_overrides = False
        self._may_go_live = may_go_live
        self._rebuilder = Rebuilder(lambda problem: remember(ReplayError(problem)))
        self._warned_of_masking = False

    @contextmanager
    def faithfully(self, call: RecordedCall) -> Iterator[None]:
        """Turn a failure to make *call* again into the replay's error."""
        try:
            yield
        except (NotFaithful, RunFolderError) as why:
            problem = (
                f"The result of {call} was not captured faithfully: {str(why).rstrip('.')}. Give "
                f"it with overrides={{{call.step.step_id}: ...}}, or record a plainer result."
            )
            raise self.remember(ReplayError(problem)) from None

    def result(self, call: RecordedCall, record: CallRecord) -> Any:
        if record.http:
            return self._http_reply(call, record, record.http)
        self._raise_if_failed(call, record)
        if record.result:
            return self._captured(call, record.result)
        output = _decode(self._renewal.of_json(_stored_output(call)))
        plain = output[record.result_key] if record.result_key else output
        return self._rebuilt(call, plain, _result_shape(record), record.masked)

    def _http_reply(
        self, call: RecordedCall, record: CallRecord, http: HttpRecord
    ) -> SuppliedReply:
        def end() -> None:
            if http.left_open or call.step.status == "cancelled":
                raise self._diverged(
                    f"In the recording, the agent left the reply of {call} before its end, but now "
                    "it reads on."
                )

        if call.step.status == "cancelled" and not http.status:
            self._raise_if_failed(call, record)
        if http.too_large:
            raise NotFaithful(f"its reply is larger than {MAX_BODY_BYTES >> 20} MiB")
        if http.upload_not_kept:
            logging.getLogger("tracebus").warning(
                "The upload of %s was not kept, so the replay cannot tell if it has changed.", call
            )
        try:
            chunks = http.chunks(_decode(_stored_output(call)))
        except ValueError as error:
            raise NotFaithful(str(error)) from None
        if not http.base64:
            chunks = self._renewal.of_chunks(chunks, are_events=bool(http.events))
        if record.masked and any(MASK.encode() in chunk for chunk in chunks):
            self._accept_masked(call)
        failure = self._captured(call, record.error) if record.error else None
        if not (http.status or isinstance(failure, BaseException)):
            raise NotFaithful(f"of its failure there is only the text ({call.step.error})")
        if not isinstance(failure, BaseException) or is_cancellation(failure):
            failure = None
        return SuppliedReply(http, chunks, failure, end, lambda: await_cancellation(call))

    def effects(self, call: RecordedCall, record: CallRecord) -> list[tuple[str, Any]]:
        return [(kind, self._captured(call, data)) for kind, data in record.effects]

    def override(self, value: Any, record: CallRecord) -> Any:
        if isinstance(value, BaseException) or (
            inspect.isclass(value) and issubclass(value, BaseException)
        ):
            raise value
        if self.typed_overrides and isinstance(value, dict | list):
            return self._rebuilder.rebuild(value, _result_shape(record))
        return value

    def items(
        self,
        call: RecordedCall,
        record: CallRecord,
        stream: StreamRecord,
        freeze: Callable[[object], Raw],
    ) -> RecordedItems:
        """*freeze* masks a value that the consumer sends, as the live run would."""
        output = _decode(_stored_output(call))
        # Copies, since rebuilding changes them, and the record is published again.
        chunks = None if stream.chunks is None else _decode(msgspec.json.encode(stream.chunks))
        plains = output["items"] if chunks is None else chunks
        self._renewal.change_items(plains)

        def each() -> Iterator[Any]:
            for plain, index in zip(plains, stream.shape_indexes, strict=False):
                entry = stream.item_shapes[index]
                with self.faithfully(call):
                    item = self._rebuilt(call, plain, entry.shape, entry.masked or stream.masked)
                yield item

        def end() -> Any:
            with self.faithfully(call):
                if stream.items_cut:
                    raise NotFaithful("the stream was too long to record whole")
                self._raise_if_failed(call, record)
                if call.step.metadata.get("closed_early"):
                    raise self._diverged(
                        f"In the recording, the agent left the stream of {call} after "
                        f"{len(plains)} items, but now it reads on."
                    )
                return self._captured(call, stream.result) if stream.result else None

        def check_sent(count: int, sent: object) -> None:
            recorded = _decode(stream.sent[count]) if count in stream.sent else None
            live = None if sent is None else _decode(freeze(sent))
            lines = describe_difference(recorded, live)
            if lines and not equal_but_for_masks(recorded, live):
                raise self._diverged(
                    f"After item {count}, {call} was sent another value: {lines[0]}"
                )

        return RecordedItems(each(), end, lambda: await_cancellation(call), check_sent)

    def _raise_if_failed(self, call: RecordedCall, record: CallRecord) -> None:
        step = call.step
        if step.status == "success":
            return
        error = self._captured(call, record.error) if record.error else None
        is_own = isinstance(error, KeyboardInterrupt | SystemExit) or (
            isinstance(error, BaseException) and is_control_flow(error)
        )
        if step.status == "cancelled" and not is_own:
            raise self._diverged(
                f"In the recording, {call} was cancelled before it ended, but the agent now waits "
                "for its result."
            )
        if not isinstance(error, BaseException) or is_cancellation(error):
            raise NotFaithful(f"of its failure there is only the text ({step.error})")
        raise error

    def _diverged(self, problem: str) -> ReplayError:
        return self.remember(ReplayDivergence(problem))

    def _captured(self, call: RecordedCall, captured: Captured) -> Any:
        plain = _decode(self._renewal.of_json(captured.value))
        return self._rebuilt(call, plain, captured.shape, captured.masked)

    def _rebuilt(self, call: RecordedCall, plain: Any, shape: Shape | None, masked: bool) -> Any:
        if masked and (shape or MASK.encode() in msgspec.json.encode(plain)):
            self._accept_masked(call)
        return self._rebuilder.rebuild(plain, shape) if shape else plain

    def _accept_masked(self, call: RecordedCall) -> None:
        problem = f"The result of {call} holds masked text"
        if self._may_go_live:
            raise self.remember(
                ReplayError(
                    f"{problem}, which could reach a live call in place of the real value. Give "
                    f"it with overrides={{{call.step.step_id}: ...}}, or record with less masking."
                )
            )
        if not self._warned_of_masking:
            self._warned_of_masking = True
            logging.getLogger("tracebus").warning(
                "%s, and is replayed so. Later results may be too.", problem
            )


async def await_cancellation(call: RecordedCall) -> None:
    """A call that was cancelled has no result, so it waits for the agent to cancel it again."""
    step = call.step
    if step.status == "cancelled" and not step.metadata.get("control_flow") and current_loop():
        await anyio.sleep((step.duration_ms or 0) / 1000 + _CANCELLATION_MARGIN_SECONDS)


def _stored_output(call: RecordedCall) -> Raw:
    output = stored_json(call.step, "output")
    if output == NOT_RECORDED:
        raise NotFaithful("it was left out with capture_output=False")
    return output


def _result_shape(record: CallRecord) -> Shape | None:
    shape = record.shape
    if shape and record.result_key and shape.members:
        return shape.members.get(record.result_key)
    return shape
