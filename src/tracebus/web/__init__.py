"""Serving an ASGI app from a background loop, and guards to wrap it in.

    app = RequireToken(RequestBodyLimitMiddleware(app, max_body_size=1 << 20), token)
    with BackgroundServer(app) as server:
        print(server.url)

The size guard is Starlette's. This package is not part of the public API.
"""

from starlette.middleware.body_limit import RequestBodyLimitMiddleware as RequestBodyLimitMiddleware

from ._server import BackgroundServer as BackgroundServer, is_loopback as is_loopback
from ._token import RequireToken as RequireToken
