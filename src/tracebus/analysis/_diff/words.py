"""Pointing at the changed words of two texts."""

import re
from bisect import bisect_left
from itertools import pairwise

from tracebus.analysis._diff.sequences import common_subsequence, gaps
from tracebus.store import printable

# Not \w, which would part a letter from its accent or vowel sign. Chinese, Japanese, Thai and
# their like have no spaces, so each of their characters is a word, with the marks that sit on it.
_PUNCTUATION = r"\x00-/:-@\[-^`{-\xbf\u060c\u061f\u0964\u2010-\u206f"
_MARKS = (
    r"\u0e31\u0e34-\u0e3a\u0e47-\u0e4e\u0eb1\u0eb4-\u0ebc\u0ec8-\u0ece\u102b-\u103e\u17b4-\u17d3"
)
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef"
_TOKEN = re.compile(rf"[^\s{_PUNCTUATION}{_UNSPACED}]{{1,40}}|.[{_MARKS}]*", re.DOTALL)
_CONTEXT = 24
_LONGEST_QUOTE = 60
_MOST_PLACES = 3
# Past the first difference, only this much is compared word by word.
_MOST_CHARACTERS = 50_000


def describe_words(left: str, right: str) -> str:
    """As in ``"...the [-quick-]{+slow+} fox..."``."""
    start = max(_common_prefix(left, right) - 2 * _CONTEXT, 0)
    end = start + _MOST_CHARACTERS
    old, new = _TOKEN.findall(left, start, end), _TOKEN.findall(right, start, end)
    places = _changed_places(old, new)
    cut = max(len(left), len(right)) > end
    if cut and len(places) > 1 and places[-1][0].stop == len(old):
        del places[-1]  # The two windows merely end at different words.

    pieces: list[str] = []
    shown_to = 0
    for removed, added in places[:_MOST_PLACES]:
        between = "".join(old[shown_to : removed.start])
        if not pieces:
            pieces.append(("..." if start or len(between) > _CONTEXT else "") + between[-_CONTEXT:])
        else:
            pieces.append(_shortened(between, 2 * _CONTEXT))
        pieces.append(_marked("[-", old[removed.start : removed.stop], "-]"))
        pieces.append(_marked("{+", new[added.start : added.stop], "+}"))
        shown_to = removed.stop
    more = len(places) - _MOST_PLACES
    after = "".join(old[shown_to : places[_MOST_PLACES][0].start if more > 0 else None])
    pieces.append(after[:_CONTEXT] + ("..." if cut or more > 0 or len(after) > _CONTEXT else ""))
    line = f'"{printable("".join(pieces), 1000)}"'
    return f"{line} and {'at least ' if cut else ''}{more:,} more" if more > 0 else line


def split_at_changes(left: str, right: str) -> list[list[str]]:
    """Each text in pieces, of which every second one is changed."""
    head = tail = 0
    if max(len(left), len(right)) > _MOST_CHARACTERS:
        head = _common_prefix(left, right)
        tail = _common_prefix(left[head:][::-1], right[head:][::-1])
    middles = [text[head : len(text) - tail] for text in (left, right)]
    # What is still too long for words is compared by lines.
    is_long = max(map(len, middles)) > _MOST_CHARACTERS
    old, new = (text.splitlines(True) if is_long else _TOKEN.findall(text) for text in middles)
    places = _changed_places(old, new)
    texts = []
    for side, words in enumerate((old, new)):
        cuts = [cut for place in places for cut in (place[side].start, place[side].stop)]
        pieces = ["".join(words[a:b]) for a, b in pairwise([0, *cuts, len(words)])]
        pieces[0] = left[:head] + pieces[0]
        pieces[-1] += left[len(left) - tail :]
        texts.append(pieces)
    return texts


def _changed_places(old: list[str], new: list[str]) -> list[tuple[range, range]]:
    places: list[tuple[range, range]] = []
    for removed, added in gaps(common_subsequence(old, new), len(old), len(new)):
        # Neighbouring words read better as one phrase.
        if places and not "".join(old[places[-1][0].stop : removed.start]).strip():
            earlier = places.pop()
            removed = range(earlier[0].start, removed.stop)
            added = range(earlier[1].start, added.stop)
        places.append((removed, added))
    return places


def _marked(opening: str, tokens: list[str], closing: str) -> str:
    return opening + _shortened("".join(tokens), _LONGEST_QUOTE) + closing if tokens else ""


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit + 3 else f"{text[: limit // 2]}...{text[-limit // 2 :]}"


def _common_prefix(left: str, right: str) -> int:
    """By bisection, since a loop over the characters of a large page takes seconds."""
    ends = range(1, min(len(left), len(right)) + 1)
    return bisect_left(ends, True, key=lambda end: not left.startswith(right[:end]))
