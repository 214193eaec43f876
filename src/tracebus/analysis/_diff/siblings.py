"""Pairing the children of two matching steps.

Each step gets at most one partner. Identical subtrees pair first, then steps with the same input,
the same result, and the same name. Which pairs have *moved* is for `order.py` to say.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter

from msgspec import Struct

from tracebus.analysis._diff.order import Timing, find_moved
from tracebus.analysis._diff.sequences import Pair, common_subsequence, gaps, longest_rising
from tracebus.store import Step


class HashedStep(Struct, eq=False):
    """A step with hashes of its behaviour."""

    step: Step
    kind: Hashable
    call: int  # The kind and the input.
    result: int  # The kind and all but the input.
    timing: Timing
    children: list["HashedStep"] = []
    whole: int = 0  # Call, result and children, the last in any order.


class Match(Struct):
    """``crossed``: it changed places with a sibling. ``moved``: timing does not explain that."""

    left: HashedStep | None
    right: HashedStep | None
    crossed: bool = False
    moved: bool = False


_Key = Callable[[HashedStep], Hashable]
_WHOLE: _Key = attrgetter("whole")
_LOOSER_KEYS: tuple[_Key, ...] = (attrgetter("call"), attrgetter("result"), attrgetter("kind"))


def align(left: list[HashedStep], right: list[HashedStep], *, any_order: bool) -> list[Match]:
    """Every node once, in the order of *left*, with additions where they belong."""
    if not (left and right):
        return [Match(node, None) for node in left] + [Match(None, node) for node in right]
    if [*map(_WHOLE, left)] == [*map(_WHOLE, right)]:
        return [*map(Match, left, right)]
    pairing = _Pairing(left, right)
    pairing.pair_identical()
    for key in _LOOSER_KEYS:
        pairing.pair_similar(key, any_order=any_order)
    return pairing.matches()


class _Pairing:
    def __init__(self, left: list[HashedStep], right: list[HashedStep]) -> None:
        self._left, self._right = left, right
        self._timings = [node.timing for node in left], [node.timing for node in right]
        self._partners: dict[int, int] = {}

    def pair_identical(self) -> None:
        left, right = [*map(_WHOLE, self._left)], [*map(_WHOLE, self._right)]
        self._partners.update(common_subsequence(left, right))
        self._partners.update(self._pairs_anywhere(_WHOLE, *self._unpaired()))
        # Among repeated calls, the nth with the nth may need fewer moves.
        if moved := self._moved(self._partners):
            paired = sorted(self._partners), sorted(self._partners.values())
            in_turn = dict(self._pairs_anywhere(_WHOLE, *paired))
            if len(self._moved(in_turn)) < len(moved):
                self._partners = in_turn

    def pair_similar(self, key: _Key, *, any_order: bool) -> None:
        """First between the same neighbours, then wherever parallel work could have put them."""
        if len(self._partners) == min(len(self._left), len(self._right)):
            return
        taken = set(self._partners.values())
        for lefts, rights in gaps(self._in_order(), len(self._left), len(self._right)):
            ours = [i for i in lefts if i not in self._partners]
            theirs = [j for j in rights if j not in taken]
            if ours and theirs:
                found = common_subsequence(
                    [key(self._left[i]) for i in ours], [key(self._right[j]) for j in theirs]
                )
                self._partners.update((ours[i], theirs[j]) for i, j in found)
        if distant := dict(self._pairs_anywhere(key, *self._unpaired())):
            moved = set() if any_order else self._moved(self._partners | distant)
            self._partners.update((i, j) for i, j in distant.items() if i not in moved)

    def matches(self) -> list[Match]:
        moved, crossed = self._moved(self._partners), self._crossed()
        taken = set(self._partners.values())
        matches: list[Match] = []
        left_start = right_start = 0
        for left_end, right_end in (*self._in_order(), (len(self._left), len(self._right))):
            added = [j for j in range(right_start, right_end) if j not in taken]
            for i in range(left_start, left_end + 1):
                if i == left_end:
                    matches += [Match(None, self._right[j]) for j in added]
                if i < len(self._left):
                    j = self._partners.get(i)
                    partner = None if j is None else self._right[j]
                    matches.append(Match(self._left[i], partner, i in crossed, i in moved))
            left_start, right_start = left_end + 1, right_end + 1
        return matches

    def _in_order(self) -> list[Pair]:
        return longest_rising(sorted(self._partners.items()))

    def _unpaired(self) -> tuple[list[int], list[int]]:
        taken = set(self._partners.values())
        return (
            [i for i in range(len(self._left)) if i not in self._partners],
            [j for j in range(len(self._right)) if j not in taken],
        )

    def _pairs_anywhere(self, key: _Key, lefts: Iterable[int], rights: Iterable[int]) -> list[Pair]:
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for j in rights:
            waiting[key(self._right[j])].append(j)
        return [(i, queue.popleft()) for i in lefts if (queue := waiting.get(key(self._left[i])))]

    def _moved(self, partners: dict[int, int]) -> set[int]:
        return find_moved(*self._timings, partners)

    def _crossed(self) -> set[int]:
        pairs = sorted(self._partners.items())
        crossed, highest = set(), -1
        for (i, j), in_place in zip(pairs, sorted(self._partners.values()), strict=True):
            highest = max(highest, j)
            if not j == in_place == highest:
                crossed.add(i)
        return crossed
