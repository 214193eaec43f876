"""Batches of events as JSON, posted to a URL and signed in the Standard Webhooks scheme."""

import base64
import hmac
import os
import socket
import ssl
from collections.abc import Mapping

import msgspec

from tracebus.events import Event, event_clock
from tracebus.sinks._addresses import split_url
from tracebus.sinks._forwarder import RETRY_SECONDS
from tracebus.sinks._http import HTTPForwarder, parse_pairs
from tracebus.sinks._origins import EventsByRun
from tracebus.sinks._retry import ForwardingError

_VERSION = 1
_GONE, _TOO_LARGE = 410, 413


class WebhookSink(HTTPForwarder):
    """Posts every event to *url*, in batches, as ``{"version": 1, "events": [...], ...}``.

    With a *secret* (``whsec_`` and base64), each request is signed in the Standard Webhooks scheme.
    A request has *timeout* seconds, and a batch is retried for *retry_for* seconds under one
    ``webhook-id``. Raises ValueError for a malformed argument.
    """

    _retryable_statuses = frozenset({408, 429, *range(500, 600)})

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
        super().__init__("webhook", parts, {**(headers or {})}, timeout, retry_for, tls)
        self._key = None if secret is None else _signing_key(secret)
        self._gone = False

    async def _send(self, by_run: EventsByRun) -> None:
        if events := [event for events in by_run.values() for event in events]:
            too_large = await self._post_events(events)
            if too_large:
                raise ForwardingError(
                    f"{too_large} of {len(events)} events were each too large for "
                    f"{self._destination}, which took the rest. Raise its limit on request size."
                )

    async def _post_events(self, events: list[Event]) -> int:
        """Return the number of events that are too large even when sent alone."""
        if self._gone:
            raise ForwardingError(f"Nothing is sent to {self._destination}: it answered 410 Gone.")
        sender = {"host": socket.gethostname(), "pid": os.getpid()}
        body = msgspec.json.encode({"version": _VERSION, **sender, "events": events})
        message_id = f"msg_{os.urandom(16).hex()}"
        reply = await self._post(body, lambda: self._message_headers(message_id, body))
        if reply.is_success:
            return 0
        if reply.status_code != _TOO_LARGE:
            self._gone = reply.status_code == _GONE
            raise self._refusal(f"{len(events)} events", reply.status_code)
        if half := len(events) // 2:
            return await self._post_events(events[:half]) + await self._post_events(events[half:])
        return 1

    def _message_headers(self, message_id: str, body: bytes) -> dict[str, str]:
        now = str(int(event_clock.now()))
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": now,
        }
        if self._key:
            signature = hmac.digest(self._key, f"{message_id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return headers


def webhook_from_environment(url: str) -> WebhookSink:
    name = "TRACEBUS_WEBHOOK_HEADERS"
    secret = os.environ.get("TRACEBUS_WEBHOOK_SECRET", "").strip() or None
    return WebhookSink(url, headers=parse_pairs(os.environ.get(name, ""), name), secret=secret)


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
