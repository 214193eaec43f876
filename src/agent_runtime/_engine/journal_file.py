"""The journal's file, beside the checkpoint: a JSON array a line, only ever added to or emptied.

A line is written with one system call, so a kill leaves at most the last one torn. The run that
writes the file holds a lock on it.
"""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from .._values import Object

VERSION = 1


class _Entry(Struct, array_like=True, tag=str.lower):
    pass


class Header(_Entry):
    version: int
    run_id: str
    inputs: str  # A digest, as is the next.
    bundle: str


class Started(_Entry):
    call: str  # Its place in the flow, such as "triage/12/refund".
    name: str  # The tool's or the model's.


class Finished(_Entry):
    call: str
    digest: str  # Of a tool and its arguments.
    output: Object


class Late(_Entry):
    """A plain tool that finished on its thread after its call was cancelled."""

    call: str
    run_id: str
    finished: Finished


class Failed(_Entry):
    call: str
    digest: str
    error: str


class Forgotten(_Entry):
    """The call's outcome ended the run, so a resume makes it again."""

    call: str


class Answered(_Entry):
    call: str
    digest: str
    answer: Any


Entry = Started | Finished | Late | Failed | Forgotten | Answered
_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(Header | Entry)


def journal_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(f"{checkpoint.name}.journal")


def line_of(entry: Header | Entry) -> bytes:
    try:
        return _encoder.encode(entry) + b"\n"
    except UnicodeEncodeError:  # Half a surrogate pair, which only Python's own JSON takes.
        return json.dumps(msgspec.to_builtins(entry)).encode() + b"\n"


def read_entries(path: Path) -> tuple[list[Header | Entry], bytes]:
    """Return the entries of the whole lines, and those lines. Raises `OSError` or `ValueError`."""
    content = path.read_bytes() if path.exists() else b""
    whole = content[: content.rfind(b"\n") + 1]
    with contextlib.suppress(msgspec.DecodeError):
        return _decoder.decode_lines(whole), whole
    entries: list[Any] = []
    for number, line in enumerate(whole.splitlines(), 1):
        try:
            entries += [msgspec.convert(json.loads(line), Header | Entry)] if line.strip() else []
        except (ValueError, msgspec.ValidationError):
            raise ValueError(f"line {number} is damaged") from None
    return entries, whole


def open_locked(path: Path) -> int:
    """Return a descriptor that appends. Raises `BlockingIOError` if another run has the file."""
    while True:
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | _BINARY, 0o666)
        try:
            _lock(file)
            if os.fstat(file).st_nlink:  # Otherwise the run before has just removed it.
                return file
        except BaseException:
            os.close(file)
            raise
        os.close(file)


def append(file: int, data: bytes) -> None:
    while (written := os.write(file, data)) < len(data):
        data = data[written:]


def append_late(path: Path, entry: Late) -> None:
    """The run may have ended by now, and its journal may be gone."""
    with contextlib.suppress(OSError):
        file = os.open(path, os.O_WRONLY | os.O_APPEND | _BINARY)
        try:
            append(file, line_of(entry))
        finally:
            os.close(file)


def close(file: int, path: Path) -> None:
    """An empty journal is removed."""
    with contextlib.suppress(OSError):
        if not os.fstat(file).st_size:
            path.unlink()
        _lock(file, release=True)  # A tool's forked child may hold the descriptor too.
    os.close(file)


_BINARY = getattr(os, "O_BINARY", 0)


def _lock(file: int, *, release: bool = False) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_UN if release else fcntl.LOCK_EX | fcntl.LOCK_NB)
