"""The parts of large envelopes, which wait on disk until the last of them has come."""

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from tracebus.sinks import wire
from tracebus.store import replace_file, sync


class PartSpool:
    """A sending is a folder of parts. Once stored, it is a .done file that stops late copies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.mkdir(mode=0o700, exist_ok=True)

    def add(self, part: wire.Part) -> bytes | None:
        """Keep *part*, and return the whole envelope if that completes it. Raises BadMessage."""
        folder = self._folder(part)
        if folder.with_suffix(".done").exists():
            return None
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(self._path)
        replace_file(folder / str(part.index), [part.data], fsync=True)
        # From the end, since the last part is nearly always the one that is missing.
        if not all((folder / str(index)).exists() for index in reversed(range(part.count))):
            return None
        files = [folder / str(index) for index in range(part.count)]
        if sum(file.stat().st_size for file in files) > wire.MAX_ENVELOPE_BYTES:
            raise wire.BadMessage("it completes an event that is too large")
        whole = b"".join(map(Path.read_bytes, files))
        if hashlib.sha256(whole).hexdigest() != part.digest:
            raise wire.BadMessage("it completes an event whose checksum is wrong")
        return whole

    def forget(self, part: wire.Part) -> None:
        folder = self._folder(part)
        folder.with_suffix(".done").touch(mode=0o600)
        shutil.rmtree(folder, ignore_errors=True)

    def abandoned(self, before: float) -> Iterator[Path]:
        """The folders whose sender has long stopped. Old records of stored ones are removed."""
        for path in list(self._path.iterdir()):
            if path.stat().st_mtime < before:
                if path.is_dir():
                    yield path
                else:
                    path.unlink()

    def _folder(self, part: wire.Part) -> Path:
        return self._path / f"{part.sending}-{part.digest[:16]}-{part.count}"
