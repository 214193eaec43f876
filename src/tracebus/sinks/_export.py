"""Sending a stored run to a destination."""

from collections.abc import Callable
from typing import Literal

from tracebus.runs import Run


class ForwardingError(Exception):
    """A run could not be sent. The message names the cause and the remedy."""


def send_run(
    run: Run,
    to: Literal["otlp", "nats"],
    url: str | None,
    *,
    content: bool = True,
    progress: Callable[[int], None] | None = None,
) -> int:
    """Send *run* and return the number of its steps. *progress* gets the number sent so far."""
    raise ForwardingError(f"This version of tracebus cannot send {run.id} to {to} yet.")
