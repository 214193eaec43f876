"""Forwarding without code changes, to the destinations that TRACEBUS_FORWARD lists."""

import logging
import os
import re
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tracebus.bus import Subscription, subscribe
from tracebus.events import Event

if TYPE_CHECKING:
    from tracebus.sinks._forwarder import Forwarder

VARIABLE = "TRACEBUS_FORWARD"

_DESTINATION = re.compile(
    r"(?P<nats>(?:nats|tls)://.*)|(?P<kind>otlp|webhook)(?:\+(?P<url>.*))?", re.IGNORECASE
)
_FORMS = "otlp, otlp+http://host:4318, webhook+https://host/path or nats://host:4222"

logger = logging.getLogger("tracebus")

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
            sinks = _build_sinks(wanted)
            while _subscriptions:
                _subscriptions.pop().close()
            _subscriptions.extend(_LossLogger(sink).subscription for sink in sinks)
            _applied = wanted


def listed_urls(kind: str) -> list[str | None]:
    """The URLs that the variable gives for *kind*. None stands for a bare ``otlp``."""
    return [url for its_kind, url in _parse(os.environ.get(VARIABLE, "")) if its_kind == kind]


def nats_servers() -> list[str]:
    if servers := [url for url in listed_urls("nats") if url]:
        return servers
    raise ValueError(
        f"No NATS server is named. Give a URL such as nats://host:4222, or list it in {VARIABLE}."
    )


def _parse(text: str) -> list[tuple[str, str | None]]:
    destinations: list[tuple[str, str | None]] = []
    for number, item in enumerate(text.replace(",", " ").split(), 1):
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
        destinations.append(((match["kind"] or "nats").lower(), match["nats"] or match["url"]))
    return list(dict.fromkeys(destinations))


def _build_sinks(text: str) -> "list[Forwarder[Any]]":
    """Each forwarder is imported only if it is listed, since it may need an extra."""
    destinations = _parse(text)
    built: list[Forwarder[Any]] = []
    try:
        for kind, url in destinations:
            if kind == "otlp":
                from tracebus.sinks._otlp.sink import OTLPSink

                built.append(OTLPSink(url))
            elif kind == "webhook":
                from tracebus.sinks._webhook import WebhookSink

                built.append(WebhookSink(url or "", **_webhook_options()))
        if cluster := [url for kind, url in destinations if kind == "nats" and url]:
            from tracebus.sinks._nats.sink import NATSSink

            built.append(NATSSink(cluster))
    except ValueError as error:
        raise ValueError(f"{VARIABLE} cannot be used. {error}") from None
    return built


def _webhook_options() -> dict[str, Any]:
    from tracebus.sinks._http import parse_pairs

    name = "TRACEBUS_WEBHOOK_HEADERS"
    return {
        "headers": parse_pairs(os.environ.get(name, ""), name),
        "secret": os.environ.get("TRACEBUS_WEBHOOK_SECRET", "").strip() or None,
    }


class _LossLogger:
    """Logs a forwarder's losses as it closes, since nobody can ask for its statistics."""

    background = True

    def __init__(self, sink: "Forwarder[Any]") -> None:
        self._sink = sink
        self.__qualname__ = type(sink).__name__  # What the bus calls it in its warnings.
        self.subscription = subscribe(self)

    async def write(self, batch: Sequence[Event]) -> None:
        await self._sink.write(batch)

    async def aclose(self) -> None:
        counts = self.subscription.statistics()
        if lost := counts.dropped + counts.failed:
            logger.warning(
                "tracebus could not forward %d of %d events to %s. Run folders are not affected, "
                "and `tracebus export` sends one to OTLP or NATS again.",
                lost,
                lost + counts.delivered,
                self._sink._destination,
            )
        await self._sink.aclose()
