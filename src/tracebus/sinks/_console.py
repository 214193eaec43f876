"""A sink that prints what happens, a line at a time."""

import sys
from typing import TextIO

from tracebus.events import (
    Event,
    MemoryUpdated,
    Notice,
    RunFinished,
    RunLabelled,
    RunStarted,
    StepFinished,
)
from tracebus.store import format_duration, format_usage, printable


class ConsoleSink:
    """Prints a line for every event but a step's start, to *file* or else standard error."""

    def __init__(self, file: TextIO | None = None) -> None:
        self._file = file

    def __call__(self, event: Event) -> None:
        if parts := _describe(event):
            line = "  ".join(printable(part) for part in (event.run_id, *parts) if part)
            file = self._file or sys.stderr
            file.write(line + "\n")
            file.flush()


def _describe(event: Event) -> tuple[object, ...]:
    match event:
        case RunStarted():
            return ("started", event.agent_version, event.llm)
        case StepFinished():
            title = f"#{event.step_id} {event.phase} {event.name}"
            cost = (format_duration(event.duration_ms), event.model, format_usage(event.usage))
            return (title, event.status, *cost, event.error)
        case MemoryUpdated():
            return ("memory", event.snapshot_id)
        case Notice():
            return (f"#{event.step_id} {event.name}", event.data)
        case RunLabelled():
            return ("label", f"{event.name}={event.value}", event.note)
        case RunFinished():
            return ("finished", event.status, event.reason, event.error)
    return ()
