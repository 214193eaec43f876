"""Calling `on_event` where its caller expects: on the thread that waits, or on the run's loop."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ._blocking import HandBack
from ._concurrency import call_user
from ._feed import Deliver
from ._types import TraceEvent

OnEvent = Callable[[TraceEvent], object]


@dataclass
class ThreadDelivery:
    """How `run` passes a plain *on_event* to `arun`: to be called on the thread that waits."""

    on_event: OnEvent
    hand_back: HandBack

    async def deliver(self, events: list[TraceEvent]) -> None:
        remaining = iter(events)
        coroutines: list[Awaitable[object]] = []

        def call_for_each() -> None:
            for event in remaining:
                if inspect.iscoroutine(outcome := self.on_event(event)):  # As from a lambda.
                    return coroutines.append(outcome)

        try:
            await self.hand_back(call_for_each)
            while coroutines:
                await coroutines.pop()
                await self.hand_back(call_for_each)
        finally:
            events.clear()  # On a timeout, this ends the loop above.


def delivery_to(on_event: OnEvent | ThreadDelivery | None) -> Deliver | None:
    if on_event is None or isinstance(on_event, ThreadDelivery):
        return on_event.deliver if on_event else None
    if not callable(on_event):
        raise TypeError(
            f"on_event must be a function of one event, such as events.append, not {on_event!r}."
        )

    async def deliver(events: list[TraceEvent]) -> None:
        for event in events:
            await call_user(on_event, event)

    return deliver
