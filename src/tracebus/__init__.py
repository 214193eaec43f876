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
    from tracebus.integrations import instrument
    from tracebus.recorder import (
        ReplayDivergence,
        ReplayError,
        Session,
        StepContext,
        bind,
        boundary,
        init,
        llm_wrapper,
        retry_block,
        session,
        step,
        stop,
        tool,
        update_memory,
    )
    from tracebus.replayer import Replay, replay
    from tracebus.store import Run, RunFolderError, Step, load_run
    from tracebus.values import Masking

__all__ = [
    "BatchSink",
    "ErrorInfo",
    "Event",
    "Listener",
    "Masking",
    "MemoryUpdated",
    "Notice",
    "Replay",
    "ReplayDivergence",
    "ReplayError",
    "Run",
    "RunFinished",
    "RunFolderError",
    "RunStarted",
    "Session",
    "Sink",
    "Statistics",
    "Step",
    "StepContext",
    "StepFinished",
    "StepStarted",
    "Subscription",
    "Usage",
    "aflush",
    "bind",
    "boundary",
    "flush",
    "init",
    "instrument",
    "listen",
    "llm_wrapper",
    "load_run",
    "replay",
    "retry_block",
    "session",
    "step",
    "stop",
    "subscribe",
    "tool",
    "update_memory",
]


def __getattr__(name: str) -> Any:
    """Names load on first use, so that the pytest plugin costs other projects nothing."""
    if name in __all__:
        for module in ("events", "values", "bus", "store", "recorder", "integrations", "replayer"):
            names = vars(importlib.import_module(f"tracebus.{module}"))
            if name in names.get("__all__", names):
                return globals().setdefault(name, names[name])
    raise AttributeError(f"module 'tracebus' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
