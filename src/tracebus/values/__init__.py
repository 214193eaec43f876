"""Freezing a Python value into masked JSON, and making it again from that."""

from tracebus.values._classes import NotFaithful, find_class
from tracebus.values._contents import class_name, is_http_response, loaded_class, module_name
from tracebus.values._errors import describe_error
from tracebus.values._fingerprints import SMALL_VALUE_BYTES, Fingerprints, Keys, canonical_json
from tracebus.values._freezing import capture, freeze, freeze_text
from tracebus.values._histories import LONG_VALUE_BYTES, Histories
from tracebus.values._masked_equality import equal_but_for_masks
from tracebus.values._masking import PLACEHOLDER_KEY, Masking, no_masking
from tracebus.values._plain import MAX_VALUES
from tracebus.values._rebuilding import Rebuilder
from tracebus.values._recent_lists import RecentLists, common_run
from tracebus.values._shapes import TOO_DEEP, TOO_LARGE, Captured, Shape, lost
from tracebus.values._split import (
    DEEPEST_LEAF,
    FEWEST_SHARED_ITEMS,
    FirstSight,
    Frozen,
    JsonPath,
    Leaf,
    SharedItems,
    SharedText,
    SplitJson,
    put_at,
    size_of,
    tree_json,
    tree_of,
    whole,
)
from tracebus.values._stream_masking import change_across, mask_items
