"""Recorded values, and the changes between them, wrapped for the page."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.runs import RunFolderError
from tracebus.runs.diff import Change
from tracebus.runs.diff._sequences import common_subsequence, gaps
from tracebus.runs.text import printable

# A larger value waits until somebody asks for it.
LARGE_VALUE_BYTES = 256_000
_PREVIEW_BYTES = 600
_MOST_CHANGES = 500
_LONGEST_MARKED_TEXT = 50_000
_CONTEXT_CHARACTERS = 120
_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)

# What reading one value can raise when its file is damaged.
UNREADABLE = (RunFolderError, OSError, ValueError, OverflowError, RecursionError)


def packet(read: Callable[[], object], *, whole: bool = False) -> dict[str, Any]:
    """``{value}``; or ``{bytes, preview}`` for a large one, unless *whole*; or ``{problem}``."""
    try:
        encoded = msgspec.json.encode(read())
    except UNREADABLE as error:
        return problem(error)
    if whole or len(encoded) <= LARGE_VALUE_BYTES:
        return {"value": Raw(encoded)}
    return {"bytes": len(encoded), "preview": encoded[:_PREVIEW_BYTES].decode(errors="ignore")}


def problem(error: Exception) -> dict[str, Any]:
    return {"problem": printable(error, 2000)}


def change_list(changes: Sequence[Change]) -> dict[str, Any]:
    shown = [_describe(change) for change in changes[:_MOST_CHANGES]]
    return {"changes": shown, "left_out": len(changes) - len(shown)}


def _describe(change: Change) -> dict[str, Any]:
    described: dict[str, Any] = {"path": change.path, "kind": change.kind}
    left, right = change.left, change.right
    if isinstance(left, str) and isinstance(right, str):
        if max(len(left), len(right)) <= _LONGEST_MARKED_TEXT:
            return described | {"words": _marked_words(left, right)}
        return described | {"text": str(change)}
    return described | {"left": packet(lambda: left), "right": packet(lambda: right)}


def _marked_words(left: str, right: str) -> list[list[str]]:
    """Each text in pieces, of which every second one is changed."""
    old, new = _WORD.findall(left), _WORD.findall(right)
    places = list(gaps(common_subsequence(old, new), len(old), len(new)))
    return [
        _pieces(words, [place[side] for place in places]) for side, words in enumerate((old, new))
    ]


def _pieces(words: list[str], changed: list[range]) -> list[str]:
    pieces: list[str] = []
    done = 0
    for place in changed:
        between, marked = (
            "".join(words[done : place.start]),
            "".join(words[place.start : place.stop]),
        )
        if pieces and between.isspace():  # Neighbouring words read better as one phrase.
            pieces[-1] += between + marked
        else:
            pieces += [_shortened(between), marked]
        done = place.stop
    return [*pieces, _shortened("".join(words[done:]))]


def _shortened(text: str) -> str:
    if len(text) <= 3 * _CONTEXT_CHARACTERS:
        return text
    return f"{text[:_CONTEXT_CHARACTERS]} […] {text[-_CONTEXT_CHARACTERS:]}"
