"""Runs as OpenTelemetry traces, sent as protobuf over HTTP."""

from tracebus.sinks._forwarder import require_extra

require_extra("otlp", "opentelemetry.proto")
