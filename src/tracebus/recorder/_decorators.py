"""Decorators that record each call of a function. All work with or without parentheses."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

from tracebus.recorder._call import StepOptions
from tracebus.recorder._wrapping import wrap
from tracebus.store import CallKind

F = TypeVar("F", bound=Callable[..., Any])

_RETRY_PAUSE_SECONDS = 0.1


def _is_function(value: object) -> bool:
    return callable(value) or isinstance(value, classmethod)


def _decorate(first: object, kind: CallKind | None, name: object, options: StepOptions) -> Any:
    """*first* is the function if the decorator has no parentheses."""
    if not isinstance(name, str | None):
        raise TypeError(f"name must be text, not {name!r}.")
    decorator = partial(wrap, kind=kind, name=name, options=options)
    return decorator(first) if _is_function(first) else decorator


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

    It takes a plain or async function, a method or a generator function, and keeps its kind and
    signature. The step has the function's name, or *name*. ``capture_input=False`` and
    ``capture_output=False`` store ``[not recorded]`` in place of the arguments or the result.

    A call that raises an Exception is repeated up to *retry_policy* times, after 0.1 s, 0.2 s and
    so on up to 2 s. Each attempt that is repeated becomes a ``retry`` step.
    """
    options = StepOptions(
        attempts=_count("retry_policy", retry_policy, 0) + 1,
        pause=_RETRY_PAUSE_SECONDS,
        capture_input=capture_input,
        capture_output=capture_output,
    )
    return _decorate(
        first, "tool", name if first is None or _is_function(first) else first, options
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

    Those are found in the replies of openai, anthropic, google-genai and LangChain, so return the
    whole reply rather than its text. If the function returns a stream, the step ends with the
    stream. *name*, *capture_input* and *capture_output* are as for :func:`tool`.
    """
    options = StepOptions(capture_input=capture_input, capture_output=capture_output)
    return _decorate(
        first, "model", name if first is None or _is_function(first) else first, options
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
    """Record each call as a step of *phase*, with the return value in ``output["result"]``.

    This is :func:`step` for a function of the agent's own logic, whose body always runs. *name*,
    *capture_input* and *capture_output* are as for :func:`tool`.
    """
    chosen = "act" if _is_function(phase) else phase
    if not isinstance(chosen, str):
        raise TypeError(f"phase must be text such as 'act', not {chosen!r}.")
    options = StepOptions(phase=chosen, capture_input=capture_input, capture_output=capture_output)
    return _decorate(phase, None, name, options)


@overload
def retry_block(max_attempts: F) -> F: ...
@overload
def retry_block(max_attempts: int = 3, *, capture_input: bool = True) -> Callable[[F], F]: ...
def retry_block(max_attempts: Any = 3, *, capture_input: bool = True) -> Any:
    """Call the function up to *max_attempts* times, with no pause, and raise its last error.

    Each failed attempt is a ``retry`` step, with the arguments unless *capture_input* is False.
    Success records nothing.
    """
    attempts = 3 if _is_function(max_attempts) else _count("max_attempts", max_attempts, 1)
    options = StepOptions(
        phase="retry", attempts=attempts, only_failures=True, capture_input=capture_input
    )
    return _decorate(max_attempts, None, None, options)
