"""Fixtures: what a framework returned for one input, and the result that its adaptor made of it."""

import json
import os
import warnings
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from datetime import UTC, datetime
from functools import partial
from inspect import isawaitable
from pathlib import Path
from typing import Any, Self

from ecp import adaptors
from ecp._agent import Agent
from ecp._hosts import finish_on_hook_loop
from ecp._json import plain
from ecp.adaptors._core import Adaptor, current_turn
from ecp.adaptors._reading import items
from ecp.decorators import Result
from ecp.testing.fixtures import rebuild, record_for_adaptors
from tracebus.models import value_at

__all__ = [
    "CALL_SITES",
    "DRIVERS",
    "FIXTURE_VERSION",
    "SOURCE_RECORDED",
    "SOURCE_SEEDED",
    "AdapterFixture",
    "diff_expected",
    "record_fixture",
    "register_adapter",
    "replay",
    "result_to_dict",
]

FIXTURE_VERSION = "1"
SOURCE_SEEDED = "seeded"
SOURCE_RECORDED = "recorded"

_RESULT_FIELDS = ("status", "public_output", "evaluation_context", "tool_calls", "usage")
# Recordings by adaptors that could not see these have null for them.
_NULL_IS_UNKNOWN = ("tool_calls", "usage")
# The event that says that a registered adaptor's client returned an awaitable.
_AWAITED = "awaited"

_Events = list[tuple[str, Any]]


