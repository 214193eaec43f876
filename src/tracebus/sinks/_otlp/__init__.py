"""Runs as OpenTelemetry traces, sent as protobuf over HTTP."""

from tracebus.sinks._forwarder import needs_extra

with needs_extra("otlp"):
    import opentelemetry.proto
