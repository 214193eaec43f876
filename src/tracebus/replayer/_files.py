"""The files that a replay has changed for real. An audit event only says that one may change."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tracebus.store import abridged, printable

FILE_EVENTS = ("open", "os.rename", "os.remove", "os.truncate", "sqlite3.connect")

# A file's time of change and its size. None if there is no such file.
FileState = tuple[int, int] | None

_WRITING = os.O_WRONLY | os.O_RDWR


def paths_in(event: str, arguments: tuple[Any, ...]) -> Iterator[str]:
    if event == "open" and not arguments[2] & _WRITING:
        return
    for path in arguments[: 2 if event == "os.rename" else 1]:
        if isinstance(path, str | bytes | os.PathLike) and "__pycache__" not in os.fsdecode(path):
            yield os.path.abspath(os.fsdecode(path))


def state_of(path: str) -> FileState:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_mtime_ns, status.st_size) if os.path.isfile(path) else None


def changed_files(before: Mapping[str, FileState], ours: Iterable[object]) -> list[str]:
    """Those that differ from their state *before*, and lie in none of the folders *ours*."""
    folders = tuple(os.path.join(os.path.abspath(str(folder)), "") for folder in ours)
    return [
        path
        for path, state in before.items()
        if not path.startswith(folders) and state_of(path) != state
    ]


def describe_files(paths: list[str]) -> str:
    shown = [printable(min(path, os.path.relpath(path), key=len)) for path in paths]
    return f"The replay wrote for real to {abridged(shown)}."
