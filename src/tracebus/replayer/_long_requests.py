"""Matching a request that has a long conversation in it, without reading all of that again."""

from itertools import compress, count
from operator import ne
from typing import Any

from tracebus.values import Fingerprints, Keys, SharedItems, SharedText


def without_common_parts(
    one: Any, other: Any, fingerprints: Fingerprints, keys: Keys = ()
) -> tuple[Any, Any]:
    """Two cleaned trees as plain data, less the shared items and texts that are equal in both."""
    if isinstance(one, SharedItems) and isinstance(other, SharedItems):
        ours, theirs = fingerprints.of_items(one, keys), fingerprints.of_items(other, keys)
        if len(ours) == len(theirs):
            differing = list(compress(count(), map(ne, ours, theirs)))
            one, other = (SharedItems([leaf.items[i] for i in differing]) for leaf in (one, other))
    elif isinstance(one, SharedText) and isinstance(other, SharedText) and one.json == other.json:
        return None, None
    elif isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        pairs = {k: without_common_parts(one[k], other[k], fingerprints, (*keys, k)) for k in one}
        return {k: pair[0] for k, pair in pairs.items()}, {k: pair[1] for k, pair in pairs.items()}
    return fingerprints.opened(one, keys), fingerprints.opened(other, keys)
