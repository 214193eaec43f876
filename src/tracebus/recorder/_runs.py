"""Opening and closing runs, and what belongs to a run as a whole."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping
from contextvars import copy_context
from typing import Any, ParamSpec, TypeVar, cast

from tracebus.bus import DRAIN_TIMEOUT, Sink, is_async
from tracebus.recorder._process import find_scope, scope_for, start_default, stop_current
from tracebus.recorder._replaying import active_replay, replaying
from tracebus.recorder._session import Session
from tracebus.recorder._settings import Durability, PathLike, Settings
from tracebus.store import trace_directory
from tracebus.values import Masking

P = ParamSpec("P")
R = TypeVar("R")


def init(
    agent_version: str = "0.0.1",
    llm: str = "unknown",
    seed: int | None = 42,
    tools: Iterable[str] | None = None,
    strict: bool = False,
    *,
    sinks: Iterable[Sink] | None = None,
    trace_dir: PathLike | None = None,
    tags: Iterable[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    masking: Masking | bool = True,
    durability: Durability = "batch",
    tool_logs: bool = True,
    drain_timeout: float = DRAIN_TIMEOUT,
) -> None:
    """Start the run of the whole process, which lasts until :func:`stop` or exit.

    Its folder exists once this returns. A run that an earlier call left open is closed first;
    if that one is strict, this raises RuntimeError instead.
    """
    start_default(_settings(**locals()))


def session(
    agent_version: str = "0.0.1",
    llm: str = "unknown",
    seed: int | None = 42,
    tools: Iterable[str] | None = None,
    strict: bool = False,
    *,
    sinks: Iterable[Sink] | None = None,
    trace_dir: PathLike | None = None,
    tags: Iterable[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    masking: Masking | bool = True,
    durability: Durability = "batch",
    tool_logs: bool = True,
    drain_timeout: float = DRAIN_TIMEOUT,
) -> Session:
    """A run for one ``with`` or ``async with`` block. Many can be open at once."""
    return Session(_settings(**locals()))


def _settings(*, trace_dir: PathLike | None, **others: Any) -> Settings:
    return Settings(source="acp", directory=trace_directory(trace_dir), **others)


def stop(reason: str = "success") -> None:
    """Close the current run, and wait until it is on disk.

    The reasons ``error`` and ``failure`` give the status ``failure``, ``stopped`` gives
    ``stopped``, and any other ``success``.
    """
    stop_current(reason)


def update_memory(memory: object) -> None:
    """Store a snapshot of the agent's whole memory. Steps that start from now on point to it."""
    if scope := scope_for("update_memory"):
        scope.recording.update_memory(memory, scope.step_id)


def bind(function: Callable[P, R]) -> Callable[P, R]:
    """Return *function* tied to the current run and step, for another thread to call.

    The result can be called any number of times, and from several threads at once.
    """
    if not callable(function):
        raise TypeError(f"bind takes the function itself, not a {type(function).__name__}.")
    context = copy_context()
    scope, replay = find_scope(), active_replay()

    @functools.wraps(function)
    def bound(*args: P.args, **kwargs: P.kwargs) -> R:
        return context.copy().run(function, *args, **kwargs)

    # A coroutine runs in the context of whoever awaits it, not of whoever made it.
    @functools.wraps(function)
    async def bound_coroutine(*args: P.args, **kwargs: P.kwargs) -> Any:
        with replaying(replay), scope.twin() if scope else contextlib.nullcontext():
            return await cast(Any, function(*args, **kwargs))

    return cast(Callable[P, R], bound_coroutine) if is_async(function) else bound
