"""Uvicorn on a thread of its own, leaving the host program's signals and logging alone."""

import asyncio
import contextlib
import ipaddress
import socket
import threading
import weakref
from concurrent.futures import Future
from typing import Any, Self

import httptools
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

# Room for a burst of connections from a wide map; the system may lower it.
_BACKLOG = 4096
# After its connection is cut, a handler has this long to notice before it is cancelled.
_SECONDS_TO_NOTICE = 0.2


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class BackgroundServer:
    """Serve *app* on its own thread and asyncio loop, whichever loop the caller has or lacks.

    The address is bound and served once the constructor returns, which raises `OSError` if it
    cannot be. `stop`, or leaving the `with` block, frees it. Both take about a millisecond.
    With *lifespan*, the app gets ASGI lifespan events. An idle connection is closed after
    *idle_seconds*.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        lifespan: bool = False,
        idle_seconds: int = 5,
    ) -> None:
        config = _Config(
            app,
            http=_Protocol,
            ws="none",
            interface="asgi3",
            lifespan="on" if lifespan else "off",
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=idle_seconds,
        )
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        # Connections inherit this. Without it, each reply waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = listener.getsockname()[1]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

        self._server = _Server(config)
        self._thread = threading.Thread(
            target=self._server.run_on, args=(listener,), name="tracebus-web", daemon=True
        )
        self._thread.start()
        #: The loop that the app runs on.
        self.loop = self._server.ready.result()

    def stop(self, grace: float = 0.0) -> None:
        """Give requests in progress *grace* seconds, cut them off, and join the thread."""
        with contextlib.suppress(RuntimeError):  # The loop is closed: already stopped.
            self.loop.call_soon_threadsafe(self._server.stop, grace)
        self._thread.join()

    def wait(self) -> None:
        """Block until another thread calls `stop`, or Ctrl-C."""
        while self._thread.is_alive():
            self._thread.join(0.5)  # An endless join ignores Ctrl-C on Windows.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()


class _Config(uvicorn.Config):
    def configure_logging(self) -> None:
        """Do nothing: the loggers are shared with any uvicorn that the host program runs."""


class _Protocol(HttpToolsProtocol):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.access_log = False
        self._idle_since: float | None = None

    def data_received(self, data: bytes) -> None:
        self._idle_since = None
        while data:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserError:
                return self.send_400_response("Invalid HTTP request received.")
            except httptools.HttpParserUpgrade as upgrade:
                if not self._should_upgrade():
                    return None
                # Java's client offers HTTP/2 with each request, and the parser then skips the body.
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)

    def _should_upgrade(self) -> bool:
        """Uvicorn leaves such a request alone, so it can be parsed again without the offer."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        start = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)
        fields = (b"%s: %s" % field for field in self.headers if field[0] != b"upgrade")
        return b"\r\n".join([start, *fields, b"", b""])

    def on_response_complete(self) -> None:
        """Leave the idle timer running: one for each request takes a tenth of a quick one."""
        if self.pipeline or self.transport.is_closing():
            return super().on_response_complete()
        self.flow.resume_reading()
        self._idle_since = self.loop.time()
        if self.timeout_keep_alive_task is None:
            self.timeout_keep_alive_handler()

    def timeout_keep_alive_handler(self) -> None:
        self.timeout_keep_alive_task = None
        if self._idle_since is None:
            return
        due = self._idle_since + self.timeout_keep_alive
        if due > self.loop.time():
            self.timeout_keep_alive_task = self.loop.call_at(due, self.timeout_keep_alive_handler)
        else:
            self.transport.close()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        if cycle.scope["method"] == "POST":
            cycle.transport = _HeadWithBody(cycle)  # type: ignore[assignment]
        super()._start_asgi_task(cycle, app)


class _HeadWithBody:
    """A response's transport until its body starts. One packet costs far less than two.

    Only a head that announces a length waits: that of a stream goes out at once.
    """

    __slots__ = ("_cycle", "_head", "_transport")

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle = weakref.proxy(cycle)
        self._transport = cycle.transport
        self._head = b""

    def write(self, data: bytes) -> None:
        if not self._head and self._cycle.expected_content_length:
            self._head = data
        else:
            self._cycle.transport = self._transport
            self._transport.write(self._head + data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class _Server(uvicorn.Server):
    """Replaces the steps that poll ten times a second, which make every stop take 0.2 s."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.ready: Future[asyncio.AbstractEventLoop] = Future()
        self._stopping = asyncio.Event()
        self._grace = 0.0

    def run_on(self, listener: socket.socket) -> None:
        try:
            with listener:
                asyncio.run(self._serve_until_stopped(listener))
        except BaseException as error:
            if self.ready.done():
                raise
            if isinstance(error, SystemExit):  # How uvicorn reports a failed lifespan start-up.
                error = RuntimeError("The app failed to start; see the 'uvicorn.error' log.")
            self.ready.set_exception(error)

    def stop(self, grace: float) -> None:
        self._grace = grace
        self._stopping.set()

    async def _serve_until_stopped(self, listener: socket.socket) -> None:
        self.config.load()
        self.lifespan = self.config.lifespan_class(self.config)
        await self.startup([listener])
        self.ready.set_result(asyncio.get_running_loop())
        await self._stopping.wait()

        loop = asyncio.get_running_loop()
        with contextlib.suppress(NotImplementedError):
            loop.remove_reader(listener)
        # A connection that was just accepted takes three turns of the loop to be registered.
        for _ in range(3):
            await asyncio.sleep(0)
        for server in self.servers:
            server.close()
        await self._wait_for_handlers(self._grace)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await self._wait_for_handlers(_SECONDS_TO_NOTICE)
        await self.lifespan.shutdown()

    async def _wait_for_handlers(self, seconds: float) -> None:
        if self.server_state.tasks and seconds:
            await asyncio.wait(self.server_state.tasks, timeout=seconds)
