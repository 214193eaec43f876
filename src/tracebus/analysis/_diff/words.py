"""Pointing at the changed words of two texts."""

import re
from bisect import bisect_left
from itertools import pairwise

from tracebus.analysis._diff.sequences import common_subsequence, gaps
from tracebus.store import printable

# Not \w, which would part a letter from its accent or vowel sign. Chinese and Japanese have no
# spaces, so each of their characters is a word.
_PUNCTUATION = r"\x00-/:-@\[-^`{-\xbf\u060c\u061f\u0964\u2010-\u206f"
_UNSPACED = r"\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef"
_TOKEN = re.compile(rf"[^\s{_PUNCTUATION}{_UNSPACED}]{{1,40}}|.", re.DOTALL)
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


def split_at_changes(left: str, right: str) -> list[list[str]] | None:
    """Each text in pieces, of which every second one is changed. None if either is too long."""
    if max(len(left), len(right)) > _MOST_CHARACTERS:
        return None
    old, new = _TOKEN.findall(left), _TOKEN.findall(right)
    places = _changed_places(old, new)
    texts = []
    for side, words in enumerate((old, new)):
        cuts = [cut for place in places for cut in (place[side].start, place[side].stop)]
        texts.append(["".join(words[a:b]) for a, b in pairwise([0, *cuts, len(words)])])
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
