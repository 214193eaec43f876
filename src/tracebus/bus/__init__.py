"""The in-process event bus: publishing, queues, and delivery to sinks."""

from tracebus.bus._channel import Channel
from tracebus.bus._delivery import DRAIN_TIMEOUT, Delivery
from tracebus.bus._flushing import aflush, flush, shut_down
from tracebus.bus._listener import Listener, listen
from tracebus.bus._lock import atomic
from tracebus.bus._queue import FollowUps, Statistics
from tracebus.bus._sink import BatchSink, Sink, check_sink, is_async
from tracebus.bus._subscription import Subscription, close_all, start_for_run, subscribe
