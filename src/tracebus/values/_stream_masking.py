"""Masking the items of a stream, which may deliver a secret a few characters at a time."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.values._masking import Masking, mask_across
from tracebus.values._plain import mask_strings

_encode = msgspec.json.encode


def mask_items(frozen: list[Raw], masking: Masking) -> tuple[list[Any], bool]:
    """Decode items that were captured without ``scan_text``, mask them, and say if any changed."""
    items = [msgspec.json.decode(item) for item in frozen]
    changed = _mask_pieces(items, masking)
    patterns = masking._suspects(_encode(items))
    masked = mask_strings(items, patterns) if patterns else items
    return masked, changed or masked != items


def _mask_pieces(items: list[Any], masking: Masking) -> bool:
    """Join the texts that lie at the same path in each of *items*, and mask them in place."""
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
    for slots in (slots for slots in places.values() if len(slots) > 1):
        pieces = [holder[key] for holder, key in slots]
        masked = mask_across(pieces, masking._suspects(_encode("".join(pieces))))
        if masked != pieces:
            changed = True
            for (holder, key), piece in zip(slots, masked, strict=True):
                holder[key] = piece
    return changed
