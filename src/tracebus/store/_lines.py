"""Parsing the lines of a steps file, ours or those of the upstream ACP SDK."""

import codecs
import io
import os
import stat
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec

from tracebus.store._blobs import restore
from tracebus.store._format import RunFolderError, StepLine, file_inside, utc
from tracebus.store._json import parse_json

_VALUE_FIELDS = ("input", "output", "metadata", "replay")
_MALFORMED = (
    ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError,
    RunFolderError,
)  # fmt: skip
_UPSTREAM_STATUSES = {"ok": "success", "error": "failure"}

# At the calendar's ends, a time cannot be moved to another zone.
_YEARS = range(2, 9999)
# Ours stay under 1 MiB, but the upstream SDK moves nothing to side files.
_LONGEST_LINE = 64 * 2**20
# Enough of a line to hold its step's id and time.
_MARK_BYTES = 160

_decode_line = msgspec.json.Decoder(StepLine).decode


class StepFile:
    """A file of steps that may still be growing. A missing one is empty."""

    def __init__(self, folder: Path, name: str, *, upstream: bool) -> None:
        self.unreadable: list[int] = []
        """The numbers of the lines that had to be skipped."""
        self.ends_in_half_a_line = False
        self._folder = folder
        self._name = name
        self._upstream = upstream
        self._offset = 0
        self._number = 1
        self._latest = (0, b"")

    def read(self) -> Iterator[tuple[int, StepLine]]:
        """Yield the lines that no earlier call has, each with its offset."""
        for text in self._texts(self._offset):
            offset, whole, line = self._offset, text.endswith(b"\n"), self._parse(text)
            unreadable = not line and bool(text.removeprefix(codecs.BOM_UTF8).strip())
            self.ends_in_half_a_line = unreadable and not whole
            if not (line or whole):
                return  # Its writer is at work, or was killed.
            if unreadable:
                self.unreadable.append(self._number)
            self._offset += len(text)
            self._number += whole
            if line:
                self._latest = offset, text[:_MARK_BYTES]
                yield offset, line

    def line_at(self, offset: int) -> StepLine | None:
        return self._parse(next(self._texts(offset), b""))

    def was_replaced(self) -> bool:
        """Whether the latest line read is gone. Inodes cannot tell, since they are reused."""
        offset, start = self._latest
        return bool(start) and not next(self._texts(offset), b"").startswith(start)

    def _parse(self, text: bytes) -> StepLine | None:
        return parse_line(text.removeprefix(codecs.BOM_UTF8), self._folder, upstream=self._upstream)

    def _texts(self, offset: int) -> Iterator[bytes]:
        try:
            path = f"{self._folder}{os.sep}{self._name}"
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                mode = file_inside(self._folder, self._name).stat().st_mode
            if stat.S_ISFIFO(mode):  # Opening one would wait for ever.
                raise RunFolderError(f"{path} is a named pipe, not a file. Restore the file.")
            with open(path, "rb", io.DEFAULT_BUFFER_SIZE) as file:
                file.seek(offset)
                while text := file.readline(_LONGEST_LINE + 1):
                    if len(text) > _LONGEST_LINE:
                        raise RunFolderError(
                            f"{path} has a line of over 64 MiB. Remove it, or restore the file."
                        )
                    yield text
        except FileNotFoundError:
            return
        except OSError as error:
            raise RunFolderError(f"{path} cannot be read: {error.strerror}.") from error


def parse_line(text: bytes, folder: Path, *, upstream: bool) -> StepLine | None:
    """None for a line that holds no step."""
    line = _parse_line(text, folder, upstream=upstream)
    time = line.timestamp if line else None
    if line and time and not (time.tzinfo and time.year in _YEARS):
        line.timestamp = parse_time(time)
    return line


def _parse_line(text: bytes, folder: Path, *, upstream: bool) -> StepLine | None:
    try:
        if not upstream:
            line = _decode_line(text)
            if not line.blobs or all(path[0] in _VALUE_FIELDS for path in line.blobs):
                return line
    except (ValueError, IndexError, RecursionError):
        pass
    try:
        record = parse_json(text)
        if upstream:
            _translate_upstream(record)
        elif paths := record.get("blobs"):
            restore(folder, record, [path for path in paths if path[0] not in _VALUE_FIELDS])
        return _decode_line(msgspec.json.encode(record))
    except _MALFORMED:
        return None


def parse_time(value: object) -> datetime | None:
    try:
        time = utc(value) if isinstance(value, int | float) else datetime.fromisoformat(str(value))
    except (ValueError, OverflowError, OSError):
        return None
    return time.replace(tzinfo=time.tzinfo or UTC) if time.year in _YEARS else None


def _translate_upstream(record: dict[str, Any]) -> None:
    given, result = (record.get(key) for key in ("input", "output"))
    given = given if isinstance(given, dict) else {}
    result = result if isinstance(result, dict) else {}
    status = str(record.get("status"))
    record["status"] = _UPSTREAM_STATUSES.get(status, status)
    record["phase"] = str(record["phase"])
    record.setdefault("snapshot_id", record.get("state_ref"))
    if "toolName" in given:
        record.setdefault("name", str(given["toolName"]))
    if "error" in result and record["status"] != "success":
        message, traceback = str(result["error"]), str(result.get("traceback", ""))
        record.setdefault("error", {"type": "", "message": message, "traceback": traceback})

    record["timestamp"] = time = parse_time(record.get("timestamp"))
    seconds = result.get("duration")
    if "toolName" in given and isinstance(seconds, int | float):
        record["duration_us"] = round(seconds * 1e6)
        record["timestamp"] = time and time - timedelta(seconds=seconds)  # Theirs is the end.
