"""Runs through a NATS JetStream stream: a worker's sink, and what the collector shares with it."""

from tracebus.sinks._forwarder import require_extra

require_extra("nats", "nats")
