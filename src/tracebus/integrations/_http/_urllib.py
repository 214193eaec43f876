"""``urllib.request``, whose HTTP and HTTPS handlers both end in ``do_open``."""

import urllib.request
from collections.abc import Callable
from typing import Any

from tracebus.integrations._hooks import Patches
from tracebus.integrations._http._answers import supplied
from tracebus.integrations._http._client_call import recording_options
from tracebus.integrations._http._httplib import SuppliedSocket, send_recorded
from tracebus.integrations._http._outgoing import outgoing
from tracebus.integrations._http._request_bodies import peeked


def install(patches: Patches) -> None:
    patches.wrap(urllib.request.AbstractHTTPHandler, "do_open", _hooked)


def _hooked(do_open: Callable[..., Any]) -> Callable[..., Any]:
    def open_url(handler: Any, http_class: Any, req: Any, **settings: Any) -> Any:
        options, sent = recording_options(), None
        if options:
            body = peeked(req.data)
            sent = outgoing(req.get_method(), req.full_url, req.header_items(), body, options)
        reply = supplied(sent) if sent else None
        if not (sent and reply):
            return send_recorded(sent, lambda: do_open(handler, http_class, req, **settings))
        socket = SuppliedSocket(sent, reply)

        def unconnected(*args: Any, **kwargs: Any) -> Any:
            connection = http_class(*args, **kwargs)
            connection.connect = lambda: setattr(connection, "sock", socket)
            return connection

        return do_open(handler, unconnected, req, **settings)

    return open_url
