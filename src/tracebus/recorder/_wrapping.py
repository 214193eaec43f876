"""Wrappers of the same kind as the function that they record, since frameworks check."""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from tracebus.recorder._arguments import ArgumentNamer
from tracebus.recorder._calls import Call, Recipe
from tracebus.recorder._replaying import recorded_call
from tracebus.recorder._streams import drive


def wrap(function: Any, *, name: str | None, **options: Any) -> Any:
    """Record the calls of *function*. The *options* are those of :class:`Recipe`."""
    if isinstance(function, classmethod | staticmethod):
        return type(function)(wrap(function.__func__, name=name, **options))
    if not callable(function):
        raise TypeError(f"Only a function can be recorded, not a {type(function).__name__}.")
    named = function.func if isinstance(function, functools.partial) else function
    if "name_arguments" not in options:
        namer = ArgumentNamer(function)
        options |= {"name_arguments": namer, "options_key": namer.options}
    recipe = Recipe(
        function=function,
        name=name or getattr(named, "__name__", type(named).__name__),
        **options,
    )
    if inspect.iscoroutinefunction(function):
        wrapper = _coroutine_function(recipe)
    elif inspect.isasyncgenfunction(function):
        wrapper = _async_generator_function(recipe)
    elif inspect.isgeneratorfunction(function):
        wrapper = _generator_function(recipe)
    else:
        wrapper = _plain_function(recipe)
    # A class's __dict__ holds its methods, which do not belong on a function.
    updated = () if inspect.isclass(function) else functools.WRAPPER_UPDATES
    return functools.update_wrapper(wrapper, function, updated=updated)


def _plain_function(recipe: Recipe) -> Callable[..., Any]:
    def recorded(*args: Any, **kwargs: Any) -> Any:
        if found := recorded_call(recipe, args, kwargs):
            return found.play()
        return Call(recipe, args, kwargs).run()

    return recorded


def _coroutine_function(recipe: Recipe) -> Callable[..., Any]:
    async def recorded(*args: Any, **kwargs: Any) -> Any:
        if found := recorded_call(recipe, args, kwargs):
            return await found.play_async()
        return await Call(recipe, args, kwargs).run_async()

    return recorded


def _generator_function(recipe: Recipe) -> Callable[..., Any]:
    def recorded(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if found := recorded_call(recipe, args, kwargs):
            return (yield from found.play())
        call = Call(recipe, args, kwargs)
        while True:
            _, stream = call.open_generator()
            advance, argument = stream.send, None
            while True:
                try:
                    item = advance(argument)
                except StopIteration as stop:
                    return stop.value
                except BaseException as error:
                    if not call.failed(error):
                        raise
                    break
                call.forbid_retries()  # The caller would see the item twice.
                try:
                    advance, argument = stream.send, (yield item)
                except GeneratorExit:
                    stream.close()
                    raise
                except BaseException as error:
                    advance, argument = stream.throw, error
            call.pause()

    return recorded


def _async_generator_function(recipe: Recipe) -> Callable[..., Any]:
    async def recorded(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        if found := recorded_call(recipe, args, kwargs):
            items = found.play_items()
            while (item := await anext(items, items)) is not items:
                items.receive((yield item))
            return
        call = Call(recipe, args, kwargs)
        while True:
            generator, stream = call.open_generator()
            advance, argument = _start_unseen(generator, stream), None
            while True:
                try:
                    item = await advance(argument)
                except StopAsyncIteration:
                    return
                except BaseException as error:
                    if not call.failed(error):
                        raise
                    break
                call.forbid_retries()
                try:
                    advance, argument = stream.asend, (yield item)
                except GeneratorExit:
                    await stream.aclose()
                    raise
                except BaseException as error:
                    advance, argument = stream.athrow, error
            await call.async_pause()

    return recorded


def _start_unseen(generator: AsyncGenerator[Any, Any], stream: Any) -> Callable[[Any], Any]:
    """Keep the loop from closing *generator* at shutdown while its wrapper is closing it too."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        first = generator.asend(None)  # A generator takes its hooks here, before it runs.
    finally:
        sys.set_asyncgen_hooks(*hooks)
    return lambda _: drive(stream, first)