@dataclass
class AdapterFixture:
    """What a framework returned for one ``input``, and the result that is ``expected`` of it.

    ``response`` and each event's ``payload`` are as :func:`ecp.testing.record` writes them.
    """

    adapter: str
    input: str
    response: Any
    expected: dict[str, Any]
    events: list[dict[str, Any]] = field(default_factory=list)
    adapter_kwargs: dict[str, Any] = field(default_factory=dict)
    framework_version: str | None = None
    recorded_at: str | None = None
    source: str = SOURCE_SEEDED
    fixture_version: str = FIXTURE_VERSION
    description: str | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved fixture, ignoring unknown keys. Raises ValueError if it is none."""
        try:
            content = json.loads(Path(path).read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"{path} is not JSON ({error}). Mend it, or record it again."
            ) from None
        given = content if isinstance(content, dict) else {}
        required = [f.name for f in fields(cls) if f.default is f.default_factory is MISSING]
        if missing := [name for name in required if name not in given]:
            raise ValueError(
                f"{path} is not an adaptor fixture: it lacks {', '.join(missing)}. "
                "Write one with record_fixture(...).save(path)."
            )
        return cls(**{f.name: given[f.name] for f in fields(cls) if f.name in given})

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the fixture, and any missing folders on the way to it."""
        content = vars(self) | {"adapter_kwargs": _storable(self.adapter_kwargs)}
        text = json.dumps(content, indent=2, ensure_ascii=False)
        file = Path(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        # A lone surrogate becomes its JSON escape.
        file.write_bytes(f"{text}\n".encode(errors="backslashreplace"))
        return file


#: For each adaptor, the method of its client that runs the framework.
CALL_SITES: dict[str, str] = {}
#: For each adaptor, what makes a result of a fixture and its rebuilt response.
DRIVERS: dict[str, Callable[[AdapterFixture, Any], Result]] = {}
_factories: dict[str, Callable[[], Callable[..., Any]]] = {}


def register_adapter(key: str, factory: Callable[..., Any], call_site: str) -> None:
    """Let fixtures name an adaptor of your own as *key*.

    ``factory(client, **adapter_kwargs)``, usually the class, builds it. Its step hook calls the
    method *call_site* of the client once, and may await what that returns. The method may be a
    path, such as ``chat.completions.create``.
    """
    if not callable(factory):
        raise TypeError(f"factory must be the adaptor's class or a function, not {factory!r}.")
    _register(key, lambda: factory, call_site)


def _register(key: str, load_factory: Callable[[], Any], call_site: str) -> None:
    def drive(fixture: AdapterFixture, response: Any) -> Result:
        events = [(each["method"], rebuild(each.get("payload"))) for each in fixture.events or ()]
        client = _StandIn(call_site, response, events)
        return _take_step(load_factory()(client, **fixture.adapter_kwargs or {}), fixture.input)

    _factories[key], CALL_SITES[key], DRIVERS[key] = load_factory, call_site, drive


_register("crewai", partial(getattr, adaptors, "ECPCrewAIAdapter"), "kickoff")
_register("langchain", partial(getattr, adaptors, "ECPLangChainAdapter"), "invoke")
_register("llama_index", partial(getattr, adaptors, "ECPLlamaIndexAdapter"), "run")
_register("pydantic_ai", partial(getattr, adaptors, "ECPPydanticAIAdapter"), "run_sync")


def _look_up(table: Mapping[str, Any], key: str) -> Any:
    if key not in table:
        raise ValueError(
            f"Unknown adapter {key!r}. Known adapters: {', '.join(sorted(table))}. "
            "Add your own with ecp.testing.register_adapter."
        )
    return table[key]


def _storable(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Without functions, clients and whatever else JSON cannot hold."""
    kept = {}
    for name, value in (options or {}).items():
        if isinstance(value, dict):
            value = _storable(value)
        try:
            kept.update(json.loads(json.dumps({name: value}, allow_nan=False)))
        except (TypeError, ValueError):
            continue
    return kept


def result_to_dict(result: Result) -> dict[str, Any]:
    """The fields that a fixture pins, as an evaluator would get them."""
    return {name: plain(getattr(result, name)) for name in _RESULT_FIELDS}


def record_fixture(
    adapter: str,
    client: Any,
    input_text: str,
    *,
    adapter_kwargs: Mapping[str, Any] | None = None,
    framework_version: str | None = None,
    description: str | None = None,
) -> AdapterFixture:
    """Take one live step with *client*, the framework's own agent, and return its fixture.

    *adapter* is ``crewai``, ``langchain``, ``llama_index``, ``pydantic_ai`` or a registered key;
    any other raises ValueError. *adapter_kwargs* go to its constructor. It warns if the adaptor
    reads something that a fixture cannot hold.
    """
    factory = _look_up(_factories, adapter)()
    options = dict(adapter_kwargs or {})
    result, response, events = _capture(factory, client, CALL_SITES[adapter], input_text, options)
    fixture = AdapterFixture(
        adapter,
        input_text,
        record_for_adaptors(response),
        result_to_dict(result),
        [{"method": kind, "payload": record_for_adaptors(data)} for kind, data in events],
        _storable(options),
        framework_version,
        datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        SOURCE_RECORDED,
        description=description,
    )
    try:
        differences = diff_expected(fixture)
    except Exception as error:
        differences = [repr(error)]
    if differences:
        warnings.warn(
            f"This fixture does not replay clean ({'; '.join(differences)}). Have the adaptor read "
            "only data attributes of the response, and take only JSON values as adapter_kwargs.",
            stacklevel=2,
        )
    return fixture


def replay(fixture: AdapterFixture) -> dict[str, Any]:
    """Run the adaptor on the recorded response, with no framework, and return its result."""
    return result_to_dict(_look_up(DRIVERS, fixture.adapter)(fixture, rebuild(fixture.response)))


def diff_expected(fixture: AdapterFixture) -> list[str]:
    """A line for each key of ``expected`` that a replay gives otherwise.

    Null ``tool_calls`` or ``usage`` means "not captured". An empty list or dict expects none.
    """
    actual, differences = replay(fixture), []
    for key, expected in fixture.expected.items():
        got = actual.get(key)
        if key in _NULL_IS_UNKNOWN and (expected is None or not (expected or got)):
            continue
        if key == "usage" and got and isinstance(expected, dict) and "total_tokens" not in expected:
            # ecp-sdk gives no total where the framework has none, so its fixtures may lack it.
            got = {name: count for name, count in got.items() if name != "total_tokens"}
        if expected != got:
            differences.append(f"{key}: expected {expected!r}, got {got!r}")
    return differences


def _take_step(adaptor: Any, input_text: str) -> Result:
    returned = finish_on_hook_loop(getattr(adaptor, Agent(adaptor).step_hook or "step")(input_text))
    return returned if isinstance(returned, Result) else Result(public_output=str(returned))


def _capture(
    factory: Callable[..., Any], client: Any, call_site: str, text: str, options: dict[str, Any]
) -> tuple[Result, Any, _Events]:
    """The result of a live step, with the response and the events that the adaptor read."""
    if isinstance(factory, type) and issubclass(factory, Adaptor) and factory.step is Adaptor.step:
        result, turn = factory(client, **options)._take_turn(text)
        return result, turn.response, turn.events
    tap = _Tap(client, call_site)
    result = _take_step(factory(tap, **options), text)
    if len(tap._responses) != 1:
        raise RuntimeError(
            f"The adaptor called {call_site}() on its client {len(tap._responses)} times, but a "
            "fixture holds one response. Register the method that it calls once in each step."
        )
    return result, tap._responses[0], tap._events


class _Tap:
    """Passes for the client, which is never changed, and notes what one method returns."""

    def __init__(self, client: Any, call_site: str, root: "_Tap | None" = None) -> None:
        self._client, self._call_site = client, call_site
        self._root = self if root is None else root
        self._responses: list[Any] = []
        self._events: _Events = []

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


class _StandIn:
    """A client whose one method plays *events* and returns *response*."""

    def __init__(self, call_site: str, response: Any, events: _Events) -> None:
        self._response, self._events = response, events
        for name in call_site.split("."):
            setattr(self, name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        turn = current_turn.get()
        callbacks = items(value_at(kwargs, "config", "callbacks"))
        for kind, payload in self._events:
            if kind.startswith("on_"):
                for handler in callbacks:
                    getattr(handler, kind)(payload)
            elif turn:
                turn.report(kind, payload)
        return self._later() if _AWAITED in dict(self._events) else self._response

    async def _later(self) -> Any:
        return self._response
