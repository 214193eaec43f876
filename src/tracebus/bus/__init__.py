"""The in-process event bus. Internal: users reach it through the names in ``tracebus``."""

from tracebus.bus._channel import Channel, FollowUp, exclusively, in_turn, inside_sink
from tracebus.bus._delivery import DRAIN_TIMEOUT, Delivery, aflush, flush, shut_down
from tracebus.bus._listener import Listener, listen
from tracebus.bus._loops import (
    BackgroundLoop,
    current_loop,
    is_cancellation,
    is_stray_cancellation,
    set_ctrl_c,
)
from tracebus.bus._queue import Statistics
from tracebus.bus._sink import BatchSink, Sink, check_sink, is_async
from tracebus.bus._subscription import Subscription, closing, start_for_run, subscribe
from tracebus.bus._waiting import Signal, Waits, block, can_await, checked_seconds, suspend

__all__ = [
    "DRAIN_TIMEOUT",
    "BackgroundLoop",
    "BatchSink",
    "Channel",
    "Delivery",
    "FollowUp",
    "Listener",
    "Signal",
    "Sink",
    "Statistics",
    "Subscription",
    "Waits",
    "aflush",
    "block",
    "can_await",
    "check_sink",
    "checked_seconds",
    "closing",
    "current_loop",
    "exclusively",
    "flush",
    "in_turn",
    "inside_sink",
    "is_async",
    "is_cancellation",
    "is_stray_cancellation",
    "listen",
    "set_ctrl_c",
    "shut_down",
    "start_for_run",
    "subscribe",
    "suspend",
]
