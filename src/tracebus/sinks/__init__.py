"""Ready-made sinks. Each forwarder, and the libraries that it needs, loads on first use."""

import importlib
from typing import TYPE_CHECKING

from tracebus.sinks._console import ConsoleSink

__all__ = ["ConsoleSink", "NATSSink", "OTLPSink", "WebhookSink"]

if TYPE_CHECKING:
    from tracebus.sinks._nats.sink import NATSSink
    from tracebus.sinks._otlp.sink import OTLPSink
    from tracebus.sinks._webhook import WebhookSink
else:
    _MODULES = {"NATSSink": "._nats.sink", "OTLPSink": "._otlp.sink", "WebhookSink": "._webhook"}

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name], __name__), name)
