"""``instrument`` and ``uninstrument``."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, overload

from tracebus.integrations._hooks import hook_all, is_instrumented, unhook_all
from tracebus.integrations._http._client_call import set_process_options
from tracebus.integrations._http._marking import mark_client
from tracebus.integrations._named_tools import named_tools
from tracebus.recorder import StepOptions

Client = TypeVar("Client")

_WHOLE_PROCESS = object()

# The blocks that have instrumented the process for themselves. It stays so once the user asks too.
_borrowers: set[object] = set()


@overload
def instrument(
    *,
    tools: Iterable[str | Callable[..., Any]] = (),
    capture_input: bool = True,
    capture_output: bool = True,
) -> None: ...
@overload
def instrument(
    client: Client, *, capture_input: bool = True, capture_output: bool = True
) -> Client: ...
def instrument(
    client: Any = _WHOLE_PROCESS,
    *,
    tools: Iterable[str | Callable[..., Any]] = (),
    capture_input: bool = True,
    capture_output: bool = True,
) -> Any:
    """Record what the whole process does inside a run, or the requests of one client.

    With no *client*, every HTTP request and every tool of a known framework becomes a step that
    can be replayed, also for libraries that are imported later. Model calls are ``reason`` steps.

    A function of the program's own that bears the name of a tool offered to the model is a tool
    too. *tools* names any others, as functions or as ``"MODULE:NAME"``. Nothing is imported for it.

    *client* is one of ``openai``, ``anthropic`` or ``google-genai``; any other raises TypeError. It
    is changed in place, as are the copies that it makes from now on, and returned.

    *capture_input* and *capture_output* are as for :func:`tool`, and apply to the requests.
    """
    options = StepOptions(capture_input=capture_input, capture_output=capture_output)
    if client is _WHOLE_PROCESS:
        _borrowers.clear()
        set_process_options(options)
        hook_all()
        return named_tools.add([tools] if isinstance(tools, str) else tools)
    if tools:
        raise TypeError("tools= is for the whole process: call instrument(tools=...) on its own.")
    mark_client(client, options)
    return client


def uninstrument() -> None:
    """Undo ``instrument()``. A client that was instrumented on its own stays so."""
    unhook_all()


@contextmanager
def instrumented_meanwhile() -> Iterator[None]:
    """``instrument()`` for the length of the block, unless it is in force anyway."""
    borrower = object()
    if _borrowers or not is_instrumented():
        _borrowers.add(borrower)
        hook_all()
    try:
        yield
    finally:
        if _borrowers == {borrower}:
            unhook_all()
        _borrowers.discard(borrower)
