"""Where the running code stands: in which run, and under which step."""

from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Protocol

from tracebus.events import Usage

if TYPE_CHECKING:
    from tracebus.recorder._recording import Recording
    from tracebus.recorder._step import OpenStep


class StepWatcher(Protocol):
    """Sees the steps below a scope as they happen, with their real values, across nested runs."""

    def started(self, step: "OpenStep", parent: "Scope", input: object) -> None:
        """*input* is the caller's live object: copy what is needed."""

    def finished(self, step: "OpenStep") -> None: ...


class Tally:
    """The usage that a model call's step holds, and that steps inside it hold."""

    def __init__(self) -> None:
        self.own: Usage | None = None
        self.inside: list[Usage] = []


class Scope:
    """The top level of a run; :class:`OpenStep` is the other kind. ``with`` makes it current."""

    __slots__ = ("_outer", "_token", "abandoned", "recording", "step_id", "tallies", "watchers")

    def __init__(self, recording: "Recording", watchers: tuple[StepWatcher, ...] = ()) -> None:
        self.recording = recording
        self.step_id: int | None = None
        self.watchers = watchers
        self.tallies: tuple[Tally, ...] = ()  # One for each model call that this scope is in.
        self.abandoned = False
        self._outer: Scope | None = None
        self._token: Token[Scope | None] | None = None

    def twin(self) -> "Scope":
        """The same place, to be entered while this scope is itself entered elsewhere."""
        twin = Scope(self.recording, self.watchers)
        twin.step_id, twin.tallies = self.step_id, self.tallies
        return twin

    def __enter__(self) -> None:
        self._outer = current.get()
        self._token = current.set(self)

    def __exit__(self, *exc_info: object) -> None:
        """Safe in another task or context, and out of order, as generators do it."""
        token, self._token = self._token, None
        scope = current.get()
        while scope is not self and scope is not None:
            scope = scope._outer
        if scope is self and token is not None:
            try:
                current.reset(token)
            except ValueError:
                pass
            else:
                self._outer = None
                return
        # Some context that cannot be reached from here still points at this scope.
        self.abandoned = True


current: ContextVar[Scope | None] = ContextVar("tracebus.scope", default=None)


def innermost() -> Scope | None:
    scope = current.get()
    while scope is not None and scope.abandoned:
        scope = scope._outer
    return scope
