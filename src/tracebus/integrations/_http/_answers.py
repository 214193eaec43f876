"""Asking the interceptor for a request's reply, and putting that into the form of the wire."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from tracebus.integrations._http import _codings
from tracebus.integrations._http._client_call import PastTheClient, current_client_call
from tracebus.integrations._http._credentials import Headers
from tracebus.integrations._http._outgoing import Outgoing
from tracebus.recorder import SuppliedReply, active_interceptor, ask
from tracebus.store import HttpRecord


def supplied(request: Outgoing) -> SuppliedReply | None:
    """None if *request* is to be sent for real. Raises the error that it met before any reply."""
    if not active_interceptor():
        return None
    reply = _known_reply(request)
    if reply is None:
        with _errors_past_the_client():
            answer = None if request.from_exporter else ask(request.call)
            reply = _as_reply(request, answer.result()) if answer else None
    return _served(request, reply)


async def async_supplied(request: Outgoing) -> SuppliedReply | None:
    if not active_interceptor():
        return None
    reply = _known_reply(request)
    if reply is None:
        with _errors_past_the_client():
            answer = None if request.from_exporter else ask(request.call)
            reply = _as_reply(request, await answer.async_result()) if answer else None
    return _served(request, reply)


def is_offline() -> bool:
    interceptor = active_interceptor()
    return interceptor is not None and not interceptor.lets_calls_run


def _known_reply(request: Outgoing) -> SuppliedReply | None:
    """A replay gives a call's last outcome at once. If that failed, so do the client's retries."""
    if request.from_exporter:
        return _plain_reply("application/x-protobuf", []) if is_offline() else None
    call = current_client_call()
    likeness, failure = (call and call.replayed_failure) or (None, None)
    return failure if likeness == request.likeness else None


def _served(request: Outgoing, reply: SuppliedReply | None) -> SuppliedReply | None:
    if call := current_client_call():
        has_failed = reply and (reply.error or reply.record.cut or reply.record.status >= 400)
        call.replayed_failure = (request.likeness, reply) if reply and has_failed else None
    if reply and reply.error and not reply.record.status:
        raise reply.error
    return reply


@contextmanager
def _errors_past_the_client() -> Iterator[None]:
    """A client would take a divergence for a broken connection, and retry it."""
    try:
        yield
    except Exception as error:
        if current_client_call():
            raise PastTheClient(error=error) from None
        raise


def _as_reply(request: Outgoing, value: Any) -> SuppliedReply:
    """*value* may be an override, or the client's own object from a recording of format 1."""
    if isinstance(value, SuppliedReply):
        return value
    call = current_client_call()
    is_data = isinstance(value, dict) or (
        isinstance(value, list) and all(isinstance(item, dict) for item in value)
    )
    if call and call.returns_objects and not is_data:
        raise PastTheClient(value)
    if isinstance(value, str | bytes):
        body = value.encode() if isinstance(value, str) else value
        return _plain_reply("text/plain; charset=utf-8", [body])
    if isinstance(value, list) and request.wire_format:
        return _plain_reply("text/event-stream", [_event(item) for item in value])
    return _plain_reply("application/json", [_json(value)])


def _json(value: object) -> bytes:
    def fields(model: Any) -> Any:
        if not hasattr(model, "model_dump"):
            raise TypeError(f"An HTTP reply cannot be made of this {type(model).__name__}.")
        return model.model_dump(mode="json", by_alias=True, exclude_unset=True)

    return msgspec.json.encode(value, enc_hook=fields)


def _event(item: Any) -> bytes:
    """Anthropic's client ignores an event that has no name."""
    name = item.get("type") if isinstance(item, dict) else getattr(item, "type", None)
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + _json(item) + b"\n\n"


def _plain_reply(content_type: str, chunks: list[bytes]) -> SuppliedReply:
    return SuppliedReply(HttpRecord(200, "OK", [("content-type", content_type)]), chunks)


def wire_form(
    request: Outgoing, reply: SuppliedReply, *, encode: bool = True
) -> tuple[Headers, list[bytes]]:
    """Headers and chunks that agree with each other, though masking may have changed the body.

    Without *encode*, the library expects the body with its content encoding taken off.
    """
    record, chunks = reply.record, reply.chunks
    if request.method == "HEAD" or record.status == 304:
        return record.headers, []
    changes: dict[str, str | None] = {}
    if record.decoded and encode:
        coding = next(value for name, value in record.headers if name.lower() == "content-encoding")
        if _codings.can_encode(coding) and not record.left_open:
            chunks = list(_codings.encoded(chunks, coding, whole=not (record.cut or reply.error)))
        else:
            changes["content-encoding"] = None
    if encode or not record.decoded:
        changes["content-length"] = str(sum(map(len, chunks)) + record.missing)
    headers = ((name, changes.get(name.lower(), value)) for name, value in record.headers)
    return [(name, value) for name, value in headers if value is not None], chunks


def head_bytes(text: str) -> bytes:
    """A record holds the bytes of a reply's head as Latin-1, which can spell any."""
    return text.encode("latin-1", "replace")


def raw_headers(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(head_bytes(name), head_bytes(value)) for name, value in headers]


def reach_end(reply: SuppliedReply, *, library_notices_cut: bool = False) -> None:
    """The caller reads past the last chunk. Raises what the recording has in place of more."""
    if reply.error:
        raise reply.error
    if reply.record.cut and not library_notices_cut:
        raise ConnectionError("The connection closed in mid-reply.")
    if reply.end:
        reply.end()


async def async_reach_end(reply: SuppliedReply) -> None:
    if reply.before_end:
        await reply.before_end()
    reach_end(reply)


def supplied_body(chunks: list[bytes], reply: SuppliedReply) -> Iterator[bytes]:
    yield from chunks
    reach_end(reply)


async def async_supplied_body(chunks: list[bytes], reply: SuppliedReply) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk
    await async_reach_end(reply)
