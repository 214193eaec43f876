"""Handing the current run and step to a function that will run elsewhere.

The body of a generator or a coroutine runs in the context of whoever advances it, not of whoever
made it. So those are wrapped, and get their place again at each advance.
"""

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextvars import Context, copy_context
from types import CoroutineType
from typing import Any, ParamSpec, TypeVar, cast

from tracebus.bus import is_async
from tracebus.recorder._interception import Interceptor, active_interceptor, current_interceptor
from tracebus.recorder._process import find_scope
from tracebus.recorder._scope import Scope, current
from tracebus.recorder._streams import first_item, is_generator

P = ParamSpec("P")
R = TypeVar("R")


def bind(function: Callable[P, R]) -> Callable[P, R]:
    """Return *function* tied to the current run and step, for another thread or loop to call.

    A thread pool does not pass the caller's context on, so its steps would miss the session::

        pool.map(tracebus.bind(search), queries)

    *function* may be plain, async or a generator function of either kind. The result is of the same
    kind, and can be called any number of times, from several threads at once.
    """
    if not callable(function):
        raise TypeError(f"bind takes the function itself, not a {type(function).__name__}.")
    context = copy_context()
    scope, interceptor = find_scope(), active_interceptor()

    def generator_function(make: Callable[..., Any]) -> Callable[..., Any]:
        def bound(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from _InContext(make(*args, **kwargs), context.copy()))

        return bound

    def coroutine_function(make: Callable[..., Any]) -> Callable[..., Any]:
        async def bound(*args: Any, **kwargs: Any) -> Any:
            return await _Place(scope, interceptor).run(make(*args, **kwargs))

        return bound

    def async_generator_function(make: Callable[..., Any]) -> Callable[..., Any]:
        async def bound(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            place, generator = _Place(scope, interceptor), make(*args, **kwargs)
            next_item = first_item(generator)
            while True:
                try:
                    item = await place.run(next_item)
                except StopAsyncIteration:
                    return
                try:
                    next_item = generator.asend((yield item))
                except GeneratorExit:
                    await place.run(generator.aclose())
                    raise
                except BaseException as error:
                    next_item = generator.athrow(error)

        return bound

    def plain(*args: Any, **kwargs: Any) -> Any:
        result = context.copy().run(function, *args, **kwargs)
        if type(result) is CoroutineType:
            return coroutine_function(lambda: result)()
        if is_generator(result):
            wrap = async_generator_function if hasattr(result, "asend") else generator_function
            return wrap(lambda: result)()
        return result

    wrapper: Callable[..., Any] = plain
    if is_async(function):
        wrapper = coroutine_function(function)
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator_function(function)
    elif inspect.isgeneratorfunction(function):
        wrapper = generator_function(function)
    return cast(Callable[P, R], functools.wraps(function)(wrapper))


class _InContext:
    """A generator that advances in *context*, for ``yield from``."""

    def __init__(self, generator: Generator[Any, Any, Any], context: Context) -> None:
        run: Callable[..., Any] = context.run
        self.send = functools.partial(run, generator.send)
        self.throw = functools.partial(run, generator.throw)
        self.close = functools.partial(run, generator.close)

    def __iter__(self) -> "_InContext":
        return self

    def __next__(self) -> Any:
        return self.send(None)


class _Place:
    """Async code gets only our own variables: the rest of a context belongs to its task's loop."""

    def __init__(self, scope: Scope | None, interceptor: Interceptor | None) -> None:
        self._scope = scope and scope.copy()
        self._interceptor = interceptor

    async def run(self, work: Awaitable[R]) -> R:
        scope_token = current.set(self._scope or current.get())
        interceptor_token = current_interceptor.set(self._interceptor)
        try:
            return await work
        finally:
            self._scope = current.get()  # A generator may hold a step open between items.
            with contextlib.suppress(ValueError):  # It is being collected, in some other context.
                current.reset(scope_token)
                current_interceptor.reset(interceptor_token)
