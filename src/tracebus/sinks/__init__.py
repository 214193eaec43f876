"""Ready-made sinks, which are the names in ``__all__``. The other names serve tracebus itself.

Each forwarder, and the libraries that it needs, loads on first use.
"""

import importlib
from typing import TYPE_CHECKING

from tracebus.sinks._console import ConsoleSink
from tracebus.sinks._environment import forward_from_environment, nats_servers
from tracebus.sinks._files import RunFiles

__all__ = ["ConsoleSink", "NATSSink", "OTLPSink", "WebhookSink"]

if TYPE_CHECKING:
    from tracebus.sinks._export import send_run
    from tracebus.sinks._forwarder import require_extra
    from tracebus.sinks._nats import wire
    from tracebus.sinks._nats.address import Address
    from tracebus.sinks._nats.connection import NATSConnection
    from tracebus.sinks._nats.sink import NATSSink
    from tracebus.sinks._origins import Origin, origin_of
    from tracebus.sinks._otlp.sink import OTLPSink
    from tracebus.sinks._retry import ForwardingError, Retrier, Unavailable, seconds_asked_for
    from tracebus.sinks._webhook import WebhookSink
else:
    _NAMES_BY_MODULE = {
        "._export": ["send_run"],
        "._forwarder": ["require_extra"],
        "._nats.sink": ["Address", "NATSConnection", "NATSSink", "wire"],
        "._origins": ["Origin", "origin_of"],
        "._otlp.sink": ["OTLPSink"],
        "._retry": ["ForwardingError", "Retrier", "Unavailable", "seconds_asked_for"],
        "._webhook": ["WebhookSink"],
    }

    def __getattr__(name):
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(importlib.import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
