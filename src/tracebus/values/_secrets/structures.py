"""Masking plain data that lies under a secret's name. It keeps its shape, and loses its text."""

import re
from collections.abc import Mapping
from typing import Any

from tracebus.events import MASK
from tracebus.values._secrets.likeness import is_secret_text
from tracebus.values._secrets.names import Names, Secrecy, last_word, normal, words

# These keys say something about a secret, as in a schema or a cookie, and do not hold it.
_DESCRIPTIVE = words(
    "type format title description required enum $ref pattern minlength maxlength minimum maximum "
    "status state kind scheme tokentype scope scopes algorithm provider name label in domain path "
    "samesite version count length amount currency expires expiresin expiresat created createdat "
    "updatedat maxage ttl"
)
# In a collection of secrets, a key that ends in one of these says whose they are, or where.
_ACCOMPANYING = words(
    "id user username login email tenant project host hostname region zone endpoint url uri bucket"
)
_LABELS = ("name", "Name", "key", "Key")
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]++)?")
_LARGEST_COUNT = 99


def secrecy_of_entry(key: str, mapping: Mapping[Any, Any], names: Names) -> Secrecy:
    """That of its key, or of its label in ``{"name": "DB_PASSWORD", "value": ...}``."""
    secrecy = names[key]
    if key in ("value", "Value") and not names.keeps(key):
        for label in map(mapping.get, _LABELS):
            if type(label) is str and " " not in label:
                secrecy = max(secrecy, names[label])
    return secrecy


def hidden(value: Any, secrecy: Secrecy, names: Names) -> Any:
    """A copy of *value* without what could be the secret."""
    kind = type(value)
    if value is None or kind is bool:
        return value
    if secrecy is Secrecy.DECLARED:
        return MASK
    if kind is str:
        return MASK if is_secret_text(value, secrecy) else value
    if kind is list:
        return [hidden(item, secrecy, names) for item in value]
    if kind is not dict:
        return MASK if secrecy is Secrecy.CERTAIN and abs(value) > _LARGEST_COUNT else value
    copy = {}
    for number, (key, item) in enumerate(value.items(), 1):
        is_secret_key = secrecy is Secrecy.CERTAIN and is_secret_text(key, Secrecy.POSSIBLE)
        inner = _secrecy_inside(key, item, secrecy, names)
        copy[f"{MASK} ({number})" if is_secret_key else key] = hidden(item, inner, names)
    return copy


def _secrecy_inside(key: str, item: Any, outer: Secrecy, names: Names) -> Secrecy:
    if names.keeps(key) or (type(item) is str and _DATE.fullmatch(item)):
        return Secrecy.NONE
    is_descriptive = normal(key) in _DESCRIPTIVE and type(item) is not dict
    if outer is Secrecy.CERTAIN:
        parts = item.split() if type(item) is str else ()
        quotes_a_secret = any(is_secret_text(word, Secrecy.POSSIBLE) for word in parts)
        return Secrecy.POSSIBLE if is_descriptive and not quotes_a_secret else outer
    if names[key]:
        return max(names[key], Secrecy.LIKELY)
    if outer is Secrecy.COLLECTED and not (is_descriptive or last_word(key) in _ACCOMPANYING):
        return outer
    return Secrecy.NONE if is_descriptive or normal(key).endswith("id") else Secrecy.POSSIBLE
