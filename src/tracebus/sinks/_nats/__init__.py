"""Runs through a NATS JetStream stream: the sink of a worker, and the collector."""
