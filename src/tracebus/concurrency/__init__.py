"""Waiting, background loops and threads, for sync and async callers alike."""

from tracebus.concurrency._deadlocks import inside_sink, lock, may_wait
from tracebus.concurrency._loops import (
    BackgroundLoop,
    EventLoop,
    current_loop,
    is_cancellation,
    is_stray_cancellation,
    set_ctrl_c,
    sink_loop,
    start_thread,
)
from tracebus.concurrency._waiting import (
    Signal,
    Waits,
    block,
    can_await,
    checked_seconds,
    deadline_after,
    suspend,
)

__all__ = [
    "BackgroundLoop",
    "EventLoop",
    "Signal",
    "Waits",
    "block",
    "can_await",
    "checked_seconds",
    "current_loop",
    "deadline_after",
    "inside_sink",
    "is_cancellation",
    "is_stray_cancellation",
    "lock",
    "may_wait",
    "set_ctrl_c",
    "sink_loop",
    "start_thread",
    "suspend",
]
