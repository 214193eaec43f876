"""A loopback port for an ASGI app, for as long as a run lasts."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

import anyio
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from tracebus.web import BackgroundServer

from .._concurrency import asyncio_loop

# Room for a burst of connections from a wide map; the system may lower it.
_BACKLOG = 4096
# A call that is sent just as an idle connection is closed fails, so none is.
_IDLE_SECONDS = 365 * 24 * 3600


@contextlib.asynccontextmanager
async def listen(app: ASGIApp) -> AsyncIterator[int]:
    """Serve *app* and yield the port. Its handlers must end when their connections do.

    On asyncio they run on this loop, since going through a thread adds half to a call's cost.
    """
    if (loop := asyncio_loop()) is None:
        with BackgroundServer(app, idle_seconds=_IDLE_SECONDS) as background:
            yield background.port
        return

    config = uvicorn.Config(
        app,
        http=HttpToolsProtocol,
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_config=None,
        proxy_headers=False,
        timeout_keep_alive=_IDLE_SECONDS,
    )
    state = ServerState()

    def connection() -> asyncio.Protocol:
        protocol = HttpToolsProtocol(config, state, {}, loop)
        protocol.access_log = False  # The logger is shared with any uvicorn of the host program.
        return protocol

    with socket.create_server(("127.0.0.1", 0)) as listener:
        # Connections inherit this. Without it, each reply waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = await loop.create_server(
            connection, sock=listener, backlog=_BACKLOG, start_serving=False
        )
        try:
            await server.start_serving()
            yield listener.getsockname()[1]
        finally:
            with anyio.CancelScope(shield=True):
                await _stop(server, state)


async def _stop(server: asyncio.Server, state: ServerState) -> None:
    try:
        # A connection that was just accepted takes three turns of the loop to be registered.
        for _ in range(3):
            await asyncio.sleep(0)
    finally:
        server.close()
        for connection in list(state.connections):
            connection.transport.abort()
    await asyncio.sleep(0)
    if state.tasks:
        await asyncio.wait(state.tasks)
