"""What a tool changed in the objects that its framework lent it, so that a replay can do the same.

- Only changes are stored, never the objects, which hold connections and keys.
- Only containers and objects of the program's own classes are looked into, and only they are
  changed in a replay. A path in a trace therefore reaches nothing else.
- Calls that overlap share one picture of the state. The first to end takes all changes so far, so
  each change is stored once, and a replay makes them in that order.
"""

import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from types import MemberDescriptorType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from tracebus.concurrency import os_rlock
from tracebus.integrations._ownership import is_programs_own
from tracebus.recorder import Recording

MOST_WATCHED_VALUES = 20_000  # Looking at them takes some milliseconds, before and after a call.

_SCALARS = frozenset((str, int, float, bool, bytes, type(None)))

logger = logging.getLogger("tracebus")

# An action, the keys that lead to its place, and its value.
Change = tuple[str, list[Any], Any]


@dataclass(slots=True)
class _Picture:
    """A value, and its members as they were at one moment, if it was looked into."""

    value: Any
    members: "dict[Any, _Picture] | None" = None
    too_large: bool = False


def _members(value: Any, root: object) -> dict[Any, Any] | None:
    """None for a value that is not looked into. The *root*'s package counts as the program's."""
    kind = type(value)
    if kind in _SCALARS or issubclass(kind, type | tuple):
        return None
    if issubclass(kind, dict):
        return dict(dict.items(value))
    if issubclass(kind, list | deque):
        return dict(enumerate(list(value)))
    if issubclass(kind, set):
        return dict.fromkeys(set(value))
    package = kind.__module__.partition(".")[0]
    like_root = package != "builtins" and package == type(root).__module__.partition(".")[0]
    if not (like_root or kind is SimpleNamespace or is_programs_own(kind.__module__)):
        return None
    found = dict(object.__getattribute__(value, "__dict__")) if kind.__dictoffset__ else {}
    for name in _slots(kind):  # type: ignore[arg-type]
        if hasattr(value, name):
            found[name] = getattr(value, name)
    return {name: item for name, item in found.items() if not name.startswith("__")}


@cache
def _slots(kind: type) -> list[str]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def _picture(root: object) -> _Picture:
    """Breadth first, so that a huge member does not hide a counter beside it."""
    queue, seen, room = [_Picture(root)], set(), MOST_WATCHED_VALUES
    for picture in queue:
        members = None if id(picture.value) in seen else _members(picture.value, root)
        if members is None:
            continue
        seen.add(id(picture.value))
        if len(members) > room:
            picture.too_large = True
            continue
        room -= len(members)
        picture.members = {key: _Picture(item) for key, item in members.items()}
        queue += picture.members.values()
    return queue[0]


def _are_equal(before: _Picture, after: _Picture) -> bool:
    if type(before.value) is not type(after.value):
        return False
    if before.members is None or after.members is None:
        is_scalar = type(after.value) in _SCALARS
        return before.value is after.value or (is_scalar and before.value == after.value)
    return before.members.keys() == after.members.keys() and all(
        _are_equal(member, after.members[key]) for key, member in before.members.items()
    )


def _changes(before: _Picture, after: _Picture, path: list[Any]) -> Iterator[Change]:
    """Those inside one object."""
    if before.too_large or after.too_large:
        yield "lost", path, None
    old, new = before.members, after.members
    if old is None or new is None:
        return
    if isinstance(after.value, set):
        if old.keys() != new.keys():
            yield "fill", path, list(new)
        return
    is_sequence = isinstance(after.value, list | deque)
    for key, member in new.items():
        if key in old and old[key].value is member.value:
            yield from _changes(old[key], member, [*path, key])
        elif key not in old or not _are_equal(old[key], member):
            yield "set", [*path, key], member.value
    gone = [key for key in old if key not in new]
    for key in reversed(gone) if is_sequence else gone:
        yield "delete", [*path, key], None


