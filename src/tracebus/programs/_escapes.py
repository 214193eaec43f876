"""Noticing, while a program is recorded, what a replay of it will refuse."""

import contextlib
from collections.abc import Callable
from typing import Any

from tracebus import recorder
from tracebus.concurrency import inside_sink
from tracebus.integrations import (
    NETWORK_EVENTS,
    PROCESS_EVENTS,
    EscapeGuard,
    calling_line,
    is_unrecorded,
    listen_to_audit,
)
from tracebus.programs._launch import LAUNCH_VARIABLE
from tracebus.store import printable

_EVENTS = frozenset((*NETWORK_EVENTS, *PROCESS_EVENTS))
_MOST_NOTES = 5


def watch_escapes(note: Callable[[str], None]) -> None:
    """*note* gets a sentence for each line that connects, or starts a process, outside any call."""
    guard = EscapeGuard((), LAUNCH_VARIABLE)
    lines: set[str] = set()

    def look(event: str, arguments: tuple[Any, ...]) -> None:
        scope = recorder.innermost()
        if inside_sink.get() or is_unrecorded() or (scope and scope.in_call):
            return
        escape = guard.escape_in(event, arguments)
        if escape and (line := calling_line()) not in lines:
            lines.add(line)
            note(
                f"{printable(escape.what)}, from {line}, lies in no recorded call. A replay "
                f"refuses it, unless you give --allow {printable(escape.name)}. To hold it back, "
                "record with --tool MODULE:NAME for the function that makes it."
            )

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if len(lines) < _MOST_NOTES:
            with contextlib.suppress(Exception):  # A hook's error would be the program's.
                look(event, arguments)

    listen_to_audit(_EVENTS, hear)
