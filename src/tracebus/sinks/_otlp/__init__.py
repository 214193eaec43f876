"""Runs as OpenTelemetry traces, sent as protobuf over HTTP."""
