"""Freezing a value into masked, strict JSON, at the moment when it is recorded."""

from typing import Any

import msgspec
from msgspec import Raw

from tracebus.values._contents import label, lost
from tracebus.values._masking import Masking, mask_text
from tracebus.values._plain import PlainCopy, mask_strings, valid_text
from tracebus.values._proof import is_plain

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
            encoded = _encode(value) if is_plain(value, masking) else None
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
