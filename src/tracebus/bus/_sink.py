"""What counts as a sink, and the rules that hold across all subscriptions of one sink."""

import inspect
import os
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Protocol, TypeAlias

from tracebus.concurrency import Signal, lock
from tracebus.events import Event


class BatchSink(Protocol):
    """May also have ``async def aclose(self)``, and ``background = True``."""

    async def write(self, batch: Sequence[Event], /) -> object:
        """Deliver *batch* in order. Calls never overlap, and a batch is never offered twice."""


Sink: TypeAlias = Callable[[Any], object] | BatchSink


def check_sink(sink: object) -> None:
    """Raise TypeError unless *sink* is one."""
    if inspect.isclass(sink):
        problem = f"{sink.__name__} is a class. Pass an instance, {sink.__name__}()"
    elif inspect.isgeneratorfunction(sink) or inspect.isasyncgenfunction(sink):
        problem = "the body of a generator function would never run. Remove its yield"
    elif not (_takes_batches(sink) or callable(sink)):
        problem = (
            f"this {type(sink).__name__} is not callable. Pass a function that takes one event, "
            "or an object with `async def write(self, batch)`"
        )
    else:
        return
    raise TypeError(f"Not a sink: {problem}.")


def _takes_batches(sink: object) -> bool:
    return inspect.iscoroutinefunction(getattr(sink, "write", None))


def is_async(function: Any) -> bool:
    """Whether calling *function*, which may be a callable object, gives a coroutine."""
    while isinstance(function, partial):
        function = function.func
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


class SharedSink:
    """A sink with its count of subscriptions, which take turns to call it."""

    def __init__(self, sink: Any, key: Hashable) -> None:
        self.takes_batches = _takes_batches(sink)
        self.call: Callable[[Any], Any] = sink.write if self.takes_batches else sink
        self.is_async = is_async(self.call)
        self.background = getattr(sink, "background", False) is True
        self.aclose = getattr(sink, "aclose", None) if self.is_async else None
        # Never its repr, which may hold credentials.
        self.name = f"the sink {getattr(sink, '__qualname__', type(sink).__qualname__)}"
        self._key = key
        self._subscriptions = 0
        self._last_turn = Signal(is_set=True)

    @classmethod
    def acquire(cls, sink: Any) -> "SharedSink":
        check_sink(sink)
        # Each look-up of a method makes a new object.
        bound = inspect.ismethod(sink) or inspect.isbuiltin(sink)
        key = (id(sink.__self__), sink.__name__) if bound else id(sink)
        new = cls(sink, key)
        with lock:
            shared = _in_use.setdefault(key, new)
            shared._subscriptions += 1
        return shared

    def release(self) -> tuple[Signal, Signal] | None:
        """End one subscription. The last one gets a turn in which to close the sink."""
        with lock:
            self._subscriptions -= 1
            if self._subscriptions:
                return None
            begins, over = self.queue_up()
        # Only then, so that a subscription which starts meanwhile waits for the closing.
        over.then(self._forget_if_unused)
        return begins, over

    def _forget_if_unused(self) -> None:
        with lock:
            if not self._subscriptions and _in_use.get(self._key) is self:
                del _in_use[self._key]

    def queue_up(self) -> tuple[Signal, Signal]:
        """Return a signal for when the turn begins, and one to set when it is over."""
        over = Signal()
        with lock:
            begins, self._last_turn = self._last_turn, over
        return begins, over


_in_use: dict[Hashable, SharedSink] = {}


def _forget_turns() -> None:
    for shared in _in_use.values():
        shared._last_turn = Signal(is_set=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_turns)
