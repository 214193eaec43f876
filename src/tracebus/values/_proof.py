"""The quick path: proving that a value is plain JSON data already."""

from typing import Any

from tracebus.values._masking import Masking
from tracebus.values._plain import MAX_DEPTH

# Past these, the careful path takes over. They bound the work that a failed proof wastes.
_MOST_QUICK_VALUES = 50_000
_MOST_QUICK_CHARACTERS = 16 * 2**20


def is_plain(value: object, masking: Masking) -> bool:
    """Prove that msgspec writes *value* faithfully, and that no key in it is secret.

    Left to itself it turns infinities into null, repeats keys, and can crash on shared values.
    """
    safe_keys = masking._safe_keys
    values, characters = _MOST_QUICK_VALUES, _MOST_QUICK_CHARACTERS
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        deeper: list[Any] = []
        for item in level:
            kind = type(item)
            if kind is str:
                characters -= len(item)
            elif kind is dict or kind is list:
                values -= len(item)
                if values < 0:
                    return False
                if kind is list:
                    if len(item) == 2 and masking._is_secret_pair(item):
                        return False
                    deeper += item
                    continue
                for key in item:
                    if type(key) is not str:
                        return False
                    if key not in safe_keys:
                        characters -= len(key)
                        if characters < 0 or masking._is_secret(key):
                            return False
                deeper += item.values()
            elif kind is int:
                if not -(2**63) <= item < 2**63:
                    return False
            elif kind is float:
                if item - item != 0:  # True of NaN and the infinities alone.
                    return False
            elif item is not None and kind is not bool:
                return False
        if not deeper:
            return characters >= 0
        level = deeper
    return False
