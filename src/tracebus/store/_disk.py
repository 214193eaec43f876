"""Writing files so that a full disk or a crash leaves them whole."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

_CREATE = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)


def write_file(
    path: str | Path, pieces: Iterable[bytes], mode: int = os.O_TRUNC, fsync: bool = False
) -> None:
    """All or nothing, so that a full disk leaves no half line for the next one to join."""
    # open() would make three more system calls, and after each a busy agent keeps the GIL for 5 ms.
    descriptor = os.open(path, _CREATE | mode, 0o600)
    written = 0
    try:
        for piece in pieces:
            start = written
            while written - start < len(piece):
                written += os.write(descriptor, piece[written - start :])
        if fsync:
            os.fsync(descriptor)
    except OSError:
        if written:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
        raise
    finally:
        os.close(descriptor)


def replace_file(
    path: str | Path, pieces: Iterable[bytes], *, fsync: bool, via: str | Path | None = None
) -> None:
    """A reader, or a crash, finds the file whole or not at all.

    It is prepared in the folder *via*, by default its own, where no other call may be at work.
    """
    partial = f"{via or os.path.dirname(path) or os.curdir}{os.sep}.partial"
    try:
        write_file(partial, pieces, os.O_TRUNC, fsync)
        os.replace(partial, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise
    if fsync:
        sync(Path(path).parent)


def sync(folder: Path) -> None:
    """Make the names in *folder* outlast a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
