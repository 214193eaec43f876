"""Ready-made sinks, which are the names in ``__all__``. The other names serve tracebus itself.

Each forwarder, and the libraries that it needs, loads on first use.
"""

import importlib
from typing import TYPE_CHECKING

from tracebus.sinks._console import ConsoleSink
from tracebus.sinks._environment import forward_from_environment, nats_servers
from tracebus.sinks._export import send_run
from tracebus.sinks._files import RunFiles
from tracebus.sinks._origins import Origin, origin_of
from tracebus.sinks._retry import ForwardingError, Retrier, Unavailable, seconds_asked_for

__all__ = ["ConsoleSink", "NATSSink", "OTLPSink", "WebhookSink"]

if TYPE_CHECKING:
    from tracebus.sinks._nats import wire
    from tracebus.sinks._nats.address import Address
    from tracebus.sinks._nats.connection import NATSConnection
    from tracebus.sinks._nats.sink import NATSSink
    from tracebus.sinks._otlp.sink import OTLPSink
    from tracebus.sinks._webhook import WebhookSink
else:
    _MODULE_OF = {"OTLPSink": "._otlp.sink", "WebhookSink": "._webhook"}
    _MODULE_OF |= dict.fromkeys(("Address", "NATSConnection", "NATSSink", "wire"), "._nats.sink")

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_OF[name], __name__), name)