def _make(change: Change, root: object) -> None:
    """Raises LookupError if the state has no such place."""
    action, path, value = change
    holder: Any = root
    for key in path if action == "fill" else path[:-1]:
        holder = (_members(holder, root) or {})[key]
    if action == "lost" or _members(holder, root) is None:
        raise LookupError
    if action == "fill":
        set.clear(holder)
        return set.update(holder, value)
    key = path[-1]
    if not isinstance(holder, dict | list | deque):
        if key.startswith("__"):
            raise LookupError
        if action == "set":
            return object.__setattr__(holder, key, value)
        return object.__delattr__(holder, key)
    if action == "delete":
        del holder[key]
    elif not isinstance(holder, dict) and key == len(holder):
        holder.append(value)
    else:
        holder[key] = value


@dataclass
class _SharedPicture:
    """The calls that are under way on one state."""

    picture: _Picture
    calls: int = 0
    last_batch: int | None = None


_lock = os_rlock()
_overlaps: dict[tuple[int, Recording], _SharedPicture] = {}
_batch_numbers = itertools.count(1)


@dataclass
class _Progress:
    """The batches that a replay has made, and those that wait, by the batch before them."""

    made: set[int | None] = field(default_factory=lambda: {None})
    waiting: dict[int | None, dict[str, Any]] = field(default_factory=dict)


_progress: WeakKeyDictionary[Recording, _Progress] = WeakKeyDictionary()


@dataclass
class LentState:
    """*read* gives the state of *owner* as it is now. Without it, the owner is the state."""

    name: str
    owner: object
    read: Callable[[], object] | None = None
    #: Members that the framework itself changes, also in a replay.
    ignored: tuple[str, ...] = ()

    def _root(self) -> object:
        return self.read() if self.read else self.owner

    def _picture(self) -> _Picture:
        picture = _picture(self._root())
        for name in self.ignored if picture.members else ():
            picture.members.pop(name, None)  # type: ignore[union-attr]
        return picture

    def watch(self, recording: Recording) -> None:
        with _lock:
            key = id(self.owner), recording
            if key not in _overlaps:
                _overlaps[key] = _SharedPicture(self._picture())
            _overlaps[key].calls += 1

    def take_changes(self, recording: Recording) -> dict[str, Any] | None:
        """End a :meth:`watch`, and give the batch of changes to store, if there are any."""
        with _lock:
            key = id(self.owner), recording
            overlap = _overlaps[key]
            overlap.calls -= 1
            if not overlap.calls:
                del _overlaps[key]
            before, overlap.picture = overlap.picture, self._picture()
            changes = [_storable(each, recording) for each in _changes(before, overlap.picture, [])]
            if not changes:
                return None
            previous, overlap.last_batch = overlap.last_batch, next(_batch_numbers)
            return {"number": overlap.last_batch, "after": previous, "changes": changes}

    def repeat(self, batch: dict[str, Any] | None, recording: Recording, tool: str) -> None:
        with _lock:
            progress = _progress.setdefault(recording, _Progress())
            if batch and batch["after"] not in progress.made:
                progress.waiting[batch["after"]] = batch
                return
            while batch:
                for change in batch["changes"]:
                    self._make_or_warn(change, tool)
                progress.made.add(batch["number"])
                batch = progress.waiting.pop(batch["number"], None)

    def _make_or_warn(self, change: Change, tool: str) -> None:
        try:
            _make(change, self._root())
        except (LookupError, AttributeError, TypeError):
            logger.warning(
                "The replay cannot repeat what the tool %r may have done to %s. The value is a "
                "secret, too large or no data, or its place is gone.",
                *(tool, ".".join(map(str, [self.name, *change[1]]))),
            )


def _storable(change: Change, recording: Recording) -> list[Any]:
    action, path, value = change
    under_secret_name = recording.capture(dict.fromkeys(map(str, path), "")).masked
    shape = recording.capture(value).shape
    if under_secret_name or (shape and shape.has_lost_part()):
        return ["lost", path, None]
    return [action, path, value]
