"""Where the running code stands: in which run, and under which step.

The place is a context variable, so a task or a thread that copies its context stays under the step
that started it. Generators leave their scopes out of order, and sometimes in another context,
where the variable cannot be reset. Such a scope is marked ``abandoned``, and then skipped.
"""

from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Any, Protocol

from tracebus.events import Usage
from tracebus.recorder._recording import Recording
from tracebus.store import CallRecord


class StepWatcher(Protocol):
    """Sees each ``OpenStep`` below a scope as it happens, in nested runs too."""

    def started(self, step: Any, parent: "Scope", input: object) -> None:
        """*input* is the caller's live object: copy what is needed."""

    def finished(self, step: Any) -> None: ...


class UsageTally:
    """The usage that one model call has counted, and that the model calls inside it have."""

    def __init__(self) -> None:
        self.own: Usage | None = None
        self.inside: list[Usage] = []


class Scope:
    """The top level of a run; ``OpenStep`` is the other kind. ``with`` makes it current."""

    step_id: int | None = None
    tallies: tuple[UsageTally, ...] = ()  # One for each model call around this scope.
    # On a framework's tool step: whether a call right below is the same one, seen by another hook.
    is_same_call: Callable[[Any], bool] | None = None
    record: CallRecord | None = None  # What a step keeps for a replay.
    abandoned = False
    _below_call = False
    _outer: "Scope | None" = None
    _token: "Token[Scope | None] | None" = None

    def __init__(self, recording: Recording, watchers: tuple[StepWatcher, ...] = ()) -> None:
        self.recording = recording
        self.watchers = watchers

    @property
    def in_call(self) -> bool:
        """Whether this is a call, or lies inside one, so that a replay would not run its code."""
        return self._below_call or bool(self.record and self.record.kind)

    def copy(self) -> "Scope":
        """The same place, which can be entered while this scope is entered elsewhere."""
        copy = Scope(self.recording, self.watchers)
        copy.step_id, copy.tallies = self.step_id, self.tallies
        copy._below_call, copy.is_same_call = self.in_call, self.is_same_call
        return copy

    def __enter__(self) -> None:
        self._outer = current.get()
        self._token = current.set(self)

    def __exit__(self, *exc_info: object) -> None:
        token, self._token = self._token, None
        scope = current.get()
        while scope is not self and scope is not None:
            scope = scope._outer
        if scope is self and token is not None:
            try:
                current.reset(token)
            except ValueError:  # It was entered in another context.
                pass
            else:
                self._outer = None
                return
        self.abandoned = True


current: ContextVar[Scope | None] = ContextVar("tracebus.scope", default=None)


def innermost() -> Scope | None:
    """The scope that this context has entered last, and not left."""
    scope = current.get()
    while scope is not None and scope.abandoned:
        scope = scope._outer
    return scope
