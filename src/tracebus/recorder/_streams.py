"""Proxies for generators and stream objects, which record items as the caller takes them.

- Nothing is read ahead or held back: an item is recorded when the caller gets it.
- A proxy has exactly the special methods of its target, and passes for it in ``isinstance``.
- The stream's own code runs under the stream's step. The caller's code between items does not.
- The step ends when the stream is exhausted, raises, is closed, or its proxy is dropped.
"""

import contextlib
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator
from functools import cache
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from tracebus.concurrency import is_cancellation
from tracebus.recorder._scope import Scope, current
from tracebus.recorder._step import OpenStep, open_steps
from tracebus.recorder._stream_log import StreamLog, is_stream_manager
from tracebus.values import is_http_response

# Python looks these up on the type, so __getattr__ would not pass them on.
_PASSED_ON = ("__len__", "__getitem__", "__contains__", "__bool__", "__repr__", "__str__")


def is_generator(value: Any) -> bool:
    """Of either kind, or a proxy for one."""
    if issubclass(type(value), _Proxy):
        return is_generator(value._tracebus_target)
    return type(value) in (GeneratorType, AsyncGeneratorType)


def is_stream(value: object) -> bool:
    """An iterator, or the context manager that a client's ``stream()`` helper returns."""
    kind = type(value)
    if kind.__module__ == "unittest.mock":
        return False
    return hasattr(kind, "__next__") or hasattr(kind, "__anext__") or is_stream_manager(value)


class StreamStep:
    """One stream's step: runs the stream's code under it, and ends it with the stream."""

    def __init__(self, step: OpenStep, log: StreamLog, failed: Callable[..., object]) -> None:
        self.step = step
        self.log = log
        self._on_failure = failed
        self._inner: Scope | None = step  # The stream may hold steps open between items.
        self._cancelled = False

    def advance(self, method: Callable[..., Any], *args: Any, sent: object = None) -> Any:
        self.log.note_use(asynchronous=False, sent=sent)
        try:
            item = self.inside(method, *args)
        except StopIteration as stop:
            self.log.returned = stop.value
            self.step.finish()
            raise
        except BaseException as error:
            self._failed(error, wait=True)
            raise
        return self._deliver(item)

    async def async_advance(
        self,
        method: Callable[..., Awaitable[Any]],
        *args: Any,
        sent: object = None,
        resumable: bool = False,
    ) -> Any:
        """A *resumable* stream may be read on after a cancellation, as with a timeout per item."""
        self.log.note_use(asynchronous=True, sent=sent)
        self._cancelled = False
        try:
            item = await self.async_inside(method, *args)
        except BaseException as error:
            if isinstance(error, StopAsyncIteration):
                self.step.finish(wait=False)
            elif resumable and is_cancellation(error):
                self._cancelled = True
                raise
            else:
                self._failed(error, wait=False)
            if not isinstance(error, GeneratorExit):
                await self.step.written()
            raise
        return self._deliver(item)

    def inside(self, method: Callable[..., Any], *args: Any) -> Any:
        token = current.set(self._inner)
        try:
            return method(*args)
        finally:
            self._inner = current.get()
            current.reset(token)

    async def async_inside(self, method: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        token = current.set(self._inner)
        try:
            return await method(*args)
        finally:
            inner = current.get()
            with contextlib.suppress(ValueError):  # It is being collected, in some other context.
                current.reset(token)
                self._inner = inner

    def end(self, error: BaseException | None = None) -> None:
        """The caller has let go of the stream, because of *error* if there is one."""
        if error is not None and not isinstance(error, GeneratorExit):
            self.step.fail(error)
            return
        if self._cancelled:
            self.step.finish("cancelled")
        elif self.step in open_steps:
            self.step.metadata["closed_early"] = True
            self.step.finish()

    @contextlib.contextmanager
    def ending(self, leaving: BaseException | None = None) -> Iterator[None]:
        """End the step after the stream's own clean-up, whose error is the step's.

        An Exception of the consumer's, *leaving* its ``with`` block, is no failure of the stream.
        """
        try:
            yield
        except BaseException as error:
            self.end(error)
            raise
        self.end(None if isinstance(leaving, Exception) else leaving)

    def _deliver(self, item: Any) -> Any:
        if self.step in open_steps:
            self.step.guarded(self.log.add, item)
        return item

    def _failed(self, error: BaseException, *, wait: bool) -> None:
        if isinstance(error, GeneratorExit):
            self.end()
        else:
            self._on_failure(error, wait=wait)


class _Proxy:
    """Looks like its target, for ``isinstance`` too."""

    __slots__ = ("__weakref__", "_tracebus_owner", "_tracebus_stream", "_tracebus_target")

    _tracebus_target: Any
    _tracebus_stream: StreamStep
    _tracebus_owner: object

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._tracebus_target.__class__  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._tracebus_target, name)
        stream = self._tracebus_stream
        # Each function refers to self, which keeps the step open while the function is in use.
        if name == "send" and is_generator(self._tracebus_target):
            return lambda value: self._tracebus_stream.advance(attribute, value, sent=value)
        if name == "asend":
            return lambda value: self._tracebus_stream.async_advance(attribute, value, sent=value)
        if name == "throw" and is_generator(self._tracebus_target):
            return lambda *args: self._tracebus_stream.advance(attribute, *args)
        if name == "athrow":
            return lambda *args: self._tracebus_stream.async_advance(attribute, *args)
        if name in ("close", "aclose") and callable(attribute):
            return lambda *args, **kwargs: _close(self, stream, lambda: attribute(*args, **kwargs))
        if name == "response" and is_http_response(attribute.__class__):
            return watch(attribute, stream, owner=self)  # A stream helper closes this instead.
        return attribute

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._tracebus_target, name, value)

    def __dir__(self) -> list[str]:
        return dir(self._tracebus_target)

    def __del__(self) -> None:
        if self._tracebus_owner is None and not sys.is_finalizing():
            self._tracebus_stream.end()


