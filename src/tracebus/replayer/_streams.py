"""Streams that hand out recorded items, as the kind of stream that was recorded."""

import contextlib
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from typing import Any

import anyio.lowlevel

from tracebus.concurrency import current_loop
from tracebus.replayer._errors import Remember, ReplayError
from tracebus.store import StreamRecord
from tracebus.values import NotFaithful, find_class

_CLIENTS = ("openai", "anthropic")


class RecordedItems:
    """The items of one stream. After them, *end* gives its return value or raises.

    An async stream awaits *before_end* first. *check_sent* gets the number of items so far, and
    what the consumer sent after the last.
    """

    def __init__(
        self,
        items: Iterator[Any],
        end: Callable[[], Any] = lambda: None,
        before_end: Callable[[], Awaitable[None]] | None = None,
        check_sent: Callable[[int, object], None] = lambda *_: None,
    ) -> None:
        self._items, self._end, self._before_end = items, end, before_end
        self._check_sent = check_sent
        self._count = 0
        self._over = False

    def receive(self, sent: object) -> None:
        self._count += 1
        self._check_sent(self._count, sent)

    def close(self) -> None:
        self._over = True

    def __iter__(self) -> "RecordedItems":
        return self

    def __aiter__(self) -> "RecordedItems":
        return self

    def __next__(self) -> Any:
        if self._over:
            raise StopIteration
        for item in self._items:
            return item
        self._over = True
        raise StopIteration(self._end())

    async def __anext__(self) -> Any:
        if not self._over:
            if current_loop():
                await anyio.lowlevel.checkpoint()
            for item in self._items:
                return item
            self._over = True
            if self._before_end:
                await self._before_end()
            self._end()
        raise StopAsyncIteration


class _StreamObject:
    """Passes for an instance of *kind*. A client's stream has an empty HTTP ``response``."""

    def __init__(
        self,
        items: RecordedItems,
        kind: type | None,
        refuse: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._items, self._kind, self._refuse = items, kind, refuse
        if kind and kind.__module__.startswith(_CLIENTS) and "httpx2" in sys.modules:
            self.response = sys.modules["httpx2"].Response(200)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind or type(self)

    def __getattr__(self, name: str) -> Any:
        self._refuse(name)
        raise AttributeError(name)


class _SyncStream(_StreamObject):
    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return next(self._items)

    def __enter__(self) -> Any:
        return self

    def close(self, *exc_info: object) -> None:
        self._items.close()

    __exit__ = close


class _AsyncStream(_StreamObject):
    def __aiter__(self) -> Any:
        return self

    async def __anext__(self) -> Any:
        return await anext(self._items)

    async def __aenter__(self) -> Any:
        return self

    async def close(self, *exc_info: object) -> None:
        self._items.close()

    aclose = __aexit__ = close


def _generator(items: RecordedItems) -> Generator[Any, Any, Any]:
    while True:
        try:
            item = next(items)
        except StopIteration as stop:
            return stop.value
        items.receive((yield item))


async def _async_generator(items: RecordedItems) -> AsyncGenerator[Any, Any]:
    async for item in items:
        items.receive((yield item))


def make_stream(record: StreamRecord, items: RecordedItems, remember: Remember) -> Any:
    def refuse(name: str) -> None:
        if name in record.attributes:
            raise remember(ReplayError(f"Only this stream's items were captured, not its {name}."))

    if record.kind == "generator":
        return _async_generator(items) if record.asynchronous else _generator(items)
    if record.kind == "manager":
        return _manager(record, items)
    kind = None
    with contextlib.suppress(NotFaithful):  # Only isinstance needs it.
        kind = find_class(record.class_name)
    return (_AsyncStream if record.asynchronous else _SyncStream)(items, kind, refuse)


def _manager(record: StreamRecord, items: RecordedItems) -> Any:
    """The client's own stream helper, reading the recorded chunks."""
    kind = find_class(record.class_name)
    package = kind.__module__.partition(".")[0]
    if package not in _CLIENTS or not kind.__name__.endswith("StreamManager"):
        raise NotFaithful(f"only the chunks of {kind.__name__} were captured")
    if record.parses:
        raise NotFaithful(
            "its stream helper parses the chunks by a class or a strict tool, which were not "
            "captured. Record the client with tracebus.instrument in place of llm_wrapper"
        )
    client = sys.modules[package]

    def request() -> Any:
        if not record.entered:
            next(items, None)  # The request itself failed.
        if record.asynchronous:
            return _AsyncStream(items, client.AsyncStream)
        return _SyncStream(items, client.Stream)

    class AwaitedRequest:
        def __await__(self) -> Generator[Any, None, Any]:
            yield from ()
            return request()

    unset = client.omit if package == "openai" else client.not_given
    _, *settings = inspect.signature(kind).parameters
    options = {name: None if name == "starting_after" else unset for name in settings}
    return kind(AwaitedRequest() if record.asynchronous else request, **options)
