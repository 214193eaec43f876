"""aiohttp, through a middleware that lies inside all of the program's own."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import aiohttp
from aiohttp.http import HttpVersion11, RawResponseMessage
from multidict import CIMultiDict, CIMultiDictProxy

from tracebus.integrations._hooks import Patches
from tracebus.integrations._http import _answers
from tracebus.integrations._http._client_call import as_client_call, recording_options
from tracebus.integrations._http._exchange import Exchange, start_exchange
from tracebus.integrations._http._outgoing import Outgoing, outgoing
from tracebus.recorder import StepOptions, SuppliedReply
from tracebus.store import MAX_BODY_BYTES

_READ_BUFFER_BYTES = 2**16


def install(patches: Patches) -> None:
    if "middlewares" not in inspect.signature(aiohttp.ClientSession.__init__).parameters:
        raise NotImplementedError("it takes aiohttp 3.12 or later")
    patches.wrap(aiohttp.ClientSession, "_request", _with_middleware)
    patches.wrap(aiohttp.ClientSession, "_request", as_client_call)  # It retries a stale socket.


def _with_middleware(request: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def send(session: Any, *args: Any, **kwargs: Any) -> Any:
        if options := recording_options():
            own, decodes = kwargs.get("middlewares"), kwargs.get("auto_decompress")
            decodes = session.auto_decompress if decodes is None else decodes
            own = session._middlewares if own is None else own
            kwargs["middlewares"] = (*(own or ()), partial(_middleware, options, decodes))
        return await request(session, *args, **kwargs)

    return send


async def _middleware(
    options: StepOptions, decodes: bool, request: Any, send: Callable[[Any], Awaitable[Any]]
) -> Any:
    body = await _body_of(request)
    sent = outgoing(request.method, str(request.url), request.headers.items(), body, options)
    if sent and (reply := await _answers.async_supplied(sent)):
        return await _response(request, sent, reply, decodes)
    exchange = start_exchange(sent, asynchronous=True) if sent else None
    if exchange is None:
        return await send(request)
    with exchange:
        response = await send(request)
    reason = (response.reason or "").encode(errors="surrogateescape")
    exchange.raw_head(response.status, reason, response.raw_headers, decoded=decodes)
    _watch(response.content, exchange)
    return response


async def _body_of(request: Any) -> bytes | None:
    body = request.body
    if isinstance(body, bytes):
        return body
    # Only a payload that knows its size can be read twice.
    can_peek = body.size is not None and body.size <= MAX_BODY_BYTES
    return await body.as_bytes() if can_peek else None


def _watch(reader: Any, exchange: Exchange) -> None:
    """The parser and the caller both hold *reader* by now, so it is changed in place."""
    for data in getattr(reader, "_buffer", ()):
        exchange.add(data)
    if reader.is_eof():
        return exchange.ended()
    interruptions: list[BaseException] = []  # A caller may read on after its own timeout.

    def failed(error: BaseException) -> None:
        is_release = error is aiohttp.client_reqrep._CONNECTION_CLOSED_EXCEPTION
        if is_release and not interruptions:
            return exchange.closed()
        exchange.keep_only(reader._cursor)  # The reader raises before it gives what it holds.
        exchange.broke(interruptions[0] if is_release else error)

    class WatchedReader(type(reader)):  # type: ignore[misc]
        __slots__ = ()

        def feed_data(self, data: bytes, *args: Any) -> Any:
            exchange.add(bytes(data))
            return super().feed_data(data, *args)

        def feed_eof(self) -> None:
            exchange.ended()
            super().feed_eof()

        def set_exception(self, error: BaseException, *args: Any) -> None:
            failed(error)
            super().set_exception(error, *args)

        async def _wait(self, caller: str) -> None:
            interruptions.clear()
            try:
                await super()._wait(caller)
            except BaseException as error:
                interruptions.append(error)
                raise

    if reader.exception():
        return failed(reader.exception())
    reader.__class__ = WatchedReader


async def _response(request: Any, sent: Outgoing, reply: SuppliedReply, decodes: bool) -> Any:
    headers, chunks = _answers.wire_form(sent, reply, encode=not decodes)
    raw_headers = _answers.raw_headers(headers)
    head = RawResponseMessage(
        version=HttpVersion11,
        code=reply.record.status,
        reason=_text(_answers.head_bytes(reply.record.reason)),
        headers=CIMultiDictProxy(CIMultiDict((_text(k), _text(v)) for k, v in raw_headers)),
        raw_headers=tuple(raw_headers),
        should_close=True,
        compression=None,
        upgrade=False,
        chunked=False,
    )
    settings = {
        "writer": None,
        "continue100": None,
        "timer": None,
        "request_info": request.request_info,
        "traces": request._traces,
        "loop": request.loop,
        "session": request._session,
    }
    if "stream_writer" in inspect.signature(aiohttp.ClientResponse.__init__).parameters:
        settings["stream_writer"] = SimpleNamespace(output_size=0)
    response = request.response_class(request.method, request.original_url, **settings)
    return await response.start(_SuppliedConnection(head, chunks, reply))


def _text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")  # As aiohttp's parser does.


class _SuppliedConnection:
    """As much of a connection, and of its protocol, as a response and its reader use."""

    transport = None
    upgraded = False

    def __init__(self, head: RawResponseMessage, chunks: list[bytes], reply: SuppliedReply) -> None:
        self.protocol = self
        self._message = (head, _SuppliedReader(self, chunks, reply))

    async def read(self) -> tuple[RawResponseMessage, aiohttp.StreamReader]:
        return self._message

    def add_callback(self, on_release: Callable[[], None]) -> None:
        on_release()  # It stops the request's timer. A recorded timeout is raised by the reader.

    def _ignore(self, **kwargs: object) -> None:
        pass

    release = close = pause_reading = resume_reading = _ignore


class _SuppliedReader(aiohttp.StreamReader):
    """A chunk arrives whenever the caller would wait for one."""

    def __init__(self, protocol: Any, chunks: list[bytes], reply: SuppliedReply) -> None:
        super().__init__(protocol, _READ_BUFFER_BYTES)
        self._chunks = filter(None, chunks)
        self._reply = reply

    async def _wait(self, func_name: str) -> None:
        if chunk := next(self._chunks, None):
            self.begin_http_chunk_receiving()
            self.feed_data(chunk)
            self.end_http_chunk_receiving()
        else:
            await _answers.async_reach_end(self._reply)
            self.feed_eof()
