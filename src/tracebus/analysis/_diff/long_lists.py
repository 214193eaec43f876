"""The differences between two values that share long lists with those before them.

Two conversations that have parted differ in all later turns. So a changed item of a long list is
reported once, where it first shows, and only such items are decoded.
"""

import re
from itertools import compress, count, zip_longest
from operator import eq
from typing import Any

import msgspec
from msgspec.structs import replace

from tracebus.analysis._diff.values import Change, find_changes, member_path
from tracebus.values import Fingerprints, Keys, SharedItems, SharedText, common_run

# A shorter stretch of differing items is compared in full.
_MOST_ALIGNED = 32


class ValueComparer:
    """Each side has its own fingerprints, which know how to clean its leaves."""

    def __init__(self, left: Fingerprints, right: Fingerprints, *, once: bool) -> None:
        self._sides = left, right
        self._once = once
        self._reported: tuple[set[int], set[int]] = set(), set()
        self._partings: dict[object, list[Change]] = {}

    def changes(self, left: Any, right: Any, path: str = "") -> list[Change]:
        """Uses up both trees."""
        others, of_lists = self.changes_apart(left, right, path)
        return others + of_lists

    def changes_apart(
        self, left: Any, right: Any, path: str = ""
    ) -> tuple[list[Change], list[Change]]:
        """Those outside the lists that both have as leaves, and those inside."""
        of_lists: list[Change] = []
        try:
            msgspec.json.encode([left, right])  # Far quicker than a search for leaves.
        except TypeError:
            left, right = self._without_leaves(left, right, path, (), of_lists)
        return find_changes(left, right, path), of_lists

    def _without_leaves(
        self, left: Any, right: Any, path: str, keys: Keys, changes: list[Change]
    ) -> tuple[Any, Any]:
        ours, theirs = self._sides
        if isinstance(left, SharedItems) and isinstance(right, SharedItems):
            changes += self._item_changes(left, right, path, keys)
            return None, None
        both_texts = isinstance(left, SharedText) and isinstance(right, SharedText)
        if both_texts and left.json == right.json:
            return None, None
        if isinstance(left, dict) and isinstance(right, dict) and len(keys) <= _MOST_ALIGNED:
            for key in [key for key in left if key in right]:
                left[key], right[key] = self._without_leaves(
                    left[key], right[key], member_path(path, key), (*keys, key), changes
                )
            for side, tree, other in ((ours, left, right), (theirs, right, left)):
                tree |= {key: side.opened(tree[key], (*keys, key)) for key in tree.keys() - other}
            return left, right
        both_lists = isinstance(left, list) and isinstance(right, list)
        if both_lists and len(left) == len(right) == 1:  # A batch of one conversation.
            pair = self._without_leaves(left[0], right[0], f"{path}[0]", keys, changes)
            return [pair[0]], [pair[1]]
        return ours.opened(left, keys), theirs.opened(right, keys)

    def _item_changes(
        self, left: SharedItems, right: SharedItems, path: str, keys: Keys
    ) -> list[Change]:
        def item(side: int, index: int) -> Any:
            data = msgspec.json.decode((left, right)[side].items[index])
            return self._sides[side].clean(data, keys)

        hashes = self._sides[0].of_items(left, keys), self._sides[1].of_items(right, keys)
        head = common_run(hashes[0], 0, hashes[1], 0)
        if common_run(left.items, head, right.items, head):
            # An item that both have may hold a stand-in on only one side, which is no change.
            for index in compress(count(), map(eq, left.items, right.items)):
                hashes[1][index] = hashes[0][index]
            head = common_run(hashes[0], 0, hashes[1], 0)
        if hashes[0] == hashes[1]:
            return []
        tail = common_run(hashes[0][head:][::-1], 0, hashes[1][head:][::-1], 0)
        middles = [range(head, len(each) - tail) for each in hashes]
        is_short = max(map(len, middles)) <= _MOST_ALIGNED
        if is_short and not (self._once and len(hashes[0]) > _MOST_ALIGNED):
            old, new = ([item(side, index) for index in middles[side]] for side in (0, 1))
            return [_shifted(change, path, head) for change in find_changes(old, new)]

        def changes_between(ours: int | None, theirs: int | None) -> list[Change]:
            if ours is not None and theirs is not None:
                return find_changes(item(0, ours), item(1, theirs), f"{path}[{ours}]")
            if ours is not None:
                return [Change(f"{path}[{ours}]", "removed", left=item(0, ours))]
            return [Change(f"{path}[{theirs}]", "added", right=item(1, theirs or 0))]

        pairs = zip_longest(*(self._unmatched(hashes, side) for side in (0, 1)))
        if changes := [change for pair in pairs for change in changes_between(*pair)]:
            return changes
        # Nothing is new, so say where they part. That is the same for turn after turn.
        parting = (path, head, *(tuple(each[head : head + 1]) for each in hashes))
        if parting not in self._partings:
            at_head = (head if head < len(each) else None for each in hashes)
            self._partings[parting] = changes_between(*at_head)
        # Items can differ in no more than 1 and 1.0 do, and hide what comes after them.
        return self._partings[parting] or find_changes(
            self._sides[0].opened(left, keys), self._sides[1].opened(right, keys), path
        )

    def _unmatched(self, hashes: tuple[list[int], list[int]], side: int) -> list[int]:
        """The positions of the items that only this side has, and that are not reported yet."""
        lone = set(hashes[side]).difference(hashes[1 - side]) - self._reported[side]
        if self._once:
            self._reported[side].update(lone)
        return list(compress(count(), map(lone.__contains__, hashes[side]))) if lone else []


def _shifted(change: Change, path: str, offset: int) -> Change:
    moved = re.sub(r"^\[(\d+)\]", lambda index: f"[{int(index[1]) + offset}]", change.path)
    return replace(change, path=path + moved)
