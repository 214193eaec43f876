"""DSPy's own HTTP client, which writes to sockets itself. It hands out bodies already decoded."""

from typing import Any

from dspy._vendor.lm15.transports import _async, _sync, _types

from tracebus.integrations._hooks import Patches
from tracebus.integrations._http import _answers
from tracebus.integrations._http._client_call import recording_options
from tracebus.integrations._http._exchange import Exchange, start_exchange
from tracebus.integrations._http._outgoing import Outgoing, outgoing
from tracebus.integrations._structure import Function
from tracebus.recorder import SuppliedReply


def install(patches: Patches) -> None:
    patches.wrap(_sync.StdlibTransport, "stream", _recorded)
    patches.wrap(_async.StdlibAsyncTransport, "_do_stream", _recorded_async)


def _outgoing(transport: Any, request: Any) -> Outgoing | None:
    options = recording_options(transport)
    if options is None:
        return None
    return outgoing(request.method, request.url, request.headers, request.body, options)


def _supplied(sent: Outgoing, reply: SuppliedReply) -> tuple[dict[str, Any], list[bytes]]:
    headers, chunks = _answers.wire_form(sent, reply, encode=False)
    head = {"status": reply.record.status, "reason": reply.record.reason, "headers": headers}
    return head | {"http_version": "HTTP/1.1"}, chunks


def _recorded(stream: Function) -> Function:
    def send(transport: Any, request: Any) -> Any:
        sent = _outgoing(transport, request)
        if sent and (reply := _answers.supplied(sent)):
            head, chunks = _supplied(sent, reply)
            body = _answers.supplied_body(chunks, reply)
            return _types.TransportResponse(**head, chunks=body, release=lambda consumed: None)
        exchange = start_exchange(sent) if sent else None
        if exchange is None:
            return stream(transport, request)
        with exchange:
            response = stream(transport, request)
        _watch(response, exchange, exchange.watched)
        return response

    return send


def _recorded_async(stream: Function) -> Function:
    async def release(consumed: bool) -> None:
        pass

    async def send(transport: Any, request: Any) -> Any:
        sent = _outgoing(transport, request)
        if sent and (reply := await _answers.async_supplied(sent)):
            head, chunks = _supplied(sent, reply)
            body = _answers.async_supplied_body(chunks, reply)
            return _types.AsyncTransportResponse(**head, chunks=body, release=release)
        exchange = start_exchange(sent, asynchronous=True) if sent else None
        if exchange is None:
            return await stream(transport, request)
        with exchange:
            response = await stream(transport, request)
        _watch(response, exchange, exchange.async_watched)
        return response

    return send


def _watch(response: Any, exchange: Exchange, watched: Function) -> None:
    release = response._release

    def released(consumed: bool) -> Any:
        exchange.closed()
        return release(consumed)

    exchange.head(response.status, response.reason, response.headers, decoded=True)
    response._chunks, response._release = watched(response._chunks), released
