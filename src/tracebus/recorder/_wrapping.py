"""Wrappers of the same kind as the function that they record, since frameworks check the kind."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from typing import Any

from tracebus.recorder._call import Call, StepOptions
from tracebus.recorder._calls import Attempts, aperform, ask, perform
from tracebus.recorder._signatures import CallDescriber
from tracebus.recorder._streams import first_item
from tracebus.store import CallKind

Function = Callable[..., Any]
Describe = Callable[[tuple[Any, ...], dict[str, Any]], Call]

_DECORATION = "_tracebus_tool"


def wrap(function: Any, kind: CallKind | None, name: str | None, options: StepOptions) -> Any:
    """Make each call of *function* a :class:`Call`."""
    if isinstance(function, classmethod | staticmethod):
        return type(function)(wrap(function.__func__, kind, name, options))
    if not callable(function):
        raise TypeError(f"Only a function can be recorded, not a {type(function).__name__}.")
    describer = CallDescriber(function, kind, name, options)
    describe = describer.describe
    if inspect.iscoroutinefunction(function):
        wrapper = _coroutine_function(function, describe)
    elif inspect.isasyncgenfunction(function):
        wrapper = _async_generator_function(function, describe)
    elif inspect.isgeneratorfunction(function):
        wrapper = _generator_function(function, describe)
    else:
        wrapper = _plain_function(function, describe)
    # A class's __dict__ holds its methods, which do not belong on a function.
    updated = () if inspect.isclass(function) else functools.WRAPPER_UPDATES
    functools.update_wrapper(wrapper, function, updated=updated)
    if kind == "tool":
        vars(wrapper)[_DECORATION] = describer.name, options
    return wrapper


def tool_decoration(function: object) -> tuple[str, StepOptions] | None:
    """The name and options with which *function* was made a tool, if it was."""
    return getattr(function, _DECORATION, None)


def _plain_function(function: Function, describe: Describe) -> Function:
    def recorded(*args: Any, **kwargs: Any) -> Any:
        return perform(describe(args, kwargs), partial(function, *args, **kwargs))

    return recorded


def _coroutine_function(function: Function, describe: Describe) -> Function:
    async def recorded(*args: Any, **kwargs: Any) -> Any:
        return await aperform(describe(args, kwargs), partial(function, *args, **kwargs))

    return recorded


def _open_generator(attempts: Attempts, *, asynchronous: bool) -> Any:
    """``perform`` for a generator function, whose attempts fail only while they are driven."""
    answer = None if attempts.number else ask(attempts.call)
    if answer is None:
        return attempts.open_generator()
    attempts.may_repeat = False
    return answer.generator(asynchronous=asynchronous)


def _generator_function(function: Function, describe: Describe) -> Function:
    def recorded(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        attempts = Attempts(describe(args, kwargs), partial(function, *args, **kwargs))
        while True:
            stream = _open_generator(attempts, asynchronous=False)
            advance, argument = stream.send, None
            while True:
                try:
                    item = advance(argument)
                except StopIteration as stop:
                    return stop.value
                except BaseException as error:
                    if not attempts.failed(error):
                        raise
                    break
                attempts.may_repeat = False  # The caller would see the item twice.
                try:
                    advance, argument = stream.send, (yield item)
                except GeneratorExit:
                    stream.close()
                    raise
                except BaseException as error:
                    advance, argument = stream.throw, error
            attempts.pause()

    return recorded


def _async_generator_function(function: Function, describe: Describe) -> Function:
    async def recorded(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        attempts = Attempts(describe(args, kwargs), partial(function, *args, **kwargs))
        while True:
            stream = _open_generator(attempts, asynchronous=True)
            next_item = first_item(stream)
            while True:
                try:
                    item = await next_item
                except StopAsyncIteration:
                    return
                except BaseException as error:
                    if not attempts.failed(error):
                        raise
                    break
                attempts.may_repeat = False
                try:
                    next_item = stream.asend((yield item))
                except GeneratorExit:
                    await stream.aclose()
                    raise
                except BaseException as error:
                    next_item = stream.athrow(error)
            await attempts.async_pause()

    return recorded
