"""Batches of events as JSON, posted to a URL and signed in the Standard Webhooks scheme."""

import base64
import hmac
import os
import socket
import ssl
import time
from collections.abc import Mapping

import httpx2
import msgspec

from tracebus.events import Event
from tracebus.sinks._addresses import split_url
from tracebus.sinks._forwarder import RETRY_SECONDS, Forwarder
from tracebus.sinks._http import HTTPDestination, HTTPReply
from tracebus.sinks._origins import EventsByRun
from tracebus.sinks._retry import ForwardingError

_VERSION = 1
_RETRYABLE_STATUSES = frozenset({408, 429, *range(500, 600)})
_GONE, _TOO_LARGE = 410, 413


class WebhookSink(Forwarder[httpx2.AsyncClient]):
    """Posts every event to *url*, in batches, as ``{"version": 1, "events": [...], ...}``.

    With a *secret* (``whsec_`` and base64), each request is signed in the Standard Webhooks scheme.
    A request has *timeout* seconds, and a batch is retried for *retry_for* seconds under one
    ``webhook-id``. Raises ValueError for a malformed argument.
    """

    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        secret: str | None = None,
        timeout: float = 15.0,
        retry_for: float = RETRY_SECONDS,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        parts = split_url(url, "A webhook's URL", ("https", "http"))
        self._endpoint = HTTPDestination(parts, headers or {}, timeout, tls)
        self._key = None if secret is None else _signing_key(secret)
        self._gone = False
        destination = f"the webhook at {self._endpoint.server}"
        super().__init__(destination, retry_for, self._endpoint.new_client)

    async def _send(self, by_run: EventsByRun) -> None:
        if events := [event for events in by_run.values() for event in events]:
            too_large = await self._post(events)
            if too_large:
                raise ForwardingError(
                    f"{too_large} of {len(events)} events were each too large for "
                    f"{self._destination}, which took the rest. Raise its limit on request size."
                )

    async def _post(self, events: list[Event]) -> int:
        """Return the number of events that are too large even when sent alone."""
        if self._gone:
            raise ForwardingError(f"Nothing is sent to {self._destination}: it answered 410 Gone.")
        sender = {"host": socket.gethostname(), "pid": os.getpid()}
        body = msgspec.json.encode({"version": _VERSION, **sender, "events": events})
        message_id = f"msg_{os.urandom(16).hex()}"

        async def attempt() -> HTTPReply:
            headers = self._headers(message_id, body)
            return await self._endpoint.post(self._link, body, headers, _RETRYABLE_STATUSES)

        reply = await self._retrier.run(attempt)
        if reply.ok:
            return 0
        if reply.status == _TOO_LARGE:
            half = len(events) // 2
            return await self._post(events[:half]) + await self._post(events[half:]) if half else 1
        self._gone = reply.status == _GONE
        raise ForwardingError(
            f"{len(events)} events were refused by {self._destination} with status "
            f"{reply.status}. {reply.remedy}"
        )

    def _headers(self, message_id: str, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": now,
        }
        if self._key:
            signature = hmac.digest(self._key, f"{message_id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return headers


def _signing_key(secret: str) -> bytes:
    try:
        encoded = secret.strip().removeprefix("whsec_")
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except (ValueError, TypeError, AttributeError):
        key = b""
    if not key:
        raise ValueError(
            "A webhook's secret must be whsec_ followed by a key in base64. Make one with "
            '`echo "whsec_$(openssl rand -base64 32)"`.'
        )
    return key
