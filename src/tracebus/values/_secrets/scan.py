r"""The quick scan, which finds the few places in a text where a secret may be.

It may raise a false alarm, but never misses a place where a rule would find something. Its
expressions are built from the rules' own tables, so the two cannot drift apart.

Python's regex engine finds one literal byte many times faster than any of a set, and cannot look
behind over a varying length. So the text is *folded* first:

- letters become lower case;
- each sign that can follow a name (``=``, ``:``, ``>``, ``,``) becomes the byte 0;
- each *anchor*, a rare character of which nearly every prefix has one, becomes the byte 1;
- and the whole is reversed, so that a search stops at such a byte and reads what led up to it.

``my_key = 1`` is searched as ``1 \0 yek\1ym``.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import AnyStr

import msgspec

from tracebus.values._secrets.formats import INNER_MARKS, STARTS
from tracebus.values._secrets.names import NOUNS, SUFFIXES

_SIGNS = b"=:>,"
_ANCHORS = b"-_.~AJ"
FOLD_JSON = bytes.maketrans(_SIGNS + _ANCHORS, b"\0" * len(_SIGNS) + b"\1" * len(_ANCHORS)).lower()
# In JSON, a bare quotation mark ends a string. In decoded text, it is like any other.
_FOLD_TEXT = FOLD_JSON.replace(b'"', b"'").replace(b"\t", b" ")

# All of these are written backwards, as the folded text is.
_GAP = rb"""(?:[ '\]*`\\]|["t]\\)*+"""
_INSIDE_A_STRING = rb"""(?!"[^\\])"""  # Most signs in JSON are its own, after a quotation mark.
_WORD_START = rb"(?=[^a-z0-9]|\Z|[bfnrt]\\|..%|..00u\\)"
# As in `name: DB_PASSWORD`, and then `value: ...`. The secret's name is to follow this.
_LABELLED_VALUE = rb"""eul[a\x01]v(?:[\s'"\\\0]|[nrt]\\)++"""
# Phrases that have no anchor are searched for as they are: what to find, and its start's distance.
_PHRASES = {b" rerae": 1, b" drowss": 2, b"ipad": 0}


def _folded(text: str) -> bytes:
    return text.encode().translate(FOLD_JSON)[::-1]


def _any_of(branches: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Each branch is a literal and the expression after it. Shared starts are read only once."""
    by_first: defaultdict[bytes, list[tuple[bytes, bytes]]] = defaultdict(list)
    ends = []
    for literal, then in branches:
        if literal:
            by_first[literal[:1]].append((literal[1:], then))
        else:
            ends.append(then)
    options = [re.escape(first) + _any_of(rest) for first, rest in by_first.items()]
    options += dict.fromkeys(ends)
    return options[0] if len(options) == 1 else b"(?:%b)" % b"|".join(options)


def _in_any_case(words: Iterable[str], then: bytes = b"") -> bytes:
    """A capital A or J is an anchor, and so folds differently."""
    expression = _any_of((_folded(word), b"") for word in words)
    return re.sub(rb"[aj]", lambda letter: b"[%b\1]" % letter[0], expression) + then


def _name_expression() -> bytes:
    suffix = _in_any_case(SUFFIXES, then=b"[\1 ]?")
    name = b"(?:%b|)%b" % (suffix, _in_any_case(NOUNS))
    names = b"%b|(?=%b(?:%b))" % (name, _LABELLED_VALUE, name)
    return b"\0%b%b(?:%b)" % (_INSIDE_A_STRING, _GAP, names)


def _prefix_expression() -> bytes:
    """From the last anchor of a prefix back to its start, where the whole of it is checked."""
    branches, checks_at_anchor, letters_after_anchor = [], [], b""
    for prefix in STARTS:
        whole = _folded(prefix)
        if 1 not in whole or any(phrase in whole for phrase in _PHRASES):
            continue
        is_word = prefix not in INNER_MARKS and not whole.endswith(b"\1")
        check = b"(?<=%b)" % re.escape(whole) + _WORD_START * is_word
        # One inside a row of anchors would not do, since those are passed over.
        anchor = next(re.finditer(b"\1(?=[^\1])|(?<=[^\1])\1", whole)).start()
        after, before = whole[:anchor], whole[anchor + 1 :]
        if before:
            branches.append((before, check))
        else:
            checks_at_anchor.append(check)
            letters_after_anchor += after[-1:]
    # Each look behind is slow, and these would be tried at every anchor. So one stands for all.
    at_anchor = b"(?<=[%b]\1)(?:%b)" % (letters_after_anchor, b"|".join(checks_at_anchor))
    return b"\1(?!(?<=\1\1)\1)" + _any_of([*branches, (b"", at_anchor)])


class Scanner:
    """Making one takes some milliseconds, so share it."""

    def __init__(self) -> None:
        self.names = re.compile(_name_expression(), re.DOTALL)
        self.prefixes = re.compile(_prefix_expression(), re.DOTALL)
        self.url_users = re.compile(rb"://(?:[^ /:]*+:[^ /@]*+|[\w-]{20,}+)@")
        self.phrases = tuple(_PHRASES)

    def places_in_text(self, text: str) -> tuple[list[int], list[int]]:
        """Where a sign follows a secret's name, and where a prefix or a phrase starts."""
        # One byte for each character, so that positions carry over.
        folded = text.encode("ascii", "replace").translate(_FOLD_TEXT)[::-1]
        signs = [len(folded) - 1 - match.start() for match in self.names.finditer(folded)]
        return signs[::-1], sorted(self._starts(folded))

    def places_in_json(self, encoded: bytes, folded: bytes) -> list[int]:
        """Positions inside the strings for which a rule may find something."""
        places = [len(folded) - match.end() for match in self.names.finditer(folded)]
        places += (len(folded) - match.end() for match in self.prefixes.finditer(folded))
        for phrase in _PHRASES:
            places += (len(folded) - 1 - position for position in occurrences(phrase, folded))
        if ord("@") in encoded:
            places += (match.start() for match in self.url_users.finditer(encoded))
        return places

    def _starts(self, folded: bytes) -> Iterator[int]:
        for match in self.prefixes.finditer(folded):
            yield len(folded) - match.end()
        for phrase, distance in _PHRASES.items():
            for position in occurrences(phrase, folded):
                yield max(len(folded) - position - len(phrase) - distance, 0)


def occurrences(part: AnyStr, whole: AnyStr) -> Iterator[int]:
    position = whole.find(part)
    while position >= 0:
        yield position
        position = whole.find(part, position + len(part))


_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_decode = msgspec.json.Decoder(str).decode


def strings_in(encoded: bytes) -> set[str]:
    """All the keys and texts of some JSON."""
    return set(map(_decode, _STRING.findall(encoded)))


def strings_at(places: list[int], encoded: bytes) -> set[str]:
    """The keys and texts of some JSON in which the *places* lie. Each is read once."""
    strings, end = set(), 0
    for place in sorted(places):
        if place < end:
            continue
        # A quotation mark inside a string follows a backslash, and an opening one never does.
        start = encoded.rfind(b'"', end, place)
        while start > 0 and encoded[start - 1] == ord("\\"):
            start = encoded.rfind(b'"', end, start)
        match = _STRING.match(encoded, start) if start >= 0 else None
        if match:
            strings.add(_decode(match[0]))
            end = match.end()
    return strings
