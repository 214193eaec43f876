"""Whether two values could be the same, given that each was masked in other places.

A replay meets this in three ways:

- the recording was masked by an earlier version's rules;
- a secret variable was set when recording, and is now unset or has a dummy value;
- a replayed result holds a mask, and the agent passes it on where the real value was not found.

A mask stands for one word and no more, so that any change around it still counts. The exceptions
are the few places where the earlier rules masked more than a word.
"""

import re
from typing import Any

from tracebus.events import MASK
from tracebus.values._secrets import looks_random, normal, words

_WORD_BREAK = re.compile(r"""([\s"'&])""")

# The earlier rules masked all that lay under these names, and all that followed a key's first line.
_EARLIER_NAMES = words(
    "password secret apikey privatekey accesstoken refreshtoken authorization cookie"
)
_ANY_SPELLING = "|".join("[-_]?".join(name) for name in _EARLIER_NAMES)
_EARLIER_PATTERNS = (
    r"(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[\w\s+/=\\:,]|-(?!-))*+"
    r"(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?)",
    rf"""(?i:{_ANY_SPELLING})(?:["']: ?|=)(?P<quote>["'])"""
    r"(?P<secret>(?:\\.|(?!(?P=quote))[^\\\n])++)(?P=quote)",
)


def equal_but_for_masks(recorded: Any, live: Any, name: object = None) -> bool:
    """Compare plain data. *name* is the key that the two values lie under."""
    if recorded == MASK and type(name) is str and normal(name).endswith(_EARLIER_NAMES):
        return live is not None and type(live) is not bool
    if type(recorded) is str and type(live) is str:
        return _equal_texts(recorded, live)
    if type(recorded) is dict and type(live) is dict:
        return len(recorded) == len(live) and _equal_entries(recorded, live)
    if type(recorded) is list and type(live) is list:
        header = recorded[0] if len(recorded) == 2 else None
        return len(recorded) == len(live) and all(
            equal_but_for_masks(*items, header) for items in zip(recorded, live, strict=True)
        )
    if MASK in (recorded, live):  # An unset variable gives None, and a passcode may be a number.
        return not {type(recorded), type(live)} & {dict, list, bool}
    return type(recorded) is type(live) and recorded == live


def _equal_entries(recorded: dict[str, Any], live: dict[str, Any]) -> bool:
    """Keys that only one side has are paired in their order, since a key can be masked too."""
    only_live = (key for key in live if key not in recorded)
    for key, item in recorded.items():
        live_key = key if key in live else next(only_live)
        if not (_equal_texts(key, live_key) and equal_but_for_masks(item, live[live_key], key)):
            return False
    return True


def _equal_texts(recorded: str, live: str) -> bool:
    if recorded == live or (MASK not in recorded and MASK not in live):
        return recorded == live
    if _equal_words(recorded, live):
        return True
    for pattern in _EARLIER_PATTERNS:
        live = re.sub(pattern, _masked_if_several_words, live, flags=re.ASCII)
    return _equal_words(recorded, live)


def _masked_if_several_words(match: re.Match[str]) -> str:
    start, end = match.span("secret")
    if not _WORD_BREAK.search(match["secret"]):
        return match[0]
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]


def _equal_words(recorded: str, live: str) -> bool:
    ours, theirs = _WORD_BREAK.split(recorded), _WORD_BREAK.split(live)
    return len(ours) == len(theirs) and all(
        one == other or _could_hide(one, other) or _could_hide(other, one)
        for one, other in zip(ours, theirs, strict=True)
    )


def _could_hide(masked: str, word: str) -> bool:
    """Whether *word* is *masked* with something in the place of each mask."""
    if MASK not in masked:
        return False
    first, *others, last = masked.split(MASK)
    if not (word.startswith(first) and word[len(first) :].endswith(last)):
        return False
    rest = word[len(first) : len(word) - len(last)]
    hidden = []
    for part in others:
        position = rest.find(part)
        if position < 0:
            return False
        hidden.append(rest[:position])
        rest = rest[position + len(part) :]
    return all(map(_is_one_value, [*hidden, rest]))


def _is_one_value(text: str) -> bool:
    """Not a value and then more of a URL. Base64 has slashes too, but no word after them."""
    if "?" in text:
        return False
    return "/" not in text or (looks_random(text) and not re.search(r"/[a-z_-]{3,}(?:/|$)", text))
