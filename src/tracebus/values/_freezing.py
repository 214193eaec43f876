"""Freezing a value into masked, strict JSON, at the moment when it is recorded.

A value that is proved plain goes straight to msgspec. Any other is first copied into plain data.
The encoded bytes are then scanned for hints of secrets. Only on a hit is the decoded text masked
and encoded again, so that no match cuts through a JSON escape.
"""

import msgspec
from msgspec import Raw

from tracebus.values._contents import label
from tracebus.values._masking import Masking, mask_text
from tracebus.values._plain import PlainCopy, mask_strings, valid_text
from tracebus.values._proof import is_plain
from tracebus.values._shapes import Captured, lost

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
        patterns = masking._suspects(encoded) if scan_text else None
        if patterns:
            unmasked, encoded = encoded, _encode(mask_strings(value, patterns))
            masked = masked or encoded != unmasked
    except Exception:
        encoded, shape = _encode(valid_text(label(value))), lost("it could not be encoded")
    return Captured(Raw(encoded), shape, masked)


def freeze(value: object, masking: Masking) -> Raw:
    """The JSON alone, of a value that will not have to be made again."""
    return capture(value, masking, shapes=False).value


def freeze_text(value: object, masking: Masking) -> str:
    """*value* as masked text that can be encoded. Never raises."""
    try:
        text = valid_text(value if isinstance(value, str) else str(value))
    except Exception:
        text = valid_text(label(value))
    return mask_text(text, masking._suspects(_encode(text)))
