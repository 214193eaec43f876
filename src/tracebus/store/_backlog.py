"""Writes that wait, in order, while the process has no file descriptor to spare.

A busy server runs out of them for a moment, and unlike a full disk that passes by itself.
"""

import errno
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tracebus.events import Event

_SHORTAGES = (errno.EMFILE, errno.ENFILE)
_MOST_BYTES = 64 * 2**20


class Write(NamedTuple):
    """Its action must be safe to repeat after it failed to open a file."""

    action: Callable[..., object]
    args: tuple[Any, ...]
    essential: bool


class Backlog:
    """*on_failure* hears of each write that is given up. For one thread."""

    def __init__(self, on_failure: Callable[[Exception, bool], object]) -> None:
        self.shortage: OSError | None = None  # Set while writes are waiting.
        self._writes: deque[Write] = deque()
        self._bytes = 0
        self._on_failure = on_failure

    def attempt(self, write: Write) -> None:
        """Make *write* now, unless it has to wait."""
        self._writes.append(write)
        if not self.shortage:
            self.catch_up()

    def catch_up(self) -> None:
        while self._writes:
            write = self._writes[0]
            try:
                write.action(*write.args)
            except Exception as error:
                if isinstance(error, OSError) and error.errno in _SHORTAGES:
                    self.shortage = error.with_traceback(None)
                    return
                self._on_failure(error, write.essential)
            self._writes.popleft()
        self.shortage, self._bytes = None, 0

    def withdraw_last(self, action: Callable[..., object]) -> bool:
        """Forget the last write if it is a call of *action*, and say whether it was."""
        found = bool(self._writes) and self._writes[-1].action == action
        if found:
            self._writes.pop()
        return found

    def make_room_for(self, events: Iterable[Event]) -> None:
        """Give up the writes that are waiting if, with *events*, they would hold too much."""
        if not self.shortage:
            return
        self._bytes += sum(event._queued_bytes() for event in events)
        if self._bytes > _MOST_BYTES:
            self._bytes = 0
            while self._writes:
                self._on_failure(self.shortage, self._writes.popleft().essential)
