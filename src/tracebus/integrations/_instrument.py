"""``instrument`` and ``uninstrument``."""

from typing import Any, TypeVar, overload

from tracebus.integrations._clients import hook_client
from tracebus.integrations._hooks import hook_all, unhook_all
from tracebus.recorder import StepOptions

Client = TypeVar("Client")

_WHOLE_PROCESS = object()


@overload
def instrument(*, capture_input: bool = True, capture_output: bool = True) -> None: ...
@overload
def instrument(
    client: Client, *, capture_input: bool = True, capture_output: bool = True
) -> Client: ...
def instrument(
    client: Any = _WHOLE_PROCESS, *, capture_input: bool = True, capture_output: bool = True
) -> Any:
    """Record the model calls of the whole process, or of one ``openai`` or ``anthropic`` client.

    Chat completions, responses and messages become ``reason`` steps, plain or streamed, and can be
    replayed. This changes *client* itself and the copies that it makes from now on, and returns
    it. *capture_input* and *capture_output* are as for :func:`tool`. Raises TypeError for any other
    kind of client.
    """
    if client is _WHOLE_PROCESS:
        return hook_all()
    hook_client(client, StepOptions(capture_input=capture_input, capture_output=capture_output))
    return client


def uninstrument() -> None:
    """Undo ``instrument()``. A client that was instrumented on its own stays so."""
    unhook_all()
