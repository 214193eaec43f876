"""botocore, which retries in ``Endpoint.make_request`` and waits with ``time.sleep``."""

import sys
import time
from typing import Any

from tracebus.integrations._hooks import Patches
from tracebus.integrations._http._client_call import as_client_call, skips_pause


def install(patches: Patches) -> None:
    endpoint = sys.modules[patches.module]
    patches.wrap(endpoint.Endpoint, "make_request", as_client_call)
    patches.set(endpoint, "time", _TimeWithoutReplayedPauses())


class _TimeWithoutReplayedPauses:
    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)

    def sleep(self, seconds: float) -> None:
        if not skips_pause():
            time.sleep(seconds)
