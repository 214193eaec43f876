"""A bundle's folder: reads stay inside it, and are remembered so that changes show."""

import codecs
import hashlib
import os
import time
from pathlib import Path

from .._files import check_size

# A prompt of this size is already several times the largest context window.
MAX_FILE_BYTES = 16 << 20
# A file's times move in ticks, so a second write within one can leave them as they were.
_TICK_NS = 20_000_000
_WHOLE_SECONDS_TICK_NS = 2_000_000_000

_Stamp = tuple[int, int, int, int] | None


def is_stray(name: str) -> bool:
    """Tell whether a folder is one that tools leave: `.ipynb_checkpoints`, `__MACOSX`."""
    return name.startswith((".", "__"))


def as_text(data: bytes, path: str, warnings: list[str]) -> str:
    """Decode the file *path*. Like the Go binary, put U+FFFD for bytes that are not UTF-8."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError("it is UTF-16 text. Save it as UTF-8")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        warnings.append(f"{path}: line {line}: characters are lost. Save the file as UTF-8.")
        text = data.decode("utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


class Source:
    """Paths are relative, with `/`. What cannot be read raises `OSError` or `ValueError`."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._real_root = Path(root).resolve()
        self._stamps: dict[str, _Stamp] = {}
        self._digests: dict[str, str] = {}
        self._settled = True
        self._remember(root)

    def unchanged(self) -> bool:
        """Tell whether all that was read is certainly as it was."""
        return self._settled and all(_stamp(p) == was for p, was in list(self._stamps.items()))

    def exists(self, path: str) -> bool:
        return self._remember(os.path.join(self.root, path)) is not None

    def read(self, path: str) -> bytes:
        file = self._locate(path)
        check_size(file, MAX_FILE_BYTES)
        data = file.read_bytes()
        self._digests[path] = hashlib.sha256(data).hexdigest()
        return data

    def digests(self, folder: str, above: tuple[Path, ...] = ()) -> dict[str, str]:
        """Return the SHA-256 of each file in or under *folder*, by its path from there."""
        real = self._locate(folder)
        found: dict[str, str] = {}
        for entry in [] if real in above else self.entries(folder):
            path = f"{folder}/{entry.name}"
            if not Path(entry).resolve().is_relative_to(self._real_root):
                continue  # No node can read it, so it changes no answer.
            if entry.is_file():
                found[entry.name] = self.digest(path)
            elif entry.is_dir() and not is_stray(entry.name):
                inner = self.digests(path, (*above, real))
                found |= {f"{entry.name}/{name}": digest for name, digest in inner.items()}
        return found

    def digest(self, path: str) -> str:
        """Return a file's SHA-256. If it has been read, that is of the bytes which are in use."""
        if path in self._digests:
            return self._digests[path]
        with self._locate(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def entries(self, path: str) -> list[os.DirEntry[str]]:
        """List what is in *path*, sorted. Something that is no folder has nothing."""
        try:
            with os.scandir(self._locate(path)) as entries:
                return sorted(entries, key=lambda entry: entry.name)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _locate(self, path: str) -> Path:
        given = os.path.join(self.root, path)
        self._remember(given)
        real = Path(os.path.realpath(given))
        if not real.is_relative_to(self._real_root):
            raise ValueError("it is outside the bundle's folder; copy it in")
        return real

    def _remember(self, path: str) -> _Stamp:
        stamp = _stamp(path)
        self._stamps.setdefault(path, stamp)
        if stamp:
            changed = max(stamp[:2])
            tick = _TICK_NS if changed % 1_000_000_000 else _WHOLE_SECONDS_TICK_NS
            self._settled &= abs(time.time_ns() - changed) > tick
        return stamp


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
