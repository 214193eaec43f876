"""Recording the calls of an openai or anthropic client.

Every method of these clients, the ``stream`` and ``parse`` helpers too, ends in the client's
``request``. Standing in for that leaves the helpers' own code to run in a replay.
"""

import functools
import inspect
from typing import Any

from tracebus.recorder import Call, StepOptions, aperform, ask_to_run, perform

_STEP_NAMES = {
    "openai": {"/chat/completions": "openai.chat", "/responses": "openai.responses"},
    "anthropic": {"/v1/messages": "anthropic.messages"},
}
_NOT_SENT = ("Omit", "NotGiven")


def hook_client(client: Any, step_options: StepOptions) -> None:
    packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    package = next((name for name in _STEP_NAMES if name in packages), None)
    if package is None or not callable(getattr(client, "request", None)):
        raise TypeError(
            f"instrument takes a client such as openai.OpenAI() or anthropic.AsyncAnthropic(), not "
            f"this {type(client).__name__}. Record other clients with @tracebus.llm_wrapper."
        )
    # From the class, so that instrumenting twice does not record twice.
    send = type(client).request.__get__(client)

    def describe(options: Any) -> Call | None:
        path = options.url.partition("?")[0]
        name = _STEP_NAMES[package].get(path)
        if name and options.method.lower() == "post":
            return Call("model", name, _request_body(options), options=step_options)
        ask_to_run(f"The request to {package}'s {path}, which is never recorded,")
        return None

    def request(cast_to: Any, options: Any, **others: Any) -> Any:
        call, run = describe(options), functools.partial(send, cast_to, options, **others)
        return perform(call, run) if call else run()

    async def async_request(cast_to: Any, options: Any, **others: Any) -> Any:
        call, run = describe(options), functools.partial(send, cast_to, options, **others)
        return await (aperform(call, run) if call else run())

    @functools.wraps(type(client).copy)
    def copy(**changes: Any) -> Any:
        made = type(client).copy(client, **changes)
        hook_client(made, step_options)
        return made

    client.request = async_request if inspect.iscoroutinefunction(send) else request
    client.copy = client.with_options = copy


def _request_body(options: Any) -> dict[str, Any]:
    """What is sent, without headers and timeouts, which do not change the answer."""
    body = {**(options.json_data or {}), **(options.extra_json or {})}
    return {key: value for key, value in body.items() if type(value).__name__ not in _NOT_SENT}
