"""urllib3, and so requests and botocore. ``urlopen`` retries, and ``_make_request`` sends once."""

import sys
from collections.abc import Callable
from typing import Any

from tracebus.integrations._hooks import Patches
from tracebus.integrations._http._answers import is_offline, supplied
from tracebus.integrations._http._client_call import as_client_call, as_pause, recording_options
from tracebus.integrations._http._httplib import SuppliedSocket, send_recorded
from tracebus.integrations._http._outgoing import outgoing
from tracebus.integrations._http._request_bodies import peeked


def install(patches: Patches) -> None:
    urllib3 = sys.modules[patches.module]
    patches.wrap(urllib3.HTTPConnectionPool, "urlopen", as_client_call)
    patches.wrap(urllib3.HTTPConnectionPool, "_make_request", _hooked)
    patches.wrap(urllib3.HTTPSConnectionPool, "_prepare_proxy", _without_tunnel_offline)
    patches.wrap(urllib3.Retry, "sleep", as_pause)


def _hooked(make_request: Callable[..., Any]) -> Callable[..., Any]:
    def request(pool: Any, conn: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        def send() -> Any:
            return make_request(pool, conn, method, url, *args, **kwargs)

        options = recording_options()
        if options is None:
            return send()
        headers = kwargs.get("headers") or {}
        body = peeked(kwargs.get("body"))
        sent = outgoing(method, _whole_url(pool, url), headers.items(), body, options)
        try:
            reply = supplied(sent) if sent else None
        except Exception as error:  # These are no data, so a recorded error has lost them.
            lost = {"pool": pool, "conn": conn}
            vars(error).update({name: lost[name] for name in lost.keys() & vars(error)})
            raise
        if not (sent and reply):
            return send_recorded(sent, send)

        conn.close()
        conn.sock, conn.is_verified = SuppliedSocket(sent, reply), True
        conn._has_connected_to_proxy = True
        # botocore would wait on the socket for "100 Continue".
        kwargs["headers"] = {name: value for name, value in headers.items() if name != "Expect"}
        return send()

    return request


def _whole_url(pool: Any, url: str) -> str:
    if not url.startswith("/"):  # It goes to a proxy.
        return url
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    return f"{pool.scheme}://{host}{f':{pool.port}' if pool.port else ''}{url}"


def _without_tunnel_offline(prepare: Callable[..., None]) -> Callable[..., None]:
    def prepare_proxy(pool: Any, conn: Any) -> None:
        if not (recording_options() and is_offline()):
            prepare(pool, conn)

    return prepare_proxy
