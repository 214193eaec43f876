"""What keeps recorded text, and other web sites, from misusing the viewer."""

import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tracebus.viewer._html import security_policy
from tracebus.web import is_loopback

_POLICY = security_policy(script="'self'", style="'self'", connect="'self'")
_HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_WRONG_HOST = (
    "tracebus view does not answer to this host name. Use the address that it printed, or start "
    "it with --allow-host NAME."
)


class Guard:
    """Sets the security headers, and refuses a ``Host`` that could be another site's own name.

    Starlette's check takes only a list of names, and a server that listens beyond loopback cannot
    list the addresses by which it is reached.
    """

    def __init__(self, app: ASGIApp, *, names: Iterable[str], any_address: bool) -> None:
        self._app = app
        self._names = {_host_in(name) for name in names}
        self._any_address = any_address

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        known = scope["type"] != "http" or self._knows(Headers(scope=scope).get("host", ""))
        app = self._app if known else PlainTextResponse(_WRONG_HOST, 400)
        await app(scope, receive, send_with_headers)

    def _knows(self, header: str) -> bool:
        try:
            host = _host_in(header)
            if not host or "/" in header:
                return False
            if is_loopback(host) or host in self._names:
                return True
            ipaddress.ip_address(host)  # Unlike a name, an address cannot be rebound.
        except ValueError:
            return False
        return self._any_address


def _host_in(address: str) -> str:
    """In lower case, and without a scheme or a port."""
    is_bare_ipv6 = address.count(":") > 1 and "[" not in address and "/" not in address
    return (
        address.lower()
        if is_bare_ipv6
        else urlsplit(f"//{address.split('://')[-1]}").hostname or ""
    )
