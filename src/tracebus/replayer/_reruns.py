"""The tools of ECP adaptors that run again in a replay, with the decorated calls in them replayed.

They are those whose result is lost but which wrap such calls, and those from before adaptors
recorded results. A step marked ``unhooked``, such as a cache hit, never lets a tool run again.
"""

import logging
from collections.abc import Iterable

from tracebus.events import OPEN_STATUSES
from tracebus.store import CallHeader, CallRecord, Step, letters_of, stored_call, walk

logger = logging.getLogger("tracebus")


class Reruns:
    def __init__(self, steps: Iterable[Step]) -> None:
        self._watched: set[str] = set()
        self._warned: set[str] = set()
        lost, wrapping = set(), set()
        for step in steps:
            # A step has neither its mark nor a record of its call until it ends.
            is_tool = (step.phase, step.source) == ("tool", "ecp")
            if not is_tool or step.status in OPEN_STATUSES or step.metadata.get("unhooked"):
                continue
            record = stored_call(step, CallRecord)
            ending = record.error if record.error and step.status == "cancelled" else record
            if not record.kind:
                self._watched.add(letters_of(step.name))
            elif ending.shape and ending.shape.has_lost_part():
                lost.add(step.name)
            if _holds_decorated_call(step):
                wrapping.add(step.name)
        self._lost = lost & wrapping

    def __contains__(self, name: str) -> bool:
        return name in self._lost or letters_of(name) in self._watched

    def warn_once(self, name: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            logger.warning("The tool %r runs for real: the recording cannot give its result.", name)


def _holds_decorated_call(step: Step) -> bool:
    inside = (inner for inner, _ in walk(step.children))
    return any(each.source != "ecp" and stored_call(each, CallHeader).kind for each in inside)
