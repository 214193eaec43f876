"""The tools of the command line: HTTP endpoints, fixed stubs and a module's functions."""

import itertools
import json
import os
import ssl
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from .._bundle.model import Signature
from .._current_call import CallContext
from .._failure import Failure, describe
from .._files import read_object
from .._job import ANSWERS_HEADER, KEY_HEADER, SIGNATURES_VARIABLE, SPAN_HEADER
from .._tools import Toolbox
from .._values import Object, parse_object

if TYPE_CHECKING:
    import httpx2

_CONNECT_SECONDS = 30
# Of a failure's body that is not our own `{"error": ...}`, such as a proxy's page.
_QUOTED_CHARACTERS = 2000


class RemoteTools:
    def __init__(self, targets: dict[str, str | Object], functions: Toolbox) -> None:
        self._targets = targets
        self._functions = functions
        self.refs: Collection[str] = {*targets, *functions.refs}
        # One client for each call in flight: a shared pool slows down as it grows.
        self._idle: dict[str, list[httpx2.AsyncClient]] = {ref: [] for ref in targets}
        self._tls: ssl.SSLContext | None = None
        file = os.environ.get(SIGNATURES_VARIABLE)
        self._signatures = read_object(Path(file), "the tools' signatures") if file else {}

    def signature(self, ref: str) -> Signature:
        if ref not in self._targets:
            return self._functions.signature(ref)
        return Signature(**self._signatures.get(ref, {}))

    def commuter_for(self, ref: str) -> None:
        return None

    async def call(self, ref: str, args: Object, context: CallContext) -> Object:
        if ref not in self._targets:
            return await self._functions.call(ref, args, context)
        target = self._targets[ref]
        if not isinstance(target, str):
            return target

        import httpx2

        url = httpx2.URL(target)
        client = self._idle[ref].pop() if self._idle[ref] else self._connect(url)
        headers = {"Content-Type": "application/json", SPAN_HEADER: context.span_id}
        if context.key:
            headers[KEY_HEADER] = context.key()
        if context.answers:
            headers[ANSWERS_HEADER] = json.dumps(context.answers)
        try:
            response = await client.post(url, content=json.dumps(args), headers=headers)
        except httpx2.HTTPError as error:
            # The message may go to a model, so it leaves out the URL and any secret in it.
            raise Failure(f"no reply from {url.netloc.decode()}: {describe(error)}") from error
        finally:
            self._idle[ref].append(client)
        body = parse_object(response.content)
        if response.is_success and body is not None:
            return body
        if not response.is_success and body and isinstance(body.get("error"), str):
            status = "" if response.status_code == 500 else f"status {response.status_code}: "
            raise Failure(f"{status}{body['error']}")
        problem = "the reply is not a JSON object (a dict)" if response.is_success else "it failed"
        quoted = response.text[:_QUOTED_CHARACTERS]
        raise Failure(f"{problem}: status {response.status_code}: {quoted}")

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            for client in itertools.chain(*self._idle.values()):
                await client.aclose()

    def _connect(self, url: "httpx2.URL") -> "httpx2.AsyncClient":
        import httpx2

        local = url.host in ("127.0.0.1", "::1", "localhost")
        if local and url.scheme == "http":
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Trusts nobody, and loads nothing.
        else:
            tls = self._tls = self._tls or httpx2.create_ssl_context()
        return httpx2.AsyncClient(
            verify=tls,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            trust_env=not local,  # No proxy can reach this machine's own ports.
            follow_redirects=True,
        )
