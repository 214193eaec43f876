"""Run declarative `.agent` bundles from Python, with Python functions as their tools."""

from typing import TYPE_CHECKING

from ._types import FileInput, MissingAPIKeyError, PriorOutputs, RunError, TraceEvent

__all__ = ["FileInput", "MissingAPIKeyError", "PriorOutputs", "RunError", "Runtime", "TraceEvent"]

if TYPE_CHECKING:
    from ._runtime import Runtime
else:
    # The executable starts once for each run, and has no use for most of what this loads.
    def __getattr__(name):
        if name != "Runtime":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._runtime import Runtime

        globals()[name] = Runtime
        return Runtime

    def __dir__():
        return sorted({*globals(), *__all__})
