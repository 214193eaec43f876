"""Record what an LLM agent did: the event bus, its events, and the reader of run folders."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracebus.bus import (
        BatchSink,
        Listener,
        Sink,
        Statistics,
        Subscription,
        aflush,
        flush,
        listen,
        subscribe,
    )
    from tracebus.events import (
        ErrorInfo,
        Event,
        MemoryUpdated,
        Notice,
        RunFinished,
        RunStarted,
        StepFinished,
        StepStarted,
        Usage,
    )
    from tracebus.recorder import Masking
    from tracebus.runs import Run, RunFolderError, Step, load_run

__all__ = [
    "BatchSink",
    "ErrorInfo",
    "Event",
    "Listener",
    "Masking",
    "MemoryUpdated",
    "Notice",
    "Run",
    "RunFinished",
    "RunFolderError",
    "RunStarted",
    "Sink",
    "Statistics",
    "Step",
    "StepFinished",
    "StepStarted",
    "Subscription",
    "Usage",
    "aflush",
    "flush",
    "listen",
    "load_run",
    "subscribe",
]


def __getattr__(name: str) -> Any:
    """Names load on first use, so that the pytest plugin costs other projects nothing."""
    if name in __all__:
        for module in ("events", "bus", "runs", "recorder"):
            names = vars(importlib.import_module(f"tracebus.{module}"))
            if name in names["__all__"]:
                return globals().setdefault(name, names[name])
    raise AttributeError(f"module 'tracebus' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
