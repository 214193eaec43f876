"""The clients of openai and anthropic, and others that the Stainless generator has written."""

import functools
import sys

from tracebus.integrations._hooks import Patches
from tracebus.integrations._http._client_call import as_client_call, as_pause


def install(patches: Patches) -> None:
    module = sys.modules[patches.module]
    for client in (module.SyncAPIClient, module.AsyncAPIClient):
        patches.wrap(client, "request", functools.partial(as_client_call, returns_objects=True))
        patches.wrap(client, "_sleep_for_retry", as_pause)
