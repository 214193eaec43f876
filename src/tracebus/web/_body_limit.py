"""Refusing requests that are too large. Starlette does that only in its latest releases."""

from collections import deque

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class LimitBody:
    """Answer 413 to a request with more than *max_bytes*. *app* is called once the body is in."""

    def __init__(self, app: ASGIApp, max_bytes: int) -> None:
        self._app = app
        self._max_bytes = max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        declared = int(Headers(scope=scope).get("content-length", 0))
        messages = None if declared > self._max_bytes else await self._read_body(receive)
        if messages is None:
            return await PlainTextResponse("Content Too Large", 413)(scope, receive, send)

        async def receive_again() -> Message:
            return messages.popleft() if messages else await receive()

        await self._app(scope, receive_again, send)

    async def _read_body(self, receive: Receive) -> deque[Message] | None:
        """None as soon as it is too large."""
        messages: deque[Message] = deque()
        size = 0
        while not messages or messages[-1].get("more_body"):
            messages.append(await receive())
            size += len(messages[-1].get("body", b""))
            if size > self._max_bytes:
                return None
        return messages
