"""What the network forwarders share: batching, retries and the life of a connection."""

import importlib
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

import anyio

from tracebus.bus import Subscription, subscribe
from tracebus.concurrency import checked_seconds
from tracebus.events import Event, RunFinished
from tracebus.sinks._origins import EventsByRun, SeenRuns
from tracebus.sinks._retry import Retrier, logger
from tracebus.store import Run

RETRY_SECONDS = 300.0

# A request for each event would compete with the agent for the GIL. A pause lets a batch build up.
_PAUSE_SECONDS = 0.05
_EVENTS_WORTH_A_REQUEST = 100


class _Closable(Protocol):
    async def aclose(self) -> None: ...


Link = TypeVar("Link", bound=_Closable)


class Forwarder(ABC, Generic[Link]):
    """A sink that sends each batch over a link, which it opens again after a close or a fork."""

    background = True

    def __init__(self, destination: str, retry_for: float, new_link: Callable[[], Link]) -> None:
        """*destination* goes into logs, so it holds no credentials."""
        self._destination = destination
        self._retrier = Retrier(destination, checked_seconds("retry_for", retry_for))
        self._runs = SeenRuns()
        self._new_link = new_link
        # By process id. A child must neither use nor close the sockets of its parent.
        self._links: dict[int, Link] = {}
        self._last_run_id = ""
        self._last_sent = 0.0
        self._unattended: Subscription | None = None

    async def write(self, batch: Sequence[Event]) -> None:
        """Send *batch*, retrying for up to *retry_for* seconds. Raises if any of it is lost."""
        by_run = self._runs.group(batch)
        try:
            await self._pace(batch)
            await self._send(by_run)
        except BaseException:
            self._runs.note_loss(by_run)
            raise

    async def aclose(self) -> None:
        """Close the connection. A later write opens another."""
        counts = self._unattended.statistics() if self._unattended else None
        if counts and (lost := counts.dropped + counts.failed):
            logger.warning(
                "tracebus could not forward %d of %d events to %s. Run folders are not affected, "
                "and `tracebus export` sends one to OTLP or NATS again.",
                lost,
                lost + counts.delivered,
                self._destination,
            )
        if link := self._links.pop(os.getpid(), None):
            await link.aclose()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self._destination}>"

    def _subscribe_unattended(self) -> Subscription:
        """Subscribe, and log the losses on closing, since nobody can ask for the statistics."""
        self._unattended = subscribe(self)
        return self._unattended

    @property
    def _link(self) -> Link:
        pid = os.getpid()
        if pid not in self._links:
            self._links[pid] = self._new_link()
        return self._links[pid]

    async def _pace(self, batch: Sequence[Event]) -> None:
        if not batch:
            return
        # Sessions that share a sink take turns, and must not wait for one another's pauses.
        trickling = batch[0].run_id == self._last_run_id and type(batch[-1]) is not RunFinished
        pause = self._last_sent + _PAUSE_SECONDS - time.monotonic()
        if trickling and pause > 0 and len(batch) < _EVENTS_WORTH_A_REQUEST:
            await anyio.sleep(pause)
        self._last_run_id, self._last_sent = batch[-1].run_id, time.monotonic()

    async def _end_export(self, run: Run, step_ids: list[int]) -> None:
        """Called once all of a stored run has been sent."""

    @abstractmethod
    async def _send(self, by_run: EventsByRun) -> None: ...


def require_extra(extra: str, module: str) -> None:
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs the {extra} extra of tracebus ({error}). Install it with "
            f'`pip install ".[{extra}]"` in a clone of tracebus.',
            name=error.name,
        ) from None
