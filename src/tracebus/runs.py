"""The earlier name of ``tracebus.store``, for programs that read runs through it."""

from tracebus.store import *  # noqa: F403
