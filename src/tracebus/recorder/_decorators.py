"""Decorators that record each call of a function. All work with or without parentheses."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

from tracebus.events import PHASES
from tracebus.recorder._outputs import BoundaryOutput, ModelOutput
from tracebus.recorder._vocabulary import complaint
from tracebus.recorder._wrapping import wrap

F = TypeVar("F", bound=Callable[..., Any])

_RETRY_PAUSE_SECONDS = 0.1


def _is_function(value: object) -> bool:
    return callable(value) or isinstance(value, classmethod)


def _decorate(first: object, **options: Any) -> Any:
    """*first* is the function if the decorator has no parentheses."""
    if not isinstance(options["name"], str | None):
        raise TypeError(f"name must be text, not {options['name']!r}.")
    return wrap(first, **options) if _is_function(first) else partial(wrap, **options)


def _count(name: str, value: object, least: int) -> int:
    if not isinstance(value, int) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return value


@overload
def tool(
    function: F,
    /,
    retry_policy: int = 0,
    *,
    name: str | None = None,
    capture_input: bool = True,
    capture_output: bool = True,
) -> F: ...
@overload
def tool(
    name: str | None = None,
    retry_policy: int = 0,
    *,
    capture_input: bool = True,
    capture_output: bool = True,
) -> Callable[[F], F]: ...
def tool(
    first: Any = None,
    /,
    retry_policy: int = 0,
    *,
    name: str | None = None,
    capture_input: bool = True,
    capture_output: bool = True,
) -> Any:
    """Record each call as a ``tool`` step, with its arguments and its result.

    A call that raises an Exception is repeated up to *retry_policy* times, after 0.1 s, 0.2 s and
    so on up to 2 s. Each attempt that is repeated becomes a ``retry`` step.
    """
    return _decorate(
        first,
        phase="tool",
        call="tool",
        name=name if first is None or _is_function(first) else first,
        attempts=_count("retry_policy", retry_policy, 0) + 1,
        pause=_RETRY_PAUSE_SECONDS,
        capture_input=capture_input,
        capture_output=capture_output,
    )


@overload
def llm_wrapper(
    function: F,
    /,
    *,
    name: str | None = None,
    capture_input: bool = True,
    capture_output: bool = True,
) -> F: ...
@overload
def llm_wrapper(
    name: str | None = None, *, capture_input: bool = True, capture_output: bool = True
) -> Callable[[F], F]: ...
def llm_wrapper(
    first: Any = None,
    /,
    *,
    name: str | None = None,
    capture_input: bool = True,
    capture_output: bool = True,
) -> Any:
    """Record each call as a ``reason`` step, with the text, model and token usage of its reply.

    If the function returns a stream, the step ends with the stream.
    """
    return _decorate(
        first,
        phase="reason",
        call="model",
        name=name if first is None or _is_function(first) else first,
        output=ModelOutput,
        capture_input=capture_input,
        capture_output=capture_output,
    )


@overload
def boundary(phase: F) -> F: ...
@overload
def boundary(
    phase: str = "act",
    *,
    name: str | None = None,
    capture_input: bool = True,
    capture_output: bool = True,
) -> Callable[[F], F]: ...
def boundary(
    phase: Any = "act",
    *,
    name: str | None = None,
    capture_input: bool = True,
    capture_output: bool = True,
) -> Any:
    """Record each call as a step of *phase*, with the return value in ``output["result"]``."""
    chosen = "act" if _is_function(phase) else phase
    if not isinstance(chosen, str):
        raise TypeError(f"phase must be text such as 'act', not {chosen!r}.")
    return _decorate(
        phase,
        phase=chosen,
        complaint=complaint("phase", chosen, PHASES),
        name=name,
        output=BoundaryOutput,
        capture_input=capture_input,
        capture_output=capture_output,
    )


@overload
def retry_block(max_attempts: F) -> F: ...
@overload
def retry_block(max_attempts: int = 3, *, capture_input: bool = True) -> Callable[[F], F]: ...
def retry_block(max_attempts: Any = 3, *, capture_input: bool = True) -> Any:
    """Call the function up to *max_attempts* times, with no pause, and raise its last error.

    Each failed attempt is a ``retry`` step. Success records nothing.
    """
    return _decorate(
        max_attempts,
        phase="retry",
        name=None,
        attempts=3 if _is_function(max_attempts) else _count("max_attempts", max_attempts, 1),
        only_failures=True,
        capture_input=capture_input,
    )
