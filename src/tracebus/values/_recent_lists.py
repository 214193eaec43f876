"""Finding what a list has in common with an earlier one, in little more than the time to compare.

A conversation grows at its end, loses turns at its start, and has some replaced. So a list is
described by stretches of one earlier list, its *base*, and stretches that are new. Any base would
give a true description: choosing well only makes it short.
"""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

Tag = TypeVar("Tag")

_MOST_LISTS = 256
_MOST_BYTES = 32 * 2**20
_FEWEST_LISTS = 4  # These stay, whatever their size.
_MOST_CANDIDATES = 4
_MOST_OCCURRENCES = 8
# A base is known by the neighbours at its start and its end, and is looked for near the new end.
_END_PAIRS, _SEARCHED_PAIRS = 4, 24
_USUAL_NEW_ITEMS = 8
_STRETCH_BYTES = 48  # What it takes to name a stretch.


class Remembered(Generic[Tag]):
    def __init__(self, items: list[bytes], tag: Tag, size: int) -> None:
        self.items, self.tag, self.size = items, tag, size


class Stretch(NamedTuple):
    """Positions in the base or, if it *is_new*, in the list itself."""

    is_new: bool
    start: int
    end: int


class ListMatch(NamedTuple, Generic[Tag]):
    base: Remembered[Tag] | None
    stretches: list[Stretch]

    def is_the_base(self) -> bool:
        return bool(self.base and self.stretches == [Stretch(False, 0, len(self.base.items))])


class RecentLists(Generic[Tag]):
    def __init__(self) -> None:
        self._lists: OrderedDict[Remembered[Tag], None] = OrderedDict()  # The latest is last.
        self._by_pair: dict[Hashable, dict[Remembered[Tag], None]] = {}
        self._bytes = 0

    def match(self, items: list[bytes]) -> ListMatch[Tag]:
        votes: Counter[Remembered[Tag]] = Counter()
        for pair in _pairs(items, _SEARCHED_PAIRS):
            votes.update(reversed(self._by_pair.get(pair, {})))
        candidates = [base for base, _ in votes.most_common(_MOST_CANDIDATES)]
        best, least = ListMatch[Tag](None, [Stretch(True, 0, len(items))]), float("inf")
        for base in candidates or list(self._lists)[-2:]:
            stretches = _stretches(items, base.items)
            new = [
                item for each in stretches if each.is_new for item in items[each.start : each.end]
            ]
            cost = sum(map(len, new)) + _STRETCH_BYTES * len(stretches)
            if cost < least and len(new) < len(items):
                best, least = ListMatch(base, stretches), cost
            if len(stretches) <= _MOST_CANDIDATES and len(new) <= min(
                _USUAL_NEW_ITEMS, len(items) // 4
            ):
                break
        if best.base:
            self._lists.move_to_end(best.base)
        return best

    def remember(self, items: list[bytes], tag: Tag, match: ListMatch[Tag]) -> None:
        """It replaces a base that it continues. One from which it branches off stays."""
        if base := match.base:
            end = max(each.end for each in match.stretches if not each.is_new)
            if end > len(base.items) - _END_PAIRS:
                self._forget(base)
        latest = Remembered(items, tag, sum(map(len, items)) + _STRETCH_BYTES * len(items))
        self._lists[latest] = None
        self._bytes += latest.size
        for pair in _pairs(items, _END_PAIRS):
            self._by_pair.setdefault(pair, {})[latest] = None
        while len(self._lists) > _FEWEST_LISTS and (
            len(self._lists) > _MOST_LISTS or self._bytes > _MOST_BYTES
        ):
            self._forget(next(iter(self._lists)))

    def _forget(self, earlier: Remembered[Tag]) -> None:
        del self._lists[earlier]
        self._bytes -= earlier.size
        for pair in _pairs(earlier.items, _END_PAIRS):
            del self._by_pair[pair][earlier]
            if not self._by_pair[pair]:
                del self._by_pair[pair]


def _pairs(items: list[bytes], from_the_end: int) -> set[Hashable]:
    """An item goes by its size and its ends, since hashing an image would take long."""
    positions = {1, 2, *range(max(len(items) - from_the_end, 1), len(items))}
    return {
        (len(one), one[:60], one[-60:], len(other), other[:60], other[-60:])
        for one, other in (items[at - 1 : at + 1] for at in positions if at < len(items))
    }


def _stretches(items: list[bytes], base: list[bytes]) -> list[Stretch]:
    found: list[Stretch] = []
    position = cursor = searches = 0
    present: set[bytes] | None = None
    while position < len(items):
        start = length = 0
        is_appended = cursor == len(base) and len(items) - position <= _SEARCHED_PAIRS
        if not is_appended and (present is None or items[position] in present):
            for occurrence in _occurrences(items[position], base, cursor):
                if (run := common_run(items, position, base, occurrence)) > length:
                    start, length = occurrence, run
                if run > _SEARCHED_PAIRS:
                    break
            searches += 1
            if searches == _USUAL_NEW_ITEMS:  # From here on, hashing all is quicker than searching.
                present = set(base)
        if (
            length > _USUAL_NEW_ITEMS
            or sum(map(len, base[start : start + length])) > _STRETCH_BYTES
        ):
            found.append(Stretch(False, start, start + length))
            position, cursor = position + length, start + length
        else:
            first = found.pop().start if found and found[-1].is_new else position
            position += 1
            found.append(Stretch(True, first, position))
    return found


def _occurrences(item: bytes, base: list[bytes], cursor: int) -> Iterator[int]:
    """The first few from *cursor* on. Equal short messages have many, which mostly lead nowhere."""
    position = cursor
    with suppress(ValueError):
        for _ in range(_MOST_OCCURRENCES):
            position = base.index(item, position) + 1
            yield position - 1
    if position == cursor:
        with suppress(ValueError):
            yield base.index(item, 0, cursor)


def common_run(one: Sequence[object], start: int, other: Sequence[object], its_start: int) -> int:
    """How many items are equal from those positions on. Slices are compared, which is quick."""
    most = min(len(one) - start, len(other) - its_start)
    if most <= 0 or one[start] != other[its_start]:
        return 0
    if one[start : start + most] == other[its_start : its_start + most]:
        return most
    equal, unequal = 0, most  # The first so many are equal, and the first so many are not.
    while unequal - equal > 1:
        end = min((equal + unequal) // 2, 4 * equal + 1)
        if one[start + equal : start + end] == other[its_start + equal : its_start + end]:
            equal = end
        else:
            unequal = end
    return equal
