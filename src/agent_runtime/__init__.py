"""Run declarative `.agent` bundles from Python, with Python functions as their tools."""

from ._runtime import Runtime
from ._types import FileInput, MissingAPIKeyError, PriorOutputs, RunError, TraceEvent

__all__ = ["FileInput", "MissingAPIKeyError", "PriorOutputs", "RunError", "Runtime", "TraceEvent"]
