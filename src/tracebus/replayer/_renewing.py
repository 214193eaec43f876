"""Giving a recorded result the values that the replay has generated in place of the old ones."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from tracebus.values import change_across

_EVENT_DATA = re.compile(rb"\{.*\}")


class Renewal:
    """*successors* has the new value for each old one, and may grow."""

    def __init__(self, successors: dict[str, str]) -> None:
        self._successors = successors

    def of_json(self, data: bytes | msgspec.Raw) -> bytes | msgspec.Raw:
        if not self._successors:
            return data
        text = bytes(data).decode(errors="surrogateescape")
        return self._across([text])[0].encode(errors="surrogateescape")

    def of_chunks(self, chunks: list[bytes], *, are_events: bool) -> list[bytes]:
        if not (self._successors and are_events):
            return [bytes(self.of_json(chunk)) for chunk in chunks]
        places = [_EVENT_DATA.search(chunk) for chunk in chunks]
        before, after = ([_parsed(place) for place in places] for _ in range(2))
        self.change_items(after)
        return [
            chunk.replace(place[0], msgspec.json.encode(new)) if place and new != old else chunk
            for chunk, place, old, new in zip(chunks, places, before, after, strict=True)
        ]

    def change_items(self, items: list[Any]) -> None:
        """A stream delivers a value a few characters at a time."""
        if self._successors:
            change_across(items, self._across, fewest_pieces=1)

    def _across(self, pieces: Sequence[str]) -> list[str]:
        """Each new value goes into the piece in which the old one began."""
        joined = "".join(pieces)
        present = [old for old in self._successors.copy() if old in joined]
        if not present:
            return list(pieces)
        characters = list(joined)
        pattern = "|".join(map(re.escape, sorted(present, key=len, reverse=True)))
        for match in re.finditer(pattern, joined):
            padding = [""] * (len(match[0]) - 1)
            characters[match.start() : match.end()] = [self._successors[match[0]], *padding]
        edges = itertools.pairwise([0, *itertools.accumulate(map(len, pieces))])
        return ["".join(characters[start:end]) for start, end in edges]


def _parsed(place: re.Match[bytes] | None) -> Any:
    try:
        return place and msgspec.json.decode(place[0])
    except msgspec.DecodeError:
        return None
