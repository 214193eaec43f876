"""A run for each HTTP request of an ASGI application."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from tracebus.concurrency import can_await, is_cancellation, suspend
from tracebus.recorder import find_scope, session, session_settings

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]

_BODY_MESSAGES = ("http.response.body", "http.response.pathsend", "http.response.zerocopysend")


class ASGIMiddleware:
    """Gives each HTTP request a run of its own, which lasts until a streamed body has ended.

    Add it with ``app.add_middleware(tracebus.ASGIMiddleware)``, or wrap any ASGI *app* in it. A run
    is a failure if the application raises, also in the middle of a stream, or answers with a status
    of 500 or more. It is ``stopped`` if the client leaves before the end.

    *only* chooses the requests to record, by their ASGI scope:
    ``only=lambda scope: scope["path"] != "/health"``. *session_options* are those of
    :func:`session`. The method and the path are added to the run's metadata.
    """

    def __init__(
        self,
        app: Application,
        *,
        only: Callable[[Message], bool] | None = None,
        **session_options: Any,
    ) -> None:
        session_settings(**session_options)  # Refuses a mistake now, and not at the first request.
        self.app = app
        self._only = only
        self._metadata = session_options.pop("metadata", None) or {}
        self._options = session_options

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (self._only and not self._only(scope)):
            return await self.app(scope, receive, send)
        metadata = {"method": scope["method"], "path": scope["path"], **self._metadata}
        exchange = _WatchedExchange(receive, send)
        # The run ends when the application returns, and not with the body's last message: some
        # middleware sends that message for a stream that has crashed, and raises afterwards.
        async with session(metadata=metadata, **self._options):
            run = find_scope()
            try:
                await self.app(scope, exchange.receive, exchange.send)
            except BaseException as error:
                if run and exchange.client_left and _is_about_leaving(error) and can_await(error):
                    ending = run.recording.finish("stopped", reason="client_left", blocking=False)
                    await suspend(ending, shield=True)
                raise
            if run and (outcome := exchange.outcome()):
                status, reason = outcome
                ending = run.recording.finish(status, reason=reason, blocking=False)
                await suspend(ending, shield=True)


def _is_about_leaving(error: BaseException) -> bool:
    return is_cancellation(error) or type(error).__name__.startswith("ClientDisconnect")


class _WatchedExchange:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._status = 0
        self._body_ended = False
        self.client_left = False

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.disconnect" and not self._body_ended:
            self.client_left = True
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._status = message["status"]
        elif message["type"] in _BODY_MESSAGES:
            self._body_ended = not message.get("more_body")
        try:
            await self._send(message)
        except OSError:  # How a server says that the connection is closed.
            self.client_left = True
            raise

    def outcome(self) -> tuple[str, str] | None:
        """The run's status and its reason, unless the request was a plain success."""
        if self._status >= 500:
            return "failure", f"status {self._status}"
        if self.client_left:
            return "stopped", "client_left"
        return None if self._body_ended else ("failure", "unfinished_response")
