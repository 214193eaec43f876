"""The one HTTP server: uvicorn on a background loop, driven through its public interface only.

- Signals stay the host program's, since uvicorn handles none off the main thread.
- The sockets are ours. So a taken port raises in the caller, and hanging up is immediate, although
  uvicorn looks at `should_exit` only ten times a second and then takes another 0.1 s.
- Uvicorn's loggers are shared with any uvicorn of the host's, so they are never configured. A
  filter drops what our servers log below the level of an error.
"""

import asyncio
import contextlib
import ipaddress
import logging
import socket
import time
import weakref
from contextvars import ContextVar
from typing import Any, Literal, Self

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from tracebus.concurrency import BackgroundLoop, Signal, Waits

# Room for a burst of connections from a wide map; the system may lower it.
_BACKLOG = 4096
# After its connection is cut, a handler has this long to notice before it is cancelled.
_SECONDS_TO_NOTICE = 0.1

_web_loop = BackgroundLoop("tracebus web")
_in_our_server = ContextVar("tracebus.in_our_server", default=False)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR or not _in_our_server.get()


for _name in ("uvicorn.access", "uvicorn.asgi", "uvicorn.error"):
    logging.getLogger(_name).addFilter(_is_worth_logging)


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach a server that listens on *host*."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class _ListeningSocket(socket.socket):
    """Remembers the connections that it accepts, so that they can be cut."""

    def __init__(self, host: str, port: int) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        super().__init__(family, fileno=bound.detach())
        # Connections inherit this. Without it, each reply waits 40 ms for an acknowledgement.
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connections: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        self._connections.add(connection)
        return connection, address

    def hang_up(self) -> None:
        """Stop listening and cut every connection. Closing the descriptors is left to uvicorn."""
        asyncio.get_running_loop().remove_reader(self)
        for each in (self, *self._connections):
            with contextlib.suppress(OSError):  # It is closed already.
                each.shutdown(socket.SHUT_RDWR)


class BackgroundServer:
    """Serve *app* until `stop`, or the end of the `with` block, whichever loop the caller has.

    Clients can connect once the constructor returns, which raises `OSError` if the address cannot
    be bound. An idle connection is closed after *idle_seconds*. The app gets no lifespan events,
    and must not block: all servers of a process share one loop.

    httptools is the quicker *parser*, but only for known clients: it drops the body of a request
    that offers an upgrade to HTTP/2, as Java's client does.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        idle_seconds: int = 5,
        parser: Literal["h11", "httptools"] = "h11",
    ) -> None:
        self._app = app
        self._handlers: set[asyncio.Task[Any]] = set()
        self._stopping, self._hung_up, self._ended = Signal(), Signal(), Signal()
        self._config = uvicorn.Config(
            self._handle,
            http=parser,
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=idle_seconds,
        )
        loop = _web_loop.get()
        self._socket = _ListeningSocket(host, port)
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"
        loop.spawn(self._serve)

    def hang_up(self) -> Waits:
        """Begin to stop. The wait ends once no client can reach the app, with no polling delay."""
        self._stopping.set()
        return iter([(self._hung_up, None)])

    def stop(self) -> None:
        """Hang up, and block until every handler has ended and every socket is closed."""
        self.hang_up()
        self._ended.wait()

    def wait(self) -> None:
        """Block until another thread calls `stop`, or Ctrl-C."""
        while not self._ended.is_set:
            time.sleep(0.2)  # Waiting on a lock ignores Ctrl-C on Windows.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    async def _serve(self) -> None:
        _in_our_server.set(True)
        server = uvicorn.Server(self._config)
        serving = asyncio.create_task(server.serve([self._socket]))
        serving.add_done_callback(lambda _: self._stopping.set())  # In case it fails.
        try:
            # Starting takes a few turns of the loop, and would undo an earlier hang-up.
            while not (server.started or serving.done()):
                await asyncio.sleep(0)
            await self._stopping.async_wait()
            server.should_exit = True
            self._socket.hang_up()
            self._hung_up.set()
            await asyncio.sleep(_SECONDS_TO_NOTICE)
            for handler in self._handlers:
                handler.cancel()
            await serving
        finally:
            self._socket.close()
            self._hung_up.set()
            self._ended.set()

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = asyncio.current_task()
        assert handler
        self._handlers.add(handler)
        try:
            await self._app(scope, receive, send)
        except asyncio.CancelledError:
            if not self._stopping.is_set:  # Uvicorn would log our cancellation as the app's fault.
                raise
        finally:
            self._handlers.remove(handler)
