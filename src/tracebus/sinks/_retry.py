"""Trying again while a destination is away, the same way for every forwarder."""

import logging
import math
import random
import time
from collections.abc import Awaitable, Callable
from datetime import UTC
from typing import TypeVar

import anyio

from tracebus.events import event_clock

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
# A destination that has never answered is more likely mistyped than restarting.
_SECONDS_UNTIL_REACHED = 2.0
_SECONDS_BETWEEN_WARNINGS = 60.0
# An attempt that is cancelled after this long was hanging, not merely interrupted.
_HANGING_SECONDS = 2.0
_REST_AFTER_HANG_SECONDS = 30.0
_LONGEST_REST_SECONDS = 3600.0
_REMEDY = "Check its address and credentials, and that it is running."

# Not the shared generator: the agent may have seeded that.
_jitter = random.SystemRandom().uniform
logger = logging.getLogger("tracebus")


class ForwardingError(Exception):
    """Events did not reach a destination. The message names the cause and the remedy."""

    # Tells the bus to log the message without a traceback.
    expected = True


class PartlyRejected(ForwardingError):
    """The destination works, but would not keep everything in a batch."""


class Unavailable(Exception):
    """An attempt failed, and a later one may not. The text holds no credentials."""

    def __init__(self, why: str, *, reached: bool = True, retry_after: float | None = None) -> None:
        super().__init__(why)
        self.reached = reached
        self.retry_after = retry_after


class Retrier:
    """Repeats an attempt with growing, jittered pauses, for up to *seconds*.

    A cancelled write means that a session waited its whole ``drain_timeout``. To spare the next
    session that wait, retries then stop until an attempt succeeds, and after a hang so do attempts.
    """

    def __init__(self, destination: str, seconds: float, remedy: str = _REMEDY) -> None:
        self.seconds = seconds
        self._remedy = remedy
        self._destination = destination
        self.reached = True  # A command clears this, to report a wrong address soon.
        self._retries_off = False
        self._resting_until = 0.0
        self._quiet_until = 0.0

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Raises ForwardingError on giving up."""
        began = time.monotonic()
        if began < self._resting_until:
            raise self._giving_up("a moment ago it hung, or asked for a pause")
        pause, attempt_began = _FIRST_PAUSE_SECONDS, None
        try:
            while True:
                attempt_began = time.monotonic()
                try:
                    result = await attempt()
                except Unavailable as failure:
                    attempt_began = None
                    await anyio.sleep(self._pause_after(failure, pause, began))
                    pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                else:
                    self.reached, self._retries_off = True, False
                    return result
        except anyio.get_cancelled_exc_class():
            now = time.monotonic()
            hung = attempt_began is not None and now - attempt_began >= _HANGING_SECONDS
            if hung:
                self._resting_until = now + _REST_AFTER_HANG_SECONDS
            self._retries_off |= hung or pause > _FIRST_PAUSE_SECONDS
            raise

    def _pause_after(self, failure: Unavailable, pause: float, began: float) -> float:
        now = time.monotonic()
        self.reached |= failure.reached
        patience = self.seconds if self.reached else min(self.seconds, _SECONDS_UNTIL_REACHED)
        pause = max(pause * _jitter(0.5, 1), failure.retry_after or 0)
        if self._retries_off or now + pause > began + patience:
            self._resting_until = now + min(failure.retry_after or 0, _LONGEST_REST_SECONDS)
            raise self._giving_up(str(failure)) from None
        # No warning on the short deadline for a first contact: its error follows at once.
        if patience == self.seconds and now >= self._quiet_until:
            self._quiet_until = now + _SECONDS_BETWEEN_WARNINGS
            logger.warning("tracebus is retrying %s: %s.", self._destination, failure)
        return pause

    def _giving_up(self, why: str) -> ForwardingError:
        return ForwardingError(f"Gave up on {self._destination}: {why}. {self._remedy}")


def seconds_asked_for(header: str) -> float | None:
    """Read a Retry-After header. None unless it is a number of seconds or a date."""
    from email.utils import parsedate_to_datetime

    try:
        seconds = float(header)
    except ValueError:
        try:
            when = parsedate_to_datetime(header)
            seconds = when.replace(tzinfo=when.tzinfo or UTC).timestamp() - event_clock.now()
        except (ValueError, OverflowError):
            return None
    return None if math.isnan(seconds) else max(0.0, seconds)
