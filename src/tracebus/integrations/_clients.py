"""Recording the calls of an openai or anthropic client.

Every method of these clients, the ``stream`` and ``parse`` helpers too, ends in the client's
``request``. Standing in for that leaves the helpers' own code to run in a replay.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from tracebus.recorder import ModelOutput, replay_for_call, wrap

_STEP_NAMES = {
    "openai": {"/chat/completions": "openai.chat", "/responses": "openai.responses"},
    "anthropic": {"/v1/messages": "anthropic.messages"},
}
_NOT_SENT = ("Omit", "NotGiven")


Client = TypeVar("Client")


def instrument(
    client: Client, *, capture_input: bool = True, capture_output: bool = True
) -> Client:
    """Record the chat, responses and messages calls of an openai or anthropic client.

    This changes *client* itself, and the copies that it makes from now on, and returns it.
    """
    _hook(client, capture_input=capture_input, capture_output=capture_output)
    return client


def _hook(client: Any, **options: bool) -> None:
    packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    package = next((name for name in _STEP_NAMES if name in packages), None)
    if package is None or not callable(getattr(client, "request", None)):
        raise TypeError(
            f"instrument takes a client such as openai.OpenAI() or anthropic.AsyncAnthropic(), not "
            f"this {type(client).__name__}. Record other clients with @acp.llm_wrapper."
        )
    # From the class, so that instrumenting twice does not record twice.
    send = type(client).request.__get__(client)
    recorded = {
        path: wrap(
            send,
            name=name,
            phase="reason",
            call="model",
            output=ModelOutput,
            name_arguments=_request_body,
            **options,
        )
        for path, name in _STEP_NAMES[package].items()
    }

    def route(request_options: Any) -> Callable[..., Any]:
        path = request_options.url.partition("?")[0]
        if request_options.method.lower() == "post" and path in recorded:
            return recorded[path]  # type: ignore[no-any-return]
        if replay := replay_for_call(path):
            replay.require_live(f"The request to {package}'s {path}, which is never recorded,")
        return send  # type: ignore[no-any-return]

    def request(cast_to: Any, options: Any, **others: Any) -> Any:
        return route(options)(cast_to, options, **others)

    async def async_request(cast_to: Any, options: Any, **others: Any) -> Any:
        return await route(options)(cast_to, options, **others)

    @functools.wraps(type(client).copy)
    def copy(**changes: Any) -> Any:
        made = type(client).copy(client, **changes)
        _hook(made, **options)
        return made

    client.request = async_request if inspect.iscoroutinefunction(send) else request
    client.copy = client.with_options = copy


def _request_body(args: tuple[Any, ...], _: dict[str, Any]) -> dict[str, Any]:
    """What is sent, without headers and timeouts, which do not change the answer."""
    options = args[1]
    body = {**(options.json_data or {}), **(options.extra_json or {})}
    return {key: value for key, value in body.items() if type(value).__name__ not in _NOT_SENT}
