"""Record an agent's steps: its tool calls, model calls, own decisions and memory."""

from acp._decorators import boundary, llm_wrapper, retry_block, tool
from acp._replay import Replay, instrument, replay
from acp._runs import bind, init, session, stop, update_memory
from acp._steps import StepContext, step
from tracebus import Masking, flush
from tracebus.recorder import ReplayDivergence, ReplayError, Session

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
