"""Forwarding without code changes, to the destinations that TRACEBUS_FORWARD lists."""

import os
import re
import threading
from typing import TYPE_CHECKING, Any

from tracebus.bus import Subscription

if TYPE_CHECKING:
    from tracebus.sinks._forwarder import Forwarder

VARIABLE = "TRACEBUS_FORWARD"

_DESTINATION = re.compile(
    r"(?P<nats>(?:nats|tls)://.*)|(?P<kind>otlp|webhook)(?:\+(?P<url>.*))?", re.IGNORECASE
)
_FORMS = "otlp, otlp+http://host:4318, webhook+https://host/path or nats://host:4222"

_applied = ""
_subscriptions: list[Subscription] = []
# By process id, since a fork may come while another thread holds the lock.
_locks: dict[int, threading.RLock] = {}


def forward_from_environment() -> None:
    """Subscribe a forwarder for each destination, once. A changed list replaces the earlier one.

    Raises ValueError for a malformed destination, and then subscribes none.
    """
    global _applied
    wanted = os.environ.get(VARIABLE, "")
    if wanted == _applied:
        return
    with _locks.setdefault(os.getpid(), threading.RLock()):
        if wanted != _applied:
            sinks = _listed_sinks()
            while _subscriptions:
                _subscriptions.pop().close()
            _subscriptions.extend(sink._subscribe_unattended() for sink in sinks)
            _applied = wanted


def listed_urls(kind: str) -> list[str | None]:
    """The URLs that the variable gives for *kind*. None stands for a bare ``otlp``."""
    urls = []
    for number, item in enumerate(os.environ.get(VARIABLE, "").replace(",", " ").split(), 1):
        match = _DESTINATION.fullmatch(item)
        if not match or item.lower() == "webhook":
            # The item itself may be a credential, or half of one.
            problem = (
                "does not say what is at its URL: put otlp+ or webhook+ before it"
                if item.lower().startswith(("http://", "https://"))
                else "is no destination"
            )
            raise ValueError(
                f"Item {number} of {VARIABLE} {problem}. List any of {_FORMS}, separated by "
                "commas. Write a comma inside a URL as %2C."
            )
        if (match["kind"] or "nats").lower() == kind:
            urls.append(match["nats"] or match["url"])
    return list(dict.fromkeys(urls))


def nats_servers() -> list[str]:
    if servers := [url for url in listed_urls("nats") if url]:
        return servers
    raise ValueError(
        f"No NATS server is named. Give a URL such as nats://host:4222, or list it in {VARIABLE}."
    )


def _listed_sinks() -> "list[Forwarder[Any]]":
    """Each forwarder is imported only if it is listed, since it may need an extra."""
    receivers, webhooks, cluster = map(listed_urls, ("otlp", "webhook", "nats"))
    sinks: list[Forwarder[Any]] = []
    try:
        if receivers:
            from tracebus.sinks._otlp.settings import turned_off
            from tracebus.sinks._otlp.sink import OTLPSink

            # A bare `otlp` defers to the OTEL_* variables, also to those that turn exporting off.
            sinks += [OTLPSink(url) for url in receivers if url or not turned_off()]
        if webhooks:
            from tracebus.sinks._webhook import webhook_from_environment

            sinks += [webhook_from_environment(url or "") for url in webhooks]
        if cluster:
            from tracebus.sinks._nats.sink import NATSSink

            sinks.append(NATSSink(nats_servers()))
    except ValueError as error:
        raise ValueError(f"{VARIABLE} cannot be used. {error}") from None
    return sinks
