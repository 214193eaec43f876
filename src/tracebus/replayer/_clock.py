"""The clock of a replay, which starts at the recorded time and moves on with each replayed call.

It is the whole process's, so only the first of several open replays has it. The times of our own
events stay real, and so do the monotonic clocks.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tracebus.events import event_clock


class ReplayClock:
    def __init__(self) -> None:
        self._traveller: Any = None

    @contextmanager
    def travelling(self, start: float) -> Iterator[None]:
        time_machine = _import_time_machine()
        is_frozen = type(time.time).__name__ != "builtin_function_or_method"  # As by freezegun.
        if is_frozen or time_machine.escape_hatch.is_travelling():
            yield
            return

        def real_time() -> float:
            try:
                return float(time_machine.escape_hatch.time.time())
            except ValueError:  # The travel has not begun, or is over.
                return time.time()

        usual, event_clock.now = event_clock.now, real_time
        try:
            with time_machine.travel(start) as self._traveller:
                yield
        finally:
            event_clock.now, self._traveller = usual, None

    def advance_to(self, moment: float) -> None:
        """Never backwards."""
        traveller = self._traveller
        if traveller and (ahead := moment - time.time()) > 0:
            traveller.shift(ahead)


def _import_time_machine() -> Any:
    """It would import pytest, which is slow, and which some libraries take for a test run."""
    hides_pytest = "pytest" not in sys.modules and "pytest" not in " ".join(sys.orig_argv)
    if hides_pytest:
        sys.modules["pytest"] = None  # type: ignore[assignment]
    try:
        import time_machine
    finally:
        if hides_pytest:
            del sys.modules["pytest"]
    return time_machine
