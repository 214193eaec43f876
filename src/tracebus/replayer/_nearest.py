"""How far apart two requests are, for choosing the recorded call that is nearest to a live one."""

import itertools
import re
from collections import Counter
from collections.abc import Callable

_WORD = re.compile(r"\w+")


def distance_from(request: bytes) -> Callable[[bytes], int]:
    """Words that both have count for nothing. The others are compared by their pairs of characters.

    So "Roma" is nearer to "Rome" than to "Lima", and the time stays linear for a long prompt.
    """
    ours = _words(request)

    def distance(other: bytes) -> int:
        theirs = _words(other)
        left, right = _character_pairs(ours - theirs), _character_pairs(theirs - ours)
        return (left - right).total() + (right - left).total()

    return distance


def _words(request: bytes) -> Counter[str]:
    return Counter(_WORD.findall(request.decode()))


def _character_pairs(words: Counter[str]) -> Counter[tuple[str, str]]:
    return Counter(itertools.pairwise(f" {' '.join(words.elements())} "))
