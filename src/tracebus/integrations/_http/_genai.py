"""google-genai's client, which retries through tenacity."""

import sys
from collections.abc import Callable
from typing import Any

from tracebus.integrations._hooks import Patches
from tracebus.integrations._http._client_call import as_client_call, skips_pause


def install(patches: Patches) -> None:
    module = sys.modules[patches.module]
    patches.wrap(module.BaseApiClient, "_request", as_client_call)
    patches.wrap(module.BaseApiClient, "_async_request", as_client_call)
    patches.wrap(module.tenacity.wait_exponential_jitter, "__call__", _without_replayed_pause)


def _without_replayed_pause(seconds_to_wait: Callable[..., float]) -> Callable[..., float]:
    def seconds(*args: Any, **kwargs: Any) -> float:
        return 0.0 if skips_pause() else seconds_to_wait(*args, **kwargs)

    return seconds
