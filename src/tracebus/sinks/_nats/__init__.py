"""Runs through a NATS JetStream stream: a worker's sink, and what the collector shares with it."""
