"""Record an agent's steps: its tool calls, model calls, own decisions and memory."""

from typing import TYPE_CHECKING

import tracebus
from tracebus import (
    Masking,
    ReplayDivergence,
    ReplayError,
    Session,
    StepContext,
    bind,
    boundary,
    flush,
    init,
    instrument,
    llm_wrapper,
    retry_block,
    session,
    step,
    stop,
    tool,
    update_memory,
)

if TYPE_CHECKING:
    from tracebus import Replay, replay
else:

    def __getattr__(name):
        if name in __all__:
            return getattr(tracebus, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Masking",
    "Replay",
    "ReplayDivergence",
    "ReplayError",
    "Session",
    "StepContext",
    "bind",
    "boundary",
    "flush",
    "init",
    "instrument",
    "llm_wrapper",
    "replay",
    "retry_block",
    "session",
    "step",
    "stop",
    "tool",
    "update_memory",
]
