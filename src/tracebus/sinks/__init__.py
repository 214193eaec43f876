"""Ready-made sinks."""

from tracebus.sinks._console import ConsoleSink

__all__ = ["ConsoleSink"]
