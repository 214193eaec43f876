"""Freezing a Python value into masked JSON, and making it again from that."""

from tracebus.values._classes import NotFaithful, find_class
from tracebus.values._contents import class_name, is_http_response, lost
from tracebus.values._errors import describe_error
from tracebus.values._freezing import freeze, freeze_text
from tracebus.values._masking import Masking, mask_across, no_masking
from tracebus.values._plain import TOO_LARGE, mask_strings
from tracebus.values._rebuilding import Rebuilder

__all__ = [
    "TOO_LARGE",
    "Masking",
    "NotFaithful",
    "Rebuilder",
    "class_name",
    "describe_error",
    "find_class",
    "freeze",
    "freeze_text",
    "is_http_response",
    "lost",
    "mask_across",
    "mask_strings",
    "no_masking",
]
