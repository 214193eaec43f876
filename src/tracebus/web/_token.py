"""Refusing requests that do not carry a secret."""

import base64
import hmac

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def same_token(offered: str, expected: str) -> bool:
    """Compare two secrets in time that does not depend on where they differ."""
    # compare_digest refuses text that is not ASCII, which a client is free to send.
    return hmac.compare_digest(
        offered.encode(errors="backslashreplace"), expected.encode(errors="backslashreplace")
    )


class RequireToken:
    """Answer 401 unless a request has *token* as its bearer token or its Basic password.

    Basic is for clients that can be given nothing but a URL: `http://user:TOKEN@host/`.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        if not token:
            raise ValueError("The token is empty, so it would protect nothing.")
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or same_token(_offered_token(scope), self._token):
            await self._app(scope, receive, send)
            return
        refusal = {"error": "The token is missing or wrong. Send 'Authorization: Bearer TOKEN'."}
        await JSONResponse(refusal, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)


def _offered_token(scope: Scope) -> str:
    scheme, _, credentials = Headers(scope=scope).get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip()
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(credentials).decode().partition(":")[2]
        except ValueError:
            return ""
    return ""
