"""Serving an agent over stdio or HTTP."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ecp import _stdio
from ecp._agent import Agent
from ecp._protocol import JSON_RPC_VERSION, PROTOCOL_VERSION, VERSION_UNSUPPORTED_CODE
from tracebus.recorder import PathLike

if TYPE_CHECKING:
    from starlette.types import ASGIApp

__all__ = [
    "JSON_CONTENT_TYPE",
    "JSON_RPC_VERSION",
    "PROTOCOL_VERSION",
    "VERSION_UNSUPPORTED_CODE",
    "aserve",
    "asgi_app",
    "serve",
    "serve_http",
]

JSON_CONTENT_TYPE = "application/json"


def serve(agent_instance: object, *, trace_dir: PathLike | None = None) -> None:
    """Answer requests from stdin on stdout, until the end of input.

    Plain hooks run on this thread, and async ones on a loop that keeps running between requests.
    Meanwhile the rest of the program finds stdin empty, and what it prints goes to stderr.

    Each request is recorded as a step of the current run. With none, each scenario is a run of its
    own, which is written under *trace_dir* or ``TRACEBUS_DIR`` if either is set.
    """
    _stdio.serve(Agent(agent_instance), trace_dir)


async def aserve(agent_instance: object, *, trace_dir: PathLike | None = None) -> None:
    """Like :func:`serve`, with async hooks on the caller's asyncio or trio loop.

    Plain hooks run on another thread. Cancelling this gives the standard streams back.
    """
    await _stdio.aserve(Agent(agent_instance), trace_dir)


def serve_http(
    agent_instance: object,
    host: str = "127.0.0.1",
    port: int = 8765,
    path: str = "/ecp",
    allowed_origins: Iterable[str] | None = None,
    *,
    token: str | None = None,
    reset_on_initialize: bool = False,
    trace_dir: PathLike | None = None,
) -> None:
    """Answer POST requests at *path* until Ctrl-C or SIGTERM. Steps may overlap.

    *allowed_origins* are the ``Origin`` headers to accept, in place of the server's own address.
    With *token*, a request needs ``Authorization: Bearer TOKEN``. With *reset_on_initialize*, the
    reset hook runs at the start of each scenario. *trace_dir* is as for :func:`serve`.
    """
    from ecp import _http

    endpoint = _http.Endpoint(
        Agent(agent_instance),
        host=host,
        path=path,
        allowed_origins=allowed_origins,
        reset_on_initialize=reset_on_initialize,
        trace_dir=trace_dir,
    )
    _http.serve(endpoint, host, port, token)


def asgi_app(
    agent_instance: object,
    *,
    path: str | None = None,
    allowed_origins: Iterable[str] | None = None,
    token: str | None = None,
    reset_on_initialize: bool = False,
    trace_dir: PathLike | None = None,
) -> "ASGIApp":
    """What :func:`serve_http` serves, to mount in an app. With no *path*, it answers at any.

    Async hooks run on that app's loop, and plain ones on threads.
    """
    from ecp import _http

    endpoint = _http.Endpoint(
        Agent(agent_instance),
        path=path,
        allowed_origins=allowed_origins,
        reset_on_initialize=reset_on_initialize,
        trace_dir=trace_dir,
    )
    return endpoint.guarded(token)
