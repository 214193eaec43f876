"""Ending in an orderly way on SIGTERM, within the two seconds that the evaluator allows."""

import _signal  # type: ignore[import-not-found]
import os
import signal
import threading
from collections.abc import Callable
from typing import Any, Self

from tracebus.concurrency import Signal, raise_in_main, start_thread

# For exit handlers and threads that will not end. After this the process is simply gone.
_GRACE_SECONDS = 1.5

# `signal.signal` without its conversions to enums, which take a quarter of a quick request's time.
_set_handler = _signal.signal
_SIGTERM, _DEFAULT = _signal.SIGTERM, _signal.SIG_DFL


class SigtermReceived(BaseException):
    """Unwinds the serving thread. It is no SystemExit, which a hook may raise itself."""


def _unwind() -> None:
    raise_in_main(SigtermReceived())


def _exit_after_grace(code: int) -> None:
    Signal().wait(_GRACE_SECONDS)
    os._exit(code)


class OrderlyExit:
    """Inside the block, SIGTERM calls *interrupt*, and the block then ends in ``SystemExit``.

    A program that handles the signal itself, or serves from another thread, is left alone.
    """

    def __init__(self, interrupt: Callable[[], None] = _unwind) -> None:
        self._interrupt = interrupt
        self._pid = os.getpid()
        self._handler = self._handle  # Bound once, so that `is` can tell it.
        self._installed = self._received = False

    def __enter__(self) -> Self:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._handler)
            self._installed = True
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._installed and signal.getsignal(signal.SIGTERM) is self._handler:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._received:
            raise SystemExit(0) from None

    def call_killable(self, function: Callable[..., Any], *args: object) -> Any:
        """Call a hook on the main thread, with SIGTERM ending the process at once.

        No Python handler runs while this thread is inside a C library.
        """
        if not self._installed:
            return function(*args)
        found = _set_handler(_SIGTERM, _DEFAULT)
        if found is not self._handler:  # The program has set a handler of its own since.
            _set_handler(_SIGTERM, found)
            self._installed = False
            return function(*args)
        try:
            return function(*args)
        finally:
            if (own := _set_handler(_SIGTERM, found)) != _DEFAULT:
                _set_handler(_SIGTERM, own)

    def _handle(self, number: int, frame: object) -> None:
        if os.getpid() != self._pid:  # A forked worker is not the server.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif not self._received:
            self._received = True
            start_thread("ecp deadline", lambda: _exit_after_grace(128 + number))
            self._interrupt()
