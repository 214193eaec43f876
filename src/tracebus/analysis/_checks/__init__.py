"""Assertions about a run: the engine of ``tracebus check`` and ``tracebus.testing``."""
