"""What counts as a sink, and how the subscriptions of one sink take turns to call it."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

from tracebus.bus._lock import lock
from tracebus.concurrency import Signal, reset_in_forked_child
from tracebus.events import Event


class BatchSink(Protocol):
    """A sink that takes events in batches: any object with ``async def write(self, batch)``.

    If it has ``async def aclose(self)``, that is awaited when its last subscription ends. It may be
    subscribed again afterwards.

    It runs on the asyncio or trio loop of the ``async with`` that added it, and otherwise on a
    background asyncio loop. With the attribute ``background = True``, it always runs there.
    """

    async def write(self, batch: Sequence[Event], /) -> object:
        """Deliver *batch* in order. Calls never overlap.

        If this raises, the batch is counted as failed and is not offered again. It is cancelled
        when a closing subscription's ``drain_timeout`` runs out.
        """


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


class SinkTurn(NamedTuple):
    """The right to call a sink. Its holder waits for ``begins``, and must see ``over`` set."""

    begins: Signal
    over: Signal

    def end(self) -> None:
        self.begins.then(self.over.set)


class SharedSink:
    """A sink with its count of subscriptions, which take turns to call it."""

    def __init__(self, sink: Any, key: Hashable) -> None:
        self.takes_batches = _takes_batches(sink)
        self.call: Callable[[Any], Any] = sink.write if self.takes_batches else sink
        self.is_async = is_async(self.call)
        self.takes_split_values = getattr(type(sink), "_takes_split_values", False) is True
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

    def release(self) -> SinkTurn | None:
        """End one subscription. The last one gets a turn in which to close the sink."""
        with lock:
            self._subscriptions -= 1
            if self._subscriptions:
                return None
            turn = self.next_turn()
        # Only then, so that a subscription which starts meanwhile waits for the closing.
        turn.over.then(self._forget_if_unused)
        return turn

    def _forget_if_unused(self) -> None:
        with lock:
            if not self._subscriptions and _in_use.get(self._key) is self:
                del _in_use[self._key]

    def next_turn(self) -> SinkTurn:
        over = Signal()
        with lock:
            begins, self._last_turn = self._last_turn, over
        return SinkTurn(begins, over)


_in_use: dict[Hashable, SharedSink] = {}


@reset_in_forked_child
def _forget_turns() -> None:
    for shared in _in_use.values():
        shared._last_turn = Signal(is_set=True)
