"""The Streamable HTTP transport, as an ASGI app."""

import sys
import warnings
from collections.abc import Iterable

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from ecp._agent import Agent
from ecp._hosts import LoopHost
from ecp._protocol import MAX_MESSAGE_BYTES, Dispatcher, RefusedRequest, parse
from ecp._scenario import Scenarios
from ecp._sigterm import OrderlyExit
from tracebus.concurrency import block, suspend
from tracebus.recorder import PathLike, find_scope
from tracebus.web import BackgroundServer, RequireToken, is_loopback

_JSON = (b"content-type", b"application/json; charset=utf-8")
_ALLOW = (b"allow", b"POST")
_RANGES_WITH_JSON = (b"application/json", b"application/*", b"*/*")


class Endpoint:
    """With no *path*, it answers wherever it is mounted. *host* is the name it was given."""

    def __init__(
        self,
        agent: Agent,
        *,
        path: str | None,
        allowed_origins: Iterable[str] | None,
        reset_on_initialize: bool,
        trace_dir: PathLike | None,
        host: str | None = None,
    ) -> None:
        self.path = path if path is None or path.startswith("/") else f"/{path}"
        self.scenarios = Scenarios(agent.name, trace_dir, None)
        self._host = host
        origins = [allowed_origins] if isinstance(allowed_origins, str) else allowed_origins or ()
        self._origins = {origin.lower().rstrip("/") for origin in origins}
        self._dispatcher = Dispatcher(
            agent,
            self.scenarios,
            LoopHost(apart=host is not None),
            resident=True,
            reset_on_initialize=reset_on_initialize,
        )

    def guarded(self, token: str | None) -> ASGIApp:
        return self if token is None else RequireToken(self, token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._live(receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        try:
            self._check(scope)
            response = await self._dispatcher.answer(parse(await _body(receive)))
            status = 200 if response else 202
        except RefusedRequest as refusal:
            status, response = 400, refusal.response()
        except HTTPException as refused:
            status, response = refused.status_code, None
        body = response.encode() if response else b""
        headers = [(b"content-length", b"%d" % len(body))]
        if body or status == 405:
            headers.append(_JSON if body else _ALLOW)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _check(self, scope: Scope) -> None:
        path = scope["path"]
        if self.path not in (None, path, path.removeprefix(scope.get("root_path", ""))):
            raise HTTPException(404)
        headers = dict(scope["headers"])
        origin = headers.get(b"origin")
        if origin is not None and origin.decode("latin-1").lower() not in self._allowed(scope):
            raise HTTPException(403)
        if scope["method"] != "POST":
            raise HTTPException(405)
        if not _accepts_json(headers.get(b"accept") or b"*/*"):
            raise HTTPException(406)
        if _media_type(headers.get(b"content-type") or b"application/json") != b"application/json":
            raise HTTPException(415)
        length = headers.get(b"content-length", b"0").strip()
        if not length.isdigit():
            raise HTTPException(400)
        if float(length) > MAX_MESSAGE_BYTES:  # int() refuses very long numbers.
            raise HTTPException(413)

    def _allowed(self, scope: Scope) -> set[str]:
        if self._origins:
            return self._origins
        address, port = scope.get("server") or ("localhost", 80)
        host = (self._host or address).lower()
        names = (f"[{host}]" if ":" in host else host, "localhost", "127.0.0.1")
        return {f"http://{name}:{port}" for name in names}

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await suspend(self.scenarios.end(), shield=True)
        await send({"type": "lifespan.shutdown.complete"})


def _media_type(value: bytes) -> bytes:
    return value.partition(b";")[0].strip().lower()


def _accepts_json(accept: bytes) -> bool:
    """The most specific range that covers JSON decides, and a weight of 0 refuses it."""
    ranges = {_media_type(part): part.lower().replace(b" ", b"") for part in accept.split(b",")}
    for name in _RANGES_WITH_JSON:
        if name in ranges:
            _, weighted, weight = ranges[name].partition(b";q=")
            return not weighted or weight.partition(b";")[0].strip(b"0.") != b""
    return False


async def _body(receive: Receive) -> bytearray:
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise HTTPException(400)
        body += message.get("body", b"")
        if len(body) > MAX_MESSAGE_BYTES:
            raise HTTPException(413)
        if not message.get("more_body"):
            return body


def serve(endpoint: Endpoint, host: str, port: int, token: str | None) -> None:
    endpoint.scenarios.outer = find_scope()
    with OrderlyExit():
        try:
            with BackgroundServer(endpoint.guarded(token), host=host, port=port) as server:
                url = endpoint.scenarios.target = f"{server.url}{endpoint.path or '/'}"
                print(f"ECP Streamable HTTP listening on {url}", file=sys.stderr, flush=True)
                if token is None and not is_loopback(host):
                    warnings.warn(
                        f"The agent listens on {host!r} without a token, so anyone who can reach "
                        'this machine can run it. Pass token="..." or host="127.0.0.1".',
                        stacklevel=3,
                    )
                server.wait()
        finally:
            block(endpoint.scenarios.end())
