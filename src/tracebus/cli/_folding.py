"""Which steps of a tree to print: long stretches of like steps are folded."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tracebus.store import Step, walk

_SHORTEST_STRETCH = 20
# A loop may take turns, as between a model and a tool.
_LONGEST_ROUND = 4
_SHOWN_AT_START = 3


class Folded(NamedTuple):
    steps: list[Step]


class StretchFolder:
    """Steps are alike if they have the same names and statuses, down to their last descendant."""

    def __init__(self, roots: list[Step]) -> None:
        self._likeness: dict[Step, Hashable] = {}
        for step, _ in reversed(list(walk(roots))):
            children = frozenset(self._likeness[child] for child in step.children)
            error = step.error and step.error.type
            self._likeness[step] = hash((step.phase, step.name, step.status, error, children))

    def fold(self, siblings: list[Step]) -> Iterator[Step | Folded]:
        kinds = [self._likeness[step] for step in siblings]
        start = 0
        while start < len(siblings):
            rounds = range(1, _LONGEST_ROUND + 1)
            end, length = max((_end_of_stretch(kinds, start, n), -n) for n in rounds)
            if end - start < _SHORTEST_STRETCH:
                yield siblings[start]
                start += 1
                continue
            first, last = start + max(_SHOWN_AT_START, -length), end + length
            yield from siblings[start:first]
            yield Folded(siblings[first:last])
            yield from siblings[last:end]
            start = end


def _end_of_stretch(kinds: list[Hashable], start: int, round_length: int) -> int:
    end = min(start + round_length, len(kinds))
    while end < len(kinds) and kinds[end] == kinds[end - round_length]:
        end += 1
    return end
