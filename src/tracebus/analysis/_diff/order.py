"""Which siblings changed places, as far as their times show.

- A step *precedes* another if it ended before the other started. Steps that overlapped have no
  order, but each keeps its order with all the rest: one slow call hides nothing beside it.
- Two steps are *reversed* if one precedes the other in the first run, and follows it in the second.
- A step's *trigger* is the sibling that ended last before it started. Two reversed steps that both
  kept their triggers lie on parallel branches, of which another was the faster. That is no move.
  Where sequential steps change places, at least one of some reversed pair has a new trigger.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate

from msgspec import Struct

from tracebus.analysis._diff.sequences import longest_rising

# Seconds, and then a position that settles equal times.
Moment = tuple[float, float]


class Timing(Struct):
    """A step's place among its siblings. A *wave* is a chain of steps that overlap."""

    start: Moment
    end: Moment
    wave: int = 0
    overlaps: bool = False
    trigger: int | None = None


def timings(spans: Sequence[tuple[float, float]]) -> list[Timing]:
    """*spans* are the starts and ends of siblings, in starting order."""
    found = [Timing((start, i), (end, i + 0.5)) for i, (start, end) in enumerate(spans)]
    by_end = sorted(range(len(found)), key=lambda i: found[i].end)
    ends = [found[i].end for i in by_end]
    wave, busy_until = 0, float("-inf")
    for position, timing in enumerate(found):
        if timing.start[0] < busy_until:
            timing.overlaps = found[position - 1].overlaps = True
        else:
            wave += 1
        timing.wave = wave
        busy_until = max(busy_until, timing.end[0])
        ended = bisect_left(ends, timing.start)
        timing.trigger = by_end[ended - 1] if ended else None
    return found


def find_moved(left: list[Timing], right: list[Timing], partners: dict[int, int]) -> set[int]:
    """Few positions in *left*, without which the other *partners* are in order in both runs."""
    in_right = [partners[i] for i in sorted(partners)]
    if in_right == sorted(in_right):
        return set()

    def kept_trigger(i: int) -> bool:
        trigger = left[i].trigger
        return right[partners[i]].trigger == (
            None if trigger is None else partners.get(trigger, -1)
        )

    def out_of_order(positions: Collection[int]) -> set[int]:
        everyone = {i: (left[i], right[partners[i]]) for i in positions}
        retriggered = {i: pair for i, pair in everyone.items() if not kept_trigger(i)}
        return _reversed(retriggered, everyone) | _reversed(everyone, retriggered)

    # Whole waves first, so that the order within a shuffled one takes no blame.
    suspects = out_of_order(partners)
    moved = _not_rising(suspects, lambda i: (left[i].wave, right[partners[i]].wave))
    return moved | _not_rising(out_of_order(suspects - moved), lambda i: (i, partners[i]))


_Pairs = dict[int, tuple[Timing, Timing]]


def _reversed(candidates: _Pairs, others: _Pairs) -> set[int]:
    """Those *candidates* that are reversed with one of the *others*."""
    found = set()
    for one, other in ((0, 1), (1, 0)):
        by_end = sorted(others.values(), key=lambda pair: pair[one].end)
        ends = [pair[one].end for pair in by_end]
        latest_starts = list(accumulate((pair[other].start for pair in by_end), max))
        for i, pair in candidates.items():
            # Of the steps that precede this one in one run, does any follow it in the other?
            preceding = bisect_left(ends, pair[one].start)
            if preceding and latest_starts[preceding - 1] > pair[other].end:
                found.add(i)
    return found


def _not_rising(positions: set[int], ranks: Callable[[int], tuple[int, int]]) -> set[int]:
    """The fewest to take out, so that the rest have their *ranks* in the two runs in one order."""
    ranked = sorted((*ranks(i), i) for i in positions)
    return positions - {i for i, _ in longest_rising([(i, rank) for _, rank, i in ranked])}
