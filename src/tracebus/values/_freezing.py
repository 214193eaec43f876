"""Freezing a value into masked, strict JSON, at the moment when it is recorded.

A value that is proved plain goes straight to msgspec. Any other is first copied into plain data.
The encoded bytes are then scanned for secrets. Only if there is one is the decoded text masked and
encoded again, so that no mask cuts through a JSON escape.
"""

from typing import Any

import msgspec
from msgspec import Raw

from tracebus.values._contents import stand_in
from tracebus.values._masking import Masking
from tracebus.values._plain import MAX_DEPTH, PlainCopy, mask_strings, valid_text
from tracebus.values._shapes import Captured, lost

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
                        if characters < 0 or masking._may_hide(key, item):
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


_encode = msgspec.json.Encoder().encode


def capture(
    value: object, masking: Masking, *, shapes: bool = True, scan_text: bool = True
) -> Captured:
    """Never raises, and never changes *value*.

    Without *shapes*, the result is only good for reading. Without *scan_text*, only what lies under
    a secret name is masked, and the text is left to the caller.
    """
    shape, masked = None, False
    try:
        try:
            encoded = _encode(value) if is_plain(value, masking) else None
        except (UnicodeError, RuntimeError):  # A lone surrogate, or a dict that is being changed.
            encoded = None
        if encoded is None:
            copier = PlainCopy(masking, shapes=shapes)
            value, shape = copier.convert(value)
            encoded, masked = _encode(value), copier.masked
        changes = masking._changes(encoded) if scan_text else None
        if changes:
            encoded, masked = _encode(mask_strings(value, changes)), True
    except Exception:
        encoded, shape = _encode(valid_text(stand_in(value))), lost("it could not be encoded")
    return Captured(Raw(encoded), shape, masked)


def freeze(value: object, masking: Masking) -> Raw:
    """The JSON alone, of a value that will not have to be made again."""
    return capture(value, masking, shapes=False).value


def freeze_text(value: object, masking: Masking) -> str:
    """*value* as masked text that can be encoded. Never raises."""
    try:
        text = valid_text(value if isinstance(value, str) else str(value))
    except Exception:
        text = valid_text(stand_in(value))
    return masking._changes(_encode(text)).get(text, text)
