"""Moving large values out of a line into side files, and bringing them back."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.store._format import BLOBS, MAX_LINE_BYTES, RunFolderError, ValuePath
from tracebus.store._json import MAX_FILE_BYTES, find_file, read_json

# A container with more large members than this moves as a whole.
_MOST_LARGE_MEMBERS = 256
_DEEPEST_SPLIT = 8
_PREVIEW_BYTES = 200
_MARKER_BYTES = 1024
# The rest of a line's room is for the list of paths.
_VALUE_BYTES = MAX_LINE_BYTES - 2**17

_Moved = tuple[ValuePath, str, bytes]

_members = msgspec.json.Decoder(dict[str, Raw] | list[Raw]).decode
_encode = msgspec.json.encode


def shrink(line: bytes, store: Callable[[str, bytes], object]) -> bytes:
    """Fit *line* under the limit. *store* gets the name and content of each side file."""
    for deepest in (_DEEPEST_SPLIT, 1):
        moved: list[_Moved] = []
        shrunk = _fit(Raw(line), _VALUE_BYTES, [], deepest, moved)
        paths = _encode([path for path, _, _ in moved])
        if len(shrunk) + len(paths) + 16 < MAX_LINE_BYTES:
            break
    for _, name, content in moved:
        store(name, content)
    return shrunk[:-1] + b',"blobs":' + paths + b"}"


def _fit(value: Raw, room: int, path: ValuePath, deepest: int, moved: list[_Moved]) -> bytes:
    content = bytes(value)
    if len(path) < deepest and content[:1] in b"[{":
        members: Any = _members(content)
        keys = members if isinstance(members, dict) else range(len(members))
        large = [key for key in keys if len(members[key]) > _MARKER_BYTES]
        left = room - len(content) + sum(len(members[key]) for key in large)
        if 0 < len(large) <= min(_MOST_LARGE_MEMBERS, left // _MARKER_BYTES):
            # Smallest first, each with an even share of what is left, so the small ones stay.
            large.sort(key=lambda key: len(members[key]))
            for done, key in enumerate(large):
                share = left // (len(large) - done)
                if len(members[key]) > share:
                    members[key] = Raw(_fit(members[key], share, [*path, key], deepest, moved))
                left -= len(members[key])
            return _encode(members)
    import hashlib  # Slow to load, and seldom needed.

    name = f"{BLOBS}/{hashlib.sha256(content).hexdigest()}.json"
    moved.append((path, name, content))
    preview = content[:_PREVIEW_BYTES].decode(errors="ignore")
    return _encode({"$blob": name, "bytes": len(content), "preview": preview})


def restore(folder: Path, record: dict[str, Any], paths: Iterable[ValuePath]) -> None:
    """Replace the marker at each of *paths* in *record* by the value that it stands for."""
    room = MAX_FILE_BYTES
    places: list[tuple[Any, ValuePath, str]] = []
    try:
        # Sizes first: a short line can name one file thousands of times.
        for path in paths:
            holder: Any = record
            for key in path[:-1]:
                holder = holder[key]
            name = holder[path[-1]]["$blob"]
            if not (file := find_file(folder, name)):
                raise RunFolderError(f"{folder / name} is missing. Copy a run folder whole.")
            if (room := room - os.path.getsize(file)) < 0:
                raise RunFolderError(f"with {file}, it is larger than 2 GiB. Restore the run.")
            places.append((holder, path, file))
        for holder, path, file in places:
            holder[path[-1]] = read_json(file)
    except (LookupError, TypeError, OSError, RunFolderError) as error:
        where = ".".join(map(str, path))
        raise RunFolderError(f"The large value at {where} cannot be read: {error}") from error
