"""One request that is really sent, and its step.

- The library's hook reports what the caller sees, as it sees it. Nothing here reads, holds back or
  changes a byte, and nothing raises into the caller.
- The body is only collected while it arrives. It is parsed once, when the exchange is over.
- The first of ``ended``, ``closed``, ``cut`` and ``broke`` counts, and later reports do not.
"""

import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from types import TracebackType

from msgspec import Raw
from msgspec.structs import replace

from tracebus.events import ErrorInfo
from tracebus.integrations._http import _codings, _reading
from tracebus.integrations._http._client_call import current_client_call, suppressed
from tracebus.integrations._http._outgoing import Outgoing
from tracebus.recorder import OpenStep, begin
from tracebus.store import MAX_BODY_BYTES, HttpRecord
from tracebus.values import describe_error

_LONGEST_QUOTED_BODY = 300
# Clients and their callers stop reading at these events, so they never see the body end.
_LAST_EVENT = re.compile(rb'(data: \[DONE\]|"type": ?"message_stop" *\})\s*\Z')


def start_exchange(request: Outgoing, *, asynchronous: bool = False) -> "Exchange | None":
    """None if the request is no step."""
    if request.from_exporter:
        return None
    client_call = current_client_call()
    before: Exchange | None = client_call.latest if client_call else None
    retry_of = before.followed_by(request) if before else None
    step = begin(request.call)
    if step is None:
        return None
    exchange = Exchange(request, step, asynchronous)
    if retry_of:
        step.metadata["retry_of"] = retry_of
    if client_call:
        client_call.latest, exchange.may_be_retried = exchange, True
    return exchange


