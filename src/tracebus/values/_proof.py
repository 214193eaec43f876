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
    Every recorded value passes here, so the checks are written out rather than called.
    """
    safe_keys = masking._safe_keys
    values, characters, depth = _MOST_QUICK_VALUES, _MOST_QUICK_CHARACTERS, 0
    level: list[Any] = [value]
    while level and depth < MAX_DEPTH:
        deeper: list[Any] = []
        for item in level:
            kind = type(item)
            if kind is str:
                characters -= len(item)
            elif kind is dict:
                values -= len(item)
                if values < 0:
                    return False
                for key in item:
                    if type(key) is not str:
                        return False
                    if key not in safe_keys:
                        characters -= len(key)
                        if characters < 0 or masking._is_secret(key):
                            return False
                deeper += item.values()
            elif kind is list:
                values -= len(item)
                may_be_header = len(item) == 2 and type(item[0]) is str
                if values < 0 or (may_be_header and masking._is_secret_pair(item)):
                    return False
                deeper += item
            elif kind is float:
                if item - item != 0.0:  # True of NaN and the infinities alone.
                    return False
            elif kind is int:
                if item.bit_length() > 63:
                    return False
            elif item is not None and kind is not bool:
                return False
        level = deeper
        depth += 1
    return not level and characters >= 0
