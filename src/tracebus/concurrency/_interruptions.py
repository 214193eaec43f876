"""How asyncio and trio interrupt a task: by cancellation, and by Ctrl-C."""

import inspect
import sys
from collections.abc import Callable
from functools import cache
from typing import Any


def defer_ctrl_c(*functions: Callable[..., Any]) -> None:
    """On trio, make Ctrl-C wait for a checkpoint in *functions* and all that they call.

    Trio raises it at any line, and is left hanging if that is inside one of anyio's scopes. A
    decorator would have to import trio.
    """
    if lowlevel := getattr(sys.modules.get("trio"), "lowlevel", None):
        _decorate_once(lowlevel.enable_ki_protection, functions)


def allow_ctrl_c(*functions: Callable[..., Any]) -> None:
    """Undo `defer_ctrl_c` inside *functions*, which call the user's code."""
    if lowlevel := getattr(sys.modules.get("trio"), "lowlevel", None):
        _decorate_once(lowlevel.disable_ki_protection, functions)


@cache
def _decorate_once(mark: Callable[..., Any], functions: tuple[Callable[..., Any], ...]) -> None:
    for function in functions:
        mark(function)


def is_cancellation(error: BaseException) -> bool:
    """Whether *error* is how asyncio or trio cancels a task."""
    for module, name in (("asyncio", "CancelledError"), ("trio", "Cancelled")):
        if isinstance(error, getattr(sys.modules.get(module), name, ())):
            return True
    return False


def is_stray_cancellation(error: BaseException) -> bool:
    """asyncio's CancelledError, from something awaited rather than for the calling task."""
    asyncio = sys.modules.get("asyncio")
    if not (asyncio and isinstance(error, asyncio.CancelledError)):
        return False
    try:
        return not asyncio.current_task().cancelling()
    except (AttributeError, RuntimeError):  # There is no asyncio task.
        return True


def can_await(leaving: BaseException | None) -> bool:
    """Whether an ``async with`` that *leaving* ends may still await: not in a closed coroutine."""
    if not isinstance(leaving, GeneratorExit) or leaving.__traceback__ is None:
        return True
    return bool(leaving.__traceback__.tb_frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR)
