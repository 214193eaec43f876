"""Finding the difference that came first in time.

A changed result counts from its step's end, and any other difference from the start. So a child
comes before the parent that merely passes its change on. Each run has a clock of its own, so times
are compared within a run wherever that decides.
"""

from typing import NamedTuple

from msgspec import Struct

from tracebus.analysis._loaded import LoadedRun
from tracebus.store import Step


class Difference(Struct):
    """A row that differs. *parallel* says that other work went on beside it, in either run."""

    row: int
    steps: tuple[Step | None, Step | None]
    at_start: bool
    parallel: bool


def earliest(differences: list[Difference], runs: tuple[LoadedRun, LoadedRun]) -> int | None:
    """The row of the first of *differences*, which are in the order of sequential work."""
    if not any(difference.parallel for difference in differences):
        return differences[0].row if differences else None

    firsts: list[_First] = []
    for side, run in enumerate(runs):
        times = [
            (run.spans[step][0] if difference.at_start else run.ends[step], position)
            for position, difference in enumerate(differences)
            if (step := difference.steps[side])
        ]
        if times:
            firsts.append(_First(*min(times), side))
    # One run's first is not the first of all, if the other run has it too and something before it.
    unbeaten = [first for first in firsts if not differences[first.position].steps[1 - first.side]]
    # A replay's times say little, since its calls take none.
    timed = [first for first in firsts if not runs[first.side].is_replay]
    candidates = unbeaten or timed or firsts
    if any(differences[first.position].parallel for first in candidates):
        return differences[min(candidates).position].row
    return differences[min(first.position for first in candidates)].row


class _First(NamedTuple):
    """The earliest difference in one of the runs."""

    seconds: float
    position: int
    side: int
