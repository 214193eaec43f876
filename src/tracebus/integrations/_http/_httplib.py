"""``http.client``, on which urllib3 and ``urllib.request`` stand.

Both read a reply from its file, past ``HTTPResponse``'s methods. So a recording watches that file,
and a replay gives them a socket whose file holds the recorded reply.
"""

import http.client
import io
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from tracebus.integrations._hooks import Patches
from tracebus.integrations._http import _answers
from tracebus.integrations._http._exchange import Exchange, start_exchange
from tracebus.integrations._http._outgoing import Outgoing
from tracebus.recorder import SuppliedReply

_awaited: ContextVar[Exchange | None] = ContextVar("tracebus.httplib_exchange", default=None)


def install(patches: Patches) -> None:
    def hooked(begin: Callable[..., None]) -> Callable[..., None]:
        def begin_and_watch(response: Any) -> None:
            begin(response)
            if isinstance(getattr(response.fp, "raw", None), _SuppliedFile):
                response.will_close = True  # No pool may keep our socket.
            elif (exchange := _awaited.get()) and not isinstance(response.fp, _WatchedFile):
                exchange.head(response.status, response.reason, response.headers.items())
                response.fp = _WatchedFile(response, exchange)

        return begin_and_watch

    patches.wrap(http.client.HTTPResponse, "begin", hooked)


def send_recorded(request: Outgoing | None, send: Callable[[], Any]) -> Any:
    exchange = start_exchange(request) if request else None
    if exchange is None:
        return send()
    token = _awaited.set(exchange)
    try:
        with exchange:
            return send()
    finally:
        _awaited.reset(token)


class _WatchedFile:
    """Tells the exchange of each byte of the body that is read, without the chunks' framing."""

    def __init__(self, response: Any, exchange: Exchange) -> None:
        self._file = response.fp
        self._exchange = exchange
        self._chunked = response.chunked
        # Of the body, or of the current chunk. None if the body lasts until the connection closes.
        self._bytes_left: int | None = 0 if response.chunked else response.length
        self._size_line = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int | None = -1) -> bytes:
        data: bytes = self._from_file(self._file.read, size)
        self._saw(data, at_end=size is None or size < 0 or len(data) < size)
        return data

    def read1(self, size: int = -1) -> bytes:
        data: bytes = self._from_file(self._file.read1, size)
        self._saw(data, at_end=bool(size) and not data)
        return data

    def readline(self, size: int | None = -1) -> bytes:
        data: bytes = self._from_file(self._file.readline, size)
        self._saw(data, at_end=len(data) != size and not data.endswith(b"\n"))
        return data

    def readinto(self, buffer: Any) -> int:
        count: int = self._from_file(self._file.readinto, buffer)
        view = memoryview(buffer).cast("B")
        self._saw(bytes(view[:count]), at_end=count < len(view))
        return count

    def close(self) -> None:
        try:
            self._file.close()
        finally:
            self._exchange.closed()

    def _from_file(self, read: Callable[[Any], Any], argument: object) -> Any:
        try:
            return read(argument)
        except BaseException as error:
            self._exchange.broke(error)
            raise

    def _saw(self, data: bytes, *, at_end: bool) -> None:
        exchange = self._exchange
        if self._chunked:
            self._saw_chunked(data)
        else:
            exchange.add(data)
            if self._bytes_left is not None:
                self._bytes_left -= len(data)
            if self._bytes_left == 0 or (at_end and self._bytes_left is None):
                exchange.ended()
        if at_end:
            exchange.cut()

    def _saw_chunked(self, data: bytes) -> None:
        while data and not self._exchange.is_over:
            if self._bytes_left:
                piece, data = data[: self._bytes_left], data[self._bytes_left :]
                self._bytes_left -= len(piece)
                self._exchange.add(piece)
                continue
            text, newline, data = data.partition(b"\n")
            self._size_line += text
            if newline:
                self._start_chunk(self._size_line.partition(b";")[0].strip())
                self._size_line = b""

    def _start_chunk(self, size: bytes) -> None:
        if not size:  # The line break after the chunk before.
            return
        try:
            self._bytes_left = int(size, 16)
        except ValueError:
            return self._exchange.cut()
        if self._bytes_left == 0:
            self._exchange.ended()


class SuppliedSocket:
    """Takes a request, and gives *reply*."""

    def __init__(self, request: Outgoing, reply: SuppliedReply) -> None:
        self._file = _SuppliedFile(_on_the_wire(request, reply))

    def makefile(self, *args: object, **kwargs: object) -> io.BufferedReader:
        return io.BufferedReader(self._file)

    def _ignore(self, *args: object) -> None:
        pass

    sendall = settimeout = shutdown = close = _ignore


def _on_the_wire(request: Outgoing, reply: SuppliedReply) -> Iterator[bytes]:
    record = reply.record
    headers, chunks = _answers.wire_form(request, reply)
    lines = [f"HTTP/1.1 {record.status} {record.reason}", *map(": ".join, headers), "", ""]
    yield _answers.head_bytes("\r\n".join(lines))
    chunked = any(
        (name.lower(), value.lower()) == ("transfer-encoding", "chunked") for name, value in headers
    )
    for chunk in filter(None, chunks):
        yield b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunked else chunk
    _answers.reach_end(reply, library_notices_cut=True)
    if chunked and not record.cut:
        yield b"0\r\n\r\n"


class _SuppliedFile(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(unread))
        buffer[:count], self._unread = unread[:count], unread[count:]
        return count
