"""Record what an LLM agent did: the event bus, its events, and the reader of run folders."""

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
