"""The UUIDs, times and temporary paths that a replay has generated itself.

- Only those may differ from the recording, and only for a value of the same form.
- An id or a path stands for one recorded value throughout, and takes its place in later results.
- A recorded id that came from a result was not generated, so nothing may stand for it.
"""

import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tracebus.replayer._readings import FORMS, Period, are_readings, find_times

_SHORTEST_ID = 6  # Programs often keep only the start of a UUID.
_HEX_RUN = re.compile(rf"[0-9a-f][0-9a-f-]{{{_SHORTEST_ID - 1},}}", re.IGNORECASE)
# LangChain makes these outside Python. They begin with the time at which they were made.
_UUID_7 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
_RANDOM_PART = re.compile(r"[a-z0-9_]{8}")  # Of a name that `tempfile` makes.
_ANY_FOLDER = r"""(?:/[^/\s"']+)*?/"""
_PYTEST_FOLDER = r"pytest-of-[^/]+/pytest-\d+(?:/popen-gw\d+)?"


class _Spot(NamedTuple):
    """Where a live text has a generated value, and what the recorded text must have there."""

    start: int
    end: int
    kind: str  # "id", "path", or one of the forms of a time.
    counterpart: re.Pattern[str]


@dataclass
class GeneratedValues:
    """The fields are plain data, so that a program's replay can report them."""

    started: float
    ended: float | None = None
    #: Each UUID in hex, by its first characters.
    ids: dict[str, str] = field(default_factory=dict)
    temporary_paths: list[str] = field(default_factory=list)
    #: For a recorded value, the one that has taken its place.
    successors: dict[str, str] = field(default_factory=dict)

    def note_id(self, made: uuid.UUID) -> None:
        self.ids[made.hex[:_SHORTEST_ID]] = made.hex

    def comparer(self, live: str) -> Callable[[str, Period], dict[str, str] | None]:
        """A function that takes a recorded text, and the period in which that was made.

        It gives the successors that turn that text into *live*, or None if there are none.
        """
        now = Period(self.started, self.ended or time.time())
        spots = sorted(self._spots(live, now), key=lambda spot: (spot.start, -spot.end))

        def compare(recorded: str, then: Period) -> dict[str, str] | None:
            found: dict[str, str] = {}
            here = there = 0
            for start, end, kind, counterpart in spots:
                if start < here:  # It lies inside the one before.
                    continue
                if not recorded.startswith(live[here:start], there):
                    return None
                match = counterpart.match(recorded, there + start - here)
                if match is None:
                    return None
                old, new, here, there = match[0], live[start:end], end, match.end()
                if old == new:
                    continue
                if kind not in FORMS:
                    if not self._may_succeed(old, new, found):
                        return None
                    found |= _spellings(old, new, kind)
                elif not are_readings(kind, new, old, now, then):
                    return None
                elif "." in old:  # A time to the second could be in a result by chance.
                    found[old] = new
            return found if recorded[there:] == live[here:] else None

        return compare

    def _may_succeed(self, old: str, new: str, found: dict[str, str]) -> bool:
        pairs = (*self.successors.items(), *found.items())
        same = _is_same_value
        return all(same(old, earlier) == same(new, successor) for earlier, successor in pairs)

    def _spots(self, text: str, now: Period) -> Iterator[_Spot]:
        for form, match in find_times(text):
            yield _Spot(*match.span(), form, FORMS[form])
        for match in _UUID_7.finditer(text):
            if now.start - 1 <= int(match[1] + match[2], 16) / 1000 <= now.end + 1:
                yield _Spot(*match.span(), "id", _UUID_7)
        yield from self._id_spots(text)
        yield from self._path_spots(text)

    def _id_spots(self, text: str) -> Iterator[_Spot]:
        for match in _HEX_RUN.finditer(text) if self.ids else ():
            run = match[0].lower()
            for index in range(len(run) - _SHORTEST_ID + 1):
                if whole := self.ids.get(run[index : index + _SHORTEST_ID]):
                    forms = (whole, str(uuid.UUID(whole)))
                    kept = max((_common_start(run[index:], form) for form in forms), key=len)
                    shape = re.sub("[0-9a-f]", "[0-9a-fA-F]", kept)
                    start = match.start() + index
                    yield _Spot(start, start + len(kept), "id", re.compile(shape))

    def _path_spots(self, text: str) -> Iterator[_Spot]:
        """Another machine has another folder for temporary files."""
        root = tempfile.gettempdir()
        for folder in {root, os.path.realpath(root)} if "pytest-of-" in text else ():
            for match in re.finditer(f"{re.escape(folder)}/{_PYTEST_FOLDER}", text):
                yield _Spot(*match.span(), "path", re.compile(_ANY_FOLDER + _PYTEST_FOLDER))
        for name in map(os.path.basename, self.temporary_paths):
            if name not in text:
                continue
            for match in re.finditer(f"({re.escape(root)}/)?{re.escape(name)}", text):
                folder = _ANY_FOLDER if match[1] else ""
                yield _Spot(*match.span(), "path", re.compile(folder + _like_temporary(name)))


def _common_start(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071


def _like_temporary(name: str) -> str:
    """A pattern for the names with the same prefix and suffix, wherever the random part lies."""
    parts = filter(None, (_RANDOM_PART.match(name, index) for index in range(len(name))))
    forms = (
        re.escape(name[: part.start()]) + _RANDOM_PART.pattern + re.escape(name[part.end() :])
        for part in parts
    )
    return f"(?:{'|'.join(forms)})"


def _spellings(old: str, new: str, kind: str) -> dict[str, str]:
    """A result may have the value in another form than the request had."""
    if kind == "path":
        names = {os.path.basename(old): os.path.basename(new)}
        return {old: new} if "pytest-of-" in old else {old: new} | names
    if len(old.replace("-", "")) < len(uuid.NAMESPACE_URL.hex):
        return {old: new}
    before, after = uuid.UUID(old), uuid.UUID(new)
    return {old: new, before.hex: after.hex, str(before): str(after)}


def _is_same_value(one: str, other: str) -> bool:
    """An id may be cut short or lack its dashes, and a path may lack its folder."""
    if "/" in one + other:
        return one.endswith(other) or other.endswith(one)
    one, other = (text.lower().replace("-", "") for text in (one, other))
    return one.startswith(other) or other.startswith(one)
