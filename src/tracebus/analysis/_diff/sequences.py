"""Matching the items of two sequences in about linear time. difflib is quadratic on repeats."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

Pair = tuple[int, int]

# After this many edits the search keeps its best path and starts afresh, which bounds its cost.
_MOST_EDITS_AT_ONCE = 48


def common_subsequence(left: Sequence[Hashable], right: Sequence[Hashable]) -> list[Pair]:
    """Positions of equal items, rising on both sides: all or nearly all that there can be."""
    if left == right:
        return [(i, i) for i in range(len(left))]
    if set(left).isdisjoint(right):
        return []
    left_counts, right_counts = Counter(left), Counter(right)
    unique = {key: j for j, key in enumerate(right) if right_counts[key] == left_counts[key] == 1}
    anchors = longest_rising([(i, unique[key]) for i, key in enumerate(left) if key in unique])
    pairs = list(anchors)
    for lefts, rights in gaps(anchors, len(left), len(right)):
        shared = {left[i] for i in lefts} & {right[j] for j in rights}
        if shared:
            ours = [i for i in lefts if left[i] in shared]
            theirs = [j for j in rights if right[j] in shared]
            found = _fewest_edits([left[i] for i in ours], [right[j] for j in theirs])
            pairs += [(ours[i], theirs[j]) for i, j in found]
    return sorted(pairs)


def gaps(pairs: Sequence[Pair], left_size: int, right_size: int) -> Iterator[tuple[range, range]]:
    """The positions before, between and after rising *pairs*, where either side has any."""
    left_start = right_start = 0
    for i, j in (*pairs, (left_size, right_size)):
        if i > left_start or j > right_start:
            yield range(left_start, i), range(right_start, j)
        left_start, right_start = i + 1, j + 1


def longest_rising(pairs: Sequence[Pair]) -> list[Pair]:
    """The most *pairs* that can be kept, in their order, if the second member may never fall."""
    ends: list[int] = []
    end_positions: list[int] = []
    before: list[int] = []
    for position, (_, value) in enumerate(pairs):
        length = bisect_right(ends, value)
        before.append(end_positions[length - 1] if length else -1)
        ends[length : length + 1] = [value]
        end_positions[length : length + 1] = [position]
    kept = []
    position = end_positions[-1] if pairs else -1
    while position >= 0:
        kept.append(pairs[position])
        position = before[position]
    return kept[::-1]


# A path through both sequences: where its last run of equal items starts, that run's length, and
# the path before it.
_Path = tuple[int, int, int, "_Path | None"]


def _fewest_edits(left: Sequence[Hashable], right: Sequence[Hashable]) -> list[Pair]:
    """Myers' greedy search. Of several equal items, the earliest and the last are matched first."""
    left_end, right_end = len(left), len(right)
    head = 0
    while head < min(left_end, right_end) and left[head] == right[head]:
        head += 1
    pairs = [(i, i) for i in range(head)]
    while min(left_end, right_end) > head and left[left_end - 1] == right[right_end - 1]:
        left_end, right_end = left_end - 1, right_end - 1
        pairs.append((left_end, right_end))

    def extend(i: int, j: int, before: _Path | None) -> _Path:
        length, most = 0, min(left_end - i, right_end - j)
        while length < most and left[i + length] == right[j + length]:
            length += 1
        return i, j, length, before

    i = j = head
    while i < left_end and j < right_end:
        frontier = {i - j: extend(i, j, None)}
        for _ in range(_MOST_EDITS_AT_ONCE):
            last = frontier.get(left_end - right_end)
            if last and last[0] + last[2] == left_end:
                break
            starts: dict[int, tuple[int, int, _Path]] = {}
            for diagonal, path in frontier.items():
                x, y = path[0] + path[2], path[1] + path[2]
                if y < right_end and (diagonal - 1 not in starts or starts[diagonal - 1][0] < x):
                    starts[diagonal - 1] = x, y + 1, path
                if x < left_end and (diagonal + 1 not in starts or starts[diagonal + 1][0] <= x):
                    starts[diagonal + 1] = x + 1, y, path
            frontier = {diagonal: extend(*start) for diagonal, start in starts.items()}
        best = max(frontier.values(), key=lambda path: path[0] + path[1] + 2 * path[2])
        i, j = best[0] + best[2], best[1] + best[2]
        earlier: _Path | None = best
        while earlier:
            x, y, length, earlier = earlier
            pairs += [(x + offset, y + offset) for offset in range(length)]
    return pairs
