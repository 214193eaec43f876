"""Freezing a value into masked, strict JSON, at the moment when it is recorded."""

from typing import Any

import msgspec
from msgspec import Raw

from tracebus.values._contents import label, lost
from tracebus.values._masking import Masking, mask_text
from tracebus.values._plain import MAX_DEPTH, PlainCopy, mask_strings, valid_text

# Past these, the careful path takes over. They bound the work that a failed proof wastes.
_MOST_QUICK_VALUES = 50_000
_MOST_QUICK_CHARACTERS = 16 * 2**20

_encode = msgspec.json.Encoder().encode


def freeze(
    value: object, masking: Masking, notes: dict[str, Any] | None = None, *, piece: bool = False
) -> Raw:
    """Never raises, and never changes *value*.

    *notes* gets what replay must know of the result: its ``shape``, and whether it is ``masked``.
    A *piece* of a stream is masked only by name: the caller masks its text along with the others.
    """
    shape, masked = None, False
    try:
        try:
            encoded = _encode(value) if _is_plain(value, masking) else None
        except (UnicodeError, RuntimeError):  # A lone surrogate, or a dict that is being changed.
            encoded = None
        if encoded is None:
            copier = PlainCopy(masking, shapes=notes is not None)
            value, shape = copier.convert(value)
            encoded, masked = _encode(value), copier.masked
        if not piece and (patterns := masking._suspects(encoded)):
            clear, encoded = encoded, _encode(mask_strings(value, patterns))
            masked = masked or encoded != clear
    except Exception:
        encoded, shape = _encode(valid_text(label(value))), lost("it could not be encoded")
    if notes is not None:
        if shape:
            notes["shape"] = shape
        if masked:
            notes["masked"] = True
    return Raw(encoded)


def freeze_text(value: object, masking: Masking) -> str:
    """*value* as masked text that can be encoded. Never raises."""
    try:
        text = valid_text(value if isinstance(value, str) else str(value))
    except Exception:
        text = valid_text(label(value))
    return mask_text(text, masking._suspects(_encode(text)))


def _is_plain(value: object, masking: Masking) -> bool:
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
