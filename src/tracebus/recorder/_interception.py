"""Interceptors, which may answer a call in place of its function.

Code has at most one. It is that of its context, or else the one that a *finder* gives: bare
threads have empty contexts. Code inside a sink has none.
"""

import os
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from tracebus.concurrency import inside_sink
from tracebus.recorder._call import Call
from tracebus.recorder._recording import Recording
from tracebus.recorder._scope import Scope
from tracebus.recorder._settings import Settings
from tracebus.store import HttpRecord

# By this variable, "module:function argument", a process is told to install an interceptor. The
# function is called before the process's first call or run.
INTERCEPTOR_VARIABLE = "TRACEBUS_INTERCEPTOR"


class InterceptorError(Exception):
    """An interceptor refuses to go on. No retry swallows it."""


class Answer(Protocol):
    """Takes the place of one call: gives its result, or raises. It also records the call."""

    def result(self) -> Any: ...

    async def async_result(self) -> Any: ...

    def generator(self, *, asynchronous: bool) -> Any:
        """For a call of a generator function."""


@dataclass(slots=True)
class SuppliedReply:
    """An answer's result for a call that was recorded on the wire.

    *error* broke the exchange: after the *chunks* if the record has a status, or else at once.
    """

    record: HttpRecord
    chunks: list[bytes]
    error: BaseException | None = None
    # Called when the caller reads past the chunks. It raises if there was more to read.
    end: Callable[[], None] | None = None
    # An async caller awaits this first.
    before_end: Callable[[], Awaitable[None]] | None = None


class Interceptor:
    """The base class lets everything run, and changes no run."""

    #: False if no call will run for real, so that none needs credentials.
    lets_calls_run = True

    def intercept(self, call: Call) -> Answer | None:
        """None lets *call* run for real. Raises :class:`InterceptorError` to refuse it."""
        return None

    def allow(self, what: str) -> None:
        """Raise unless *what*, which cannot be intercepted, may run for real."""

    def settings_for_run(self, settings: Settings) -> Settings:
        return settings

    def run_started(self, recording: Recording) -> None:
        pass

    def scope_instead_of(self, scope: Scope | None) -> Scope | None:
        """Where steps go that would lie in no run, or in one from before this interceptor."""
        return scope


Finder = Callable[[], Interceptor | None]

current_interceptor: ContextVar[Interceptor | None] = ContextVar(
    "tracebus.interceptor", default=None
)
# While this is empty and the context has no interceptor, there is none.
finders: list[Finder] = []


def active_interceptor() -> Interceptor | None:
    if inside_sink.get():
        return None
    interceptor = current_interceptor.get()
    for find in finders:  # A finder may add another.
        interceptor = interceptor or find()
    return interceptor


def ask_to_run(what: str) -> None:
    """For work that no interceptor can answer. Raises if *what* may not run for real."""
    if interceptor := active_interceptor():
        interceptor.allow(what)


_requested = os.environ.get(INTERCEPTOR_VARIABLE, "")
_installing = threading.RLock()


def install_requested() -> None:
    """Other threads wait meanwhile. If it fails, so does each call: none runs unasked."""
    global _requested
    if not _requested:
        return
    with _installing:
        if _requested:
            import pkgutil

            name, _, argument = _requested.partition(" ")
            pkgutil.resolve_name(name)(argument)
            _requested = ""


if _requested:
    finders.append(install_requested)
