"""Whether requests are recorded here, and which of them are attempts of one call of a client.

A client retries above its HTTP library, which only sees a request fail and an equal one follow.
So within a :class:`ClientCall` a failed request's step waits. It becomes a ``retry`` if an equal
request comes next, and a ``failure`` otherwise.
"""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from tracebus.concurrency import set_meanwhile
from tracebus.integrations._hooks import is_instrumented
from tracebus.recorder import StepOptions, SuppliedReply

# The attribute that holds the options of a client that was instrumented on its own.
MARK = "_tracebus_options"

_current: ContextVar["ClientCall | None"] = ContextVar("tracebus.client_call", default=None)
suppressed: ContextVar[bool] = ContextVar("tracebus.http_suppressed", default=False)

_process_options = StepOptions()


def set_process_options(options: StepOptions) -> None:
    global _process_options
    _process_options = options


def unrecorded() -> AbstractContextManager[None]:
    """Requests that are made in this block, or in tasks that it starts, are no steps."""
    return set_meanwhile(suppressed, True)


def is_unrecorded() -> bool:
    """True in such a block, and while a recorded request is being sent."""
    return suppressed.get()


def recording_options(client: object = None) -> StepOptions | None:
    """How to record a request that *client* sends now. None if it is not to be recorded."""
    if suppressed.get():
        return None
    call = current_client_call()
    own: StepOptions | None = (call and call.options) or getattr(client, MARK, None)
    return own or (_process_options if is_instrumented() else None)


class PastTheClient(BaseException):
    """Carries an answer that is no HTTP reply up to the caller, past the client's ``except``."""

    def __init__(self, value: object = None, error: Exception | None = None) -> None:
        self._value = value
        self._error = error

    def outcome(self) -> Any:
        if self._error:
            raise self._error
        return self._value


class ClientCall:
    """With *returns_objects*, an answer may be given as the object that the client would make."""

    is_open = True
    # The `Exchange` of the latest request that was sent.
    latest: Any = None
    # A request, and the failure with which a replay has just answered it.
    replayed_failure: tuple[object, SuppliedReply] | None = None

    def __init__(self, options: StepOptions | None, returns_objects: bool) -> None:
        self.options = options
        self.returns_objects = returns_objects

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.is_open = False
        _current.reset(self._token)
        latest, self.latest = self.latest, None
        if latest:
            latest.was_last_attempt(error)


def current_client_call() -> ClientCall | None:
    call = _current.get()
    return call if call and call.is_open else None


def as_client_call(
    send: Callable[..., Any], *, returns_objects: bool = False
) -> Callable[..., Any]:
    """Wrap the method in which a client makes all the attempts of one call."""

    def new_call(client: object) -> ClientCall | None:
        options = getattr(client, MARK, None)
        outer = current_client_call()
        is_wanted = (options or is_instrumented()) and not suppressed.get()
        return ClientCall(options, returns_objects) if is_wanted and not outer else None

    def method(client: object, /, *args: Any, **kwargs: Any) -> Any:
        call = new_call(client)
        if call is None:
            return send(client, *args, **kwargs)
        try:
            with call:
                return send(client, *args, **kwargs)
        except PastTheClient as carried:
            outcome = carried.outcome
        return outcome()

    async def async_method(client: object, /, *args: Any, **kwargs: Any) -> Any:
        call = new_call(client)
        if call is None:
            return await send(client, *args, **kwargs)
        try:
            with call:
                return await send(client, *args, **kwargs)
        except PastTheClient as carried:
            outcome = carried.outcome
        return outcome()

    return async_method if inspect.iscoroutinefunction(inspect.unwrap(send)) else method


def skips_pause() -> bool:
    """Whether the client is about to wait after a failure that was only replayed."""
    call = current_client_call()
    return bool(call and call.replayed_failure)


def as_pause(wait: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the function in which a client waits before it retries."""

    def pause(*args: Any, **kwargs: Any) -> Any:
        return None if skips_pause() else wait(*args, **kwargs)

    async def async_pause(*args: Any, **kwargs: Any) -> Any:
        return None if skips_pause() else await wait(*args, **kwargs)

    return async_pause if inspect.iscoroutinefunction(inspect.unwrap(wait)) else pause