def _close(proxy: _Proxy, stream: StreamStep, close: Callable[[], Any]) -> Any:
    async def finish_closing(closing: Awaitable[Any], proxy: _Proxy) -> Any:
        with stream.ending():
            return await stream.async_inside(lambda: closing)

    try:
        result = stream.inside(close)
    except BaseException as error:
        stream.end(error)
        raise
    if inspect.isawaitable(result):
        return finish_closing(result, proxy)
    stream.end()
    return result


def _entered(proxy: _Proxy, value: Any) -> object:
    stream = proxy._tracebus_stream
    stream.log.record.entered = True
    if value is proxy._tracebus_target:
        return proxy
    # A client's stream helper can be read in many ways, and all of them read its raw stream.
    if is_stream(raw := getattr(value, "_raw_stream", None)):
        value._raw_stream = watch(raw, stream, owner=proxy)
        return value
    return watch(value, stream, owner=proxy) if is_stream(value) else value


def _iterator(proxy: _Proxy, start: Callable[[], object], *, asynchronous: bool) -> object:
    stream = proxy._tracebus_stream
    stream.log.note_use(asynchronous=asynchronous)
    iterator = stream.inside(start)
    return proxy if iterator is proxy._tracebus_target else watch(iterator, stream, owner=proxy)


class _Protocols(_Proxy):
    """Every special method that a proxy can have. A proxy gets those that its target has."""

    def __iter__(self) -> Any:
        return _iterator(self, self._tracebus_target.__iter__, asynchronous=False)

    def __aiter__(self) -> Any:
        return _iterator(self, self._tracebus_target.__aiter__, asynchronous=True)

    def __next__(self) -> Any:
        return self._tracebus_stream.advance(self._tracebus_target.__next__)

    async def __anext__(self) -> Any:
        target = self._tracebus_target
        return await self._tracebus_stream.async_advance(
            target.__anext__, resumable=not is_generator(target)
        )

    def __enter__(self) -> Any:
        stream = self._tracebus_stream
        try:
            return _entered(self, stream.inside(self._tracebus_target.__enter__))
        except BaseException as error:
            stream.end(error)
            raise

    async def __aenter__(self) -> Any:
        stream = self._tracebus_stream
        try:
            return _entered(self, await stream.async_inside(self._tracebus_target.__aenter__))
        except BaseException as error:
            stream.end(error)
            raise

    def __exit__(self, *exc_info: Any) -> Any:
        with self._tracebus_stream.ending(exc_info[1]):
            return self._tracebus_stream.inside(self._tracebus_target.__exit__, *exc_info)

    async def __aexit__(self, *exc_info: Any) -> Any:
        with self._tracebus_stream.ending(exc_info[1]):
            return await self._tracebus_stream.async_inside(
                self._tracebus_target.__aexit__, *exc_info
            )


def _passing_on(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self._tracebus_target, name)(*args)


@cache
def _proxy_type(names: frozenset[str]) -> type[_Proxy]:
    methods = {name: vars(_Protocols).get(name) or _passing_on(name) for name in names}
    return type("RecordedStream", (_Proxy,), {"__slots__": (), **methods})


_SPECIAL_METHODS = (*_PASSED_ON, *(n for n, v in vars(_Protocols).items() if inspect.isfunction(v)))


def watch(target: object, stream: StreamStep, *, owner: object = None) -> Any:
    """A proxy for *target*. Unless it has an *owner*, dropping it ends the step."""
    kind = _proxy_type(frozenset(name for name in _SPECIAL_METHODS if hasattr(type(target), name)))
    proxy = object.__new__(kind)
    for name, value in (("target", target), ("stream", stream), ("owner", owner)):
        object.__setattr__(proxy, f"_tracebus_{name}", value)
    return proxy


def first_item(stream: Any) -> Awaitable[Any]:
    """``asend(None)`` for an async generator, or its proxy, that a wrapper of ours will close.

    The loop must not learn of it, or at shutdown both would close it at once.
    """
    if issubclass(type(stream), _Proxy):
        first = first_item(stream._tracebus_target)
        watched: StreamStep = stream._tracebus_stream
        return watched.async_advance(lambda: first)
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return stream.asend(None)  # type: ignore[no-any-return]  # It takes its hooks here.
    finally:
        sys.set_asyncgen_hooks(*hooks)
