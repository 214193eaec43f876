"""Refusing requests that do not carry a secret."""

import base64
import contextlib
import hmac

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


class RequireToken:
    """Answer 401 unless a request has *token* as its bearer token or its Basic password.

    Basic is for clients that can be given nothing but a URL: `http://user:TOKEN@host/`.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        if not token:
            raise ValueError("The token is empty, so it would protect nothing.")
        self._app = app
        self._token = token.encode(errors="backslashreplace")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or hmac.compare_digest(_offered_token(scope), self._token):
            return await self._app(scope, receive, send)
        refusal = {"error": "The token is missing or wrong. Send 'Authorization: Bearer TOKEN'."}
        await JSONResponse(refusal, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)


def _offered_token(scope: Scope) -> bytes:
    scheme, _, credentials = Headers(scope=scope).get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode()
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return b""
