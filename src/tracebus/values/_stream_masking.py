"""Masking the items of a stream, which may deliver a secret a few characters at a time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.events import MASK
from tracebus.values._masking import Masking
from tracebus.values._plain import mask_strings

_encode = msgspec.json.encode


def mask_items(frozen: list[Raw], masking: Masking) -> tuple[list[Any], bool]:
    """Decode items that were captured without ``scan_text``, mask them, and say if any changed."""
    items = [msgspec.json.decode(item) for item in frozen]
    changed = change_across(items, lambda pieces: mask_across(pieces, masking))
    changes = masking._changes(_encode(items))
    return (mask_strings(items, changes), True) if changes else (items, changed)


def change_across(
    items: list[Any], change: Callable[[list[str]], list[str]], fewest_pieces: int = 2
) -> bool:
    """Hand *change* the texts that lie at the same path in each of *items*, and replace them."""
    places: defaultdict[tuple[Any, ...], list[tuple[Any, Any]]] = defaultdict(list)

    def visit(holder: Any, key: Any, path: tuple[Any, ...]) -> None:
        value = holder[key]
        if type(value) is str:
            places[path].append((holder, key))
        elif type(value) in (dict, list):
            for inner in value if type(value) is dict else range(len(value)):
                visit(value, inner, (*path, inner))

    for number in range(len(items)):
        visit(items, number, ())
    changed = False
    for slots in (slots for slots in places.values() if len(slots) >= fewest_pieces):
        pieces = [holder[key] for holder, key in slots]
        replaced = change(pieces)
        if replaced != pieces:
            changed = True
            for (holder, key), piece in zip(slots, replaced, strict=True):
                holder[key] = piece
    return changed


def mask_across(pieces: Sequence[str], masking: Masking) -> list[str]:
    """Mask the secrets that show when *pieces* are joined, in each piece that holds a part."""
    masked, joined = list(pieces), "".join(pieces)
    if not masking._changes(_encode(joined)):
        return masked
    spans = masking._spans(joined)[::-1]
    end = 0
    for index, piece in enumerate(pieces):
        position, end = end, end + len(piece)
        kept = []
        while spans and spans[-1].start < end and position < end:
            first, last, replacement = spans[-1]
            # A mask that brings its own quotes, for a number in JSON, can stand only once.
            is_repeat = first < position and replacement != MASK
            kept += [joined[position : max(position, first)], "" if is_repeat else replacement]
            position = min(last, end)
            if last <= end:
                spans.pop()
        if kept:
            masked[index] = "".join(kept) + joined[position:end]
    return masked
