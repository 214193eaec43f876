"""Hooks into other libraries, a file for each."""

from tracebus.integrations._clients import instrument

__all__ = ["instrument"]
