"""Taking one step of an adaptor: live while noting what its framework gives, or from such notes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from inspect import isawaitable
from typing import Any

from ecp._agent import Agent
from ecp._hosts import finish_on_hook_loop
from ecp.adaptors._core import Adaptor, current_turn
from ecp.adaptors._reading import get, items
from ecp.decorators import Result

Events = list[tuple[str, Any]]

# The event that says that a registered adaptor's client returned an awaitable.
_AWAITED = "awaited"


@dataclass
class Capture:
    result: Result
    response: Any
    events: Events = field(default_factory=list)


def take_step(adaptor: Any, input_text: str) -> Result:
    returned = finish_on_hook_loop(getattr(adaptor, Agent(adaptor).step_hook or "step")(input_text))
    return returned if isinstance(returned, Result) else Result(public_output=str(returned))


def capture(
    factory: Callable[..., Any], client: Any, call_site: str, text: str, options: dict[str, Any]
) -> Capture:
    if isinstance(factory, type) and issubclass(factory, Adaptor) and factory.step is Adaptor.step:
        result, turn = factory(client, **options)._take_turn(text)
        return Capture(result, turn.response, turn.events)
    tap = _Tap(client, call_site)
    result = take_step(factory(tap, **options), text)
    if len(tap._responses) != 1:
        raise RuntimeError(
            f"The adaptor called {call_site}() on its client {len(tap._responses)} times, but a "
            "fixture holds one response. Register the method that it calls once in each step."
        )
    return Capture(result, tap._responses[0], tap._events)


class _Tap:
    """Passes for the client, which is never changed, and notes what one method returns."""

    def __init__(self, client: Any, call_site: str, root: "_Tap | None" = None) -> None:
        self._client, self._call_site = client, call_site
        self._root = self if root is None else root
        self._responses: list[Any] = []
        self._events: Events = []

    def __getattr__(self, name: str) -> Any:
        first, _, rest = self._call_site.partition(".")
        member = getattr(self._client, name)
        if name != first:
            return member
        return _Tap(member, rest, self._root) if rest else partial(self._root._tapped, member)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__getattr__("__call__")(*args, **kwargs)

    def _tapped(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if turn := current_turn.get():  # A subclass of a bundled adaptor.
            self._events = turn.events
        response = method(*args, **kwargs)
        if isawaitable(response):
            return self._awaited(response)
        self._responses.append(response)
        return response

    async def _awaited(self, awaitable: Awaitable[Any]) -> Any:
        response = await awaitable
        self._responses.append(response)
        self._events.append((_AWAITED, None))
        return response


class StandIn:
    """A client whose one method plays *events* and returns *response*."""

    def __init__(self, call_site: str, response: Any, events: Events) -> None:
        self._response, self._events = response, events
        for name in call_site.split("."):
            setattr(self, name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        turn = current_turn.get()
        callbacks = items(get(kwargs, "config", "callbacks"))
        for kind, payload in self._events:
            if kind.startswith("on_"):
                for handler in callbacks:
                    getattr(handler, kind)(payload)
            elif turn:
                turn.report(kind, payload)
        return (
            self._later() if any(kind == _AWAITED for kind, _ in self._events) else self._response
        )

    async def _later(self) -> Any:
        return self._response
