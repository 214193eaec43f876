"""Serving an ASGI app from a background loop, and guards to wrap it in.

    app = RequireToken(RequestBodyLimitMiddleware(app, max_body_size=1 << 20), token)
    with BackgroundServer(app) as server:
        print(server.url)

The size guard is Starlette's. This package is not part of the public API.
"""

from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from tracebus.web._server import BackgroundServer, is_loopback
from tracebus.web._token import RequireToken
