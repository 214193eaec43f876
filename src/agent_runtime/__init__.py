"""Run declarative `.agent` bundles from Python, with Python functions as their tools."""

from ._current_call import ask, idempotency_key
from ._runtime import Runtime
from ._types import (
    FileInput,
    MissingAPIKeyError,
    PriorOutputs,
    Question,
    RunError,
    RunPaused,
    TraceEvent,
)

__all__ = [
    "FileInput",
    "MissingAPIKeyError",
    "PriorOutputs",
    "Question",
    "RunError",
    "RunPaused",
    "Runtime",
    "TraceEvent",
    "ask",
    "idempotency_key",
]
