"""httpx and httpx2. Every request, redirects included, goes to ``_transport_for_url``'s result."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from tracebus.integrations._hooks import Patches
from tracebus.integrations._http import _answers
from tracebus.integrations._http._client_call import current_client_call, recording_options
from tracebus.integrations._http._exchange import Exchange, start_exchange
from tracebus.integrations._http._outgoing import Outgoing, outgoing
from tracebus.recorder import StepOptions, SuppliedReply
from tracebus.store import MAX_BODY_BYTES

# These call an application in this process, whose own steps are what matters.
_IN_PROCESS = frozenset(("ASGITransport", "WSGITransport", "_TestClientTransport"))


def install(patches: Patches) -> None:
    httpx = sys.modules[patches.module]
    if httpx.Client.__module__.partition(".")[0] != patches.module:
        return  # httpx2 can be made to answer to both names.
    library = _Library(httpx)

    def hooked(find: Callable[..., Any]) -> Callable[..., Any]:
        def transport_for_url(client: Any, url: Any) -> Any:
            transport, options = find(client, url), recording_options(client)
            if options is None:
                return transport
            if type(transport).__name__ in _IN_PROCESS:
                call = current_client_call()
                if not (call and call.options):  # Unless its client was instrumented by name.
                    return transport
            return _RecordingTransport(library, transport, options)

        return transport_for_url

    patches.wrap(httpx.Client, "_transport_for_url", hooked)
    patches.wrap(httpx.AsyncClient, "_transport_for_url", hooked)


class _Library:
    """httpx checks a body's class, so ours must derive from those of the library in use."""

    def __init__(self, httpx: Any) -> None:
        streams = (httpx.SyncByteStream, httpx.AsyncByteStream)
        self.watched_body = type("WatchedBody", (_WatchedBody, *streams), {})
        self.supplied_body = type("SuppliedBody", (_SuppliedBody, *streams), {})
        self.response = httpx.Response


class _RecordingTransport:
    def __init__(self, library: _Library, transport: Any, options: StepOptions) -> None:
        self._library = library
        self._transport = transport
        self._options = options

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def handle_request(self, request: Any) -> Any:
        sent = self._outgoing(request)
        if sent and (reply := _answers.supplied(sent)):
            return self._response(sent, reply)
        exchange = start_exchange(sent) if sent else None
        if exchange is None:
            return self._transport.handle_request(request)
        with exchange:
            return self._watched(self._transport.handle_request(request), exchange)

    async def handle_async_request(self, request: Any) -> Any:
        sent = self._outgoing(request)
        if sent and (reply := await _answers.async_supplied(sent)):
            return self._response(sent, reply)
        exchange = start_exchange(sent, asynchronous=True) if sent else None
        if exchange is None:
            return await self._transport.handle_async_request(request)
        with exchange:
            return self._watched(await self._transport.handle_async_request(request), exchange)

    def _outgoing(self, request: Any) -> Outgoing | None:
        headers, body = request.headers.raw, _body_of(request)
        return outgoing(request.method, str(request.url), headers, body, self._options)

    def _watched(self, response: Any, exchange: Exchange) -> Any:
        content = getattr(response, "_content", None)  # A mock's reply has been read already.
        reason = response.extensions.get("reason_phrase") or response.reason_phrase.encode()
        is_read = content is not None
        exchange.raw_head(response.status_code, reason, response.headers.raw, decoded=is_read)
        if content is None:
            response.stream = self._library.watched_body(response.stream, exchange)
        else:
            exchange.add(content)
            exchange.ended()
        return response

    def _response(self, sent: Outgoing, reply: SuppliedReply) -> Any:
        headers, chunks = _answers.wire_form(sent, reply)
        return self._library.response(
            reply.record.status,
            headers=_answers.raw_headers(headers),
            stream=self._library.supplied_body(chunks, reply),
            extensions={"reason_phrase": _answers.head_bytes(reply.record.reason)},
        )


def _body_of(request: Any) -> bytes | None:
    content: bytes | None = getattr(request, "_content", None)
    stream = request.stream
    if content is not None or type(stream).__name__ == "ByteStream":  # The latter after a redirect.
        return b"".join(stream) if content is None else content
    if type(stream).__name__ != "MultipartStream":
        return None
    # Each reading of a form starts its files from their beginning.
    files = [field.file for field in stream.fields if hasattr(field, "file")]
    size = request.headers.get("content-length", "")
    try:
        repeatable = all(isinstance(file, bytes | str) or file.seekable() for file in files)
        return b"".join(stream) if repeatable and int(size) <= MAX_BODY_BYTES else None
    except Exception:  # If it matters, the request itself will meet it.
        return None


class _WatchedBody:
    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream = stream
        self._exchange = exchange

    def __iter__(self) -> Iterator[bytes]:
        return self._exchange.watched(self._stream)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._exchange.async_watched(self._stream)

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            self._exchange.closed()

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            self._exchange.closed()
        await self._exchange.written()

    def __del__(self) -> None:
        self._exchange.closed()


class _SuppliedBody:
    def __init__(self, chunks: list[bytes], reply: SuppliedReply) -> None:
        self._chunks = chunks
        self._reply = reply

    def __iter__(self) -> Iterator[bytes]:
        return _answers.supplied_body(self._chunks, self._reply)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return _answers.async_supplied_body(self._chunks, self._reply)
