"""Instrumenting one client: the hooks are put in place, and record only what it sends."""

import functools
from typing import Any

from tracebus.integrations._hooks import hook_library
from tracebus.integrations._http._client_call import MARK
from tracebus.recorder import StepOptions


def mark_client(client: Any, options: StepOptions) -> None:
    homes = {kind.__module__ for kind in type(client).__mro__}
    if generated := homes & {"openai._base_client", "anthropic._base_client"}:
        libraries = [*generated, "httpx", "httpx2"]
        _mark_with_copies(client, options)
    elif "google.genai.client" in homes:
        libraries = ["google.genai._api_client", "httpx", "httpx2", "aiohttp"]
        libraries += ["http.client", "urllib3"]  # For Vertex with Google's credentials.
        api = client._api_client
        # The Interactions API has a client of its own, which shares only these connections.
        for part in filter(None, (api, api._httpx_client, api._async_httpx_client)):
            setattr(part, MARK, options)
    else:
        raise TypeError(
            "instrument takes a client such as openai.OpenAI(), anthropic.AsyncAnthropic() or "
            f"genai.Client(), not this {type(client).__name__}. Call it with no argument to record "
            "every request, or record other clients with @tracebus.llm_wrapper."
        )
    for library in libraries:
        hook_library(library)


def _mark_with_copies(client: Any, options: StepOptions) -> None:
    @functools.wraps(type(client).copy)
    def copy(**changes: Any) -> Any:
        made = type(client).copy(client, **changes)
        _mark_with_copies(made, options)
        return made

    setattr(client, MARK, options)
    client.copy = client.with_options = copy
