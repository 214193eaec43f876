"""Freezing a value into masked, strict JSON, at the moment when it is recorded."""

import re
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.recorder._masking import Masking, mask_text
from tracebus.recorder._plain import MAX_DEPTH, PlainCopy, label, put_unique, valid_text

# Past these, the careful path takes over. They bound the work that a failed proof wastes.
_MOST_QUICK_VALUES = 50_000
_MOST_QUICK_CHARACTERS = 16 * 2**20

_encode = msgspec.json.Encoder().encode


def freeze(value: object, masking: Masking) -> Raw:
    """Never raises, and never changes *value*."""
    try:
        try:
            encoded = _encode(value) if _is_plain(value, masking) else None
        except (UnicodeError, RuntimeError):  # A lone surrogate, or a dict that is being changed.
            encoded = None
        if encoded is None:
            value = PlainCopy(masking).convert(value)
            encoded = _encode(value)
        if patterns := masking._suspects(encoded):
            encoded = _encode(_mask_strings(value, patterns))
        return Raw(encoded)
    except Exception:
        return Raw(_encode(valid_text(label(value))))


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


def _mask_strings(value: Any, patterns: list[re.Pattern[str]]) -> Any:
    """Masks decoded text, so that a match cannot cut through a JSON escape."""
    if type(value) is str:
        return mask_text(value, patterns)
    if type(value) is list:
        return [_mask_strings(item, patterns) for item in value]
    if type(value) is dict:
        copy: dict[str, Any] = {}
        for key, item in value.items():
            put_unique(copy, mask_text(key, patterns), _mask_strings(item, patterns))
        return copy
    return value
