"""Serving an ASGI app from a background loop, and guards to wrap it in.

    app = RequireToken(LimitBody(app, max_bytes=1 << 20), token)
    with BackgroundServer(app) as server:
        print(server.url)

This package is not part of the public API.
"""

from tracebus.web._body_limit import LimitBody
from tracebus.web._server import BackgroundServer, is_loopback
from tracebus.web._token import RequireToken