class Exchange:
    """``with exchange:`` surrounds the sending, until the reply's head has come."""

    may_be_retried = False
    is_over = False
    _announced: int | None = None  # The size that the head gives for the body.
    _content_type = ""
    _coding = ""
    _size = 0
    _reached_end = False
    _is_read = False
    _cancelled = False
    _error: ErrorInfo | None = None

    def __init__(self, request: Outgoing, step: OpenStep, asynchronous: bool) -> None:
        self._request = request
        self._step = step
        self._asynchronous = asynchronous
        self._chunks: list[bytes] = []
        self._record = HttpRecord(upload_not_kept=request.upload_not_kept)
        assert step.record
        self._call_record = step.record
        step.record.http = self._record
        step.complete = self._read
        if request.wire_format:
            step.metadata["url"] = request.url

    def __enter__(self) -> None:
        self._token = suppressed.set(True)  # One HTTP library may send through another.

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        suppressed.reset(self._token)
        if error:
            self.broke(error)

    def raw_head(
        self, status: int, reason: bytes, headers: Iterable[tuple[bytes, bytes]], *, decoded: bool
    ) -> None:
        texts = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]
        self.head(status, reason.decode("latin-1"), texts, decoded=decoded)

    def head(
        self, status: int, reason: str, headers: Iterable[tuple[str, str]], *, decoded: bool = False
    ) -> None:
        """With *decoded*, the library takes the body out of its content encoding before us."""
        self._step.note_chance()
        record = self._record
        record.status, record.reason = int(status), reason
        record.headers = self._request.credentials.kept_headers(headers)
        named = {name.lower(): value for name, value in record.headers}
        self._content_type = named.get("content-type", "").lower()
        coding, length = named.get("content-encoding", ""), named.get("content-length", "")
        record.decoded = decoded and bool(coding)
        self._coding = "" if decoded else coding
        if length.isdecimal() and not (record.decoded or "transfer-encoding" in named):
            self._announced = int(length)
        if self._request.method == "HEAD" or status in (204, 304) or self._announced == 0:
            self._announced = None
            self.ended()
        else:
            self._step.recording.before_end[self._close_if_unread] = True

    def add(self, data: bytes) -> None:
        self._size += len(data)
        if self._size <= MAX_BODY_BYTES and not self.is_over:
            self._chunks.append(data)

    def watched(self, body: Iterable[bytes]) -> Iterator[bytes]:
        """The chunks of *body*, each of which is reported, as is the way in which it ends."""
        try:
            for chunk in body:
                self.add(chunk)
                yield chunk
        except GeneratorExit:
            raise
        except BaseException as error:
            self.broke(error)
            raise
        self.ended()

    async def async_watched(self, body: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        chunks = aiter(body)
        try:
            async for chunk in chunks:
                self.add(chunk)
                yield chunk
        except GeneratorExit:
            if hasattr(chunks, "aclose"):  # Whoever closes us would have closed that.
                await chunks.aclose()
            raise
        except BaseException as error:
            self.broke(error)
            raise
        self.ended()

    def keep_only(self, size: int) -> None:
        """The caller will never be given more than the first *size* bytes."""
        if size < self._size and not self.is_over:
            self._chunks, self._size = [b"".join(self._chunks)[:size]], size

    def ended(self) -> None:
        if not self.is_over:
            self._reached_end = True
            self._conclude()

    def closed(self) -> None:
        """The caller is done with the reply."""
        if not self.is_over:
            self._conclude()

    def cut(self) -> None:
        """The connection closed before the body's end, and the library will raise about it."""
        if not self.is_over:
            self._record.cut = True
            self._error = ErrorInfo("IncompleteRead", "The connection closed in mid-reply.", "", "")
            self._conclude()

    def broke(self, error: BaseException) -> None:
        if not self.is_over:
            self._cancelled = not isinstance(error, Exception)
            self._step.guarded(self._keep_error, error)
            self._conclude()

    async def written(self) -> None:
        await self._step.written()

    def followed_by(self, request: Outgoing) -> int | None:
        """The client sends *request* next. Returns this step's id if that is its retry."""
        has_failed = self._record.status >= 400 or self._error is not None
        if not (has_failed and request.likeness == self._request.likeness):
            self.was_last_attempt(None)
            return None
        self.closed()
        self._step.phase = "retry"
        self._finish("retry")
        return self._step.step_id

    def was_last_attempt(self, raised: BaseException | None) -> None:
        """What the client has *raised* says more to a reader than a status code does."""
        was_waiting, self.may_be_retried = self.is_over and self._error, False
        if was_waiting and isinstance(raised, Exception):
            self._error = self._described(raised)
        if was_waiting:
            self._finish("failure")

    def _close_if_unread(self) -> None:
        """At the run's end. An ``HTTPError`` or a variable may keep such a reply open for ever."""
        is_unread = not (self._size or _reading.is_stream_of_lines(self._content_type))
        if is_unread or _LAST_EVENT.search(b"".join(self._chunks[-64:])[-64:]):
            self.closed()

    def _keep_error(self, error: BaseException) -> None:
        captured = self._step.recording.capture(error)
        value = Raw(self._request.credentials.out_of(bytes(captured.value)))
        self._call_record.error = replace(captured, value=value)
        self._error = self._described(error)

    def _described(self, error: BaseException) -> ErrorInfo:
        info, clean = describe_error(error, self._step.recording.masking), self._request.credentials
        message, traceback = map(clean.out_of_text, (info.message, info.traceback))
        return replace(info, message=message, traceback=traceback)

    def _conclude(self) -> None:
        self.is_over = True
        step = self._step
        step.recording.before_end.pop(self._close_if_unread, None)
        step.stop_clock()
        step.guarded(self._read)
        if self._cancelled:
            self._finish("cancelled")
        elif self._error is None:
            self._finish("success")
        elif not self.may_be_retried:
            self._finish("failure")

    def _finish(self, status: str) -> None:
        self._step.finish(status, self._error, wait=not self._asynchronous)

    def _read(self) -> None:
        """Give the step its outcome. At the process's exit, the step calls this itself."""
        step, record, request = self._step, self._record, self._request
        if self._is_read or not record.status:
            return
        self._is_read = True
        body = self._body()
        reply = _reading.read(request, record.status, self._content_type, body)
        step.metadata |= reply.metadata
        if request.wire_format:
            step.take_model_and_usage(reply.model, reply.usage)
        if self._error is None:
            self._error = self._reported_failure(reply.failure, body)
            has_all = self._reached_end or self._size == self._announced
            record.left_open = not (has_all or _LAST_EVENT.search(body[-64:]))
        if record.left_open:
            step.metadata["closed_early"] = True
        if record.too_large:
            step.metadata["not_kept"] = f"a reply of more than {MAX_BODY_BYTES >> 20} MiB"
        recording = step.recording
        if recording.path or recording.channel.has_receivers:
            if any("=" in value or len(value) > 40 for _, value in record.headers):
                record.headers = [(name, recording.text(value)) for name, value in record.headers]
            if request.call.options.capture_output:
                kept = _reading.keep(
                    request, record, self._content_type, body, reply.output, recording.masking
                )
                step.output_json = kept.value
                self._call_record.masked |= kept.masked

    def _body(self) -> bytes:
        record, body = self._record, b"".join(self._chunks)
        self._chunks = []
        record.missing = max(0, (self._announced or 0) - self._size)
        if body and self._coding and (plain := _codings.decoded(body, self._coding)) is not None:
            body, record.decoded = plain, True
        record.too_large = max(self._size, len(body)) > MAX_BODY_BYTES
        if record.too_large:
            return b""
        clean = self._request.credentials.out_of(body)
        self._call_record.masked = clean != body
        return clean

    def _reported_failure(self, in_body: str | None, body: bytes) -> ErrorInfo | None:
        status = self._record.status
        if status < 400:
            return ErrorInfo("ModelError", in_body, "", "") if in_body else None
        message = f"{status} {self._record.reason}".rstrip()
        if body and self._request.call.options.capture_output:
            text = self._step.recording.text(body[:65536].decode(errors="replace"))
            message += f": {text[:_LONGEST_QUOTED_BODY]}"
        return ErrorInfo("HTTPError", message, "", "")
