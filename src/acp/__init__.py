"""Record an agent's steps: its tool calls, model calls, own decisions and memory."""

from acp._decorators import boundary, llm_wrapper, retry_block, tool
from acp._runs import bind, init, session, stop, update_memory
from acp._steps import StepContext, step
from tracebus import Masking, flush
from tracebus.recorder import Session

__all__ = [
    "Masking",
    "Session",
    "StepContext",
    "bind",
    "boundary",
    "flush",
    "init",
    "llm_wrapper",
    "retry_block",
    "session",
    "step",
    "stop",
    "tool",
    "update_memory",
]
