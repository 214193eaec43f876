"""Parsing the lines of a steps file, ours or those of the upstream ACP SDK."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec

from tracebus.runs._blobs import restore
from tracebus.runs._format import RunFolderError, StepLine, utc

_VALUE_FIELDS = ("input", "output", "metadata", "replay")
_UPSTREAM_STATUSES = {"ok": "success", "error": "failure"}

_decode_line = msgspec.json.Decoder(StepLine).decode


def parse_line(text: bytes, folder: Path, *, upstream: bool) -> StepLine | None:
    """None for a line that holds no step."""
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
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
    except RunFolderError:
        return None


def parse_json(text: bytes) -> Any:
    """Also takes what Python's json module writes: bare NaN, and halves of surrogate pairs."""
    try:
        return msgspec.json.decode(text)
    except ValueError:
        lenient = json.loads(text, parse_constant=str)
        return json.loads(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))


def parse_time(value: object) -> datetime | None:
    try:
        time = utc(value) if isinstance(value, int | float) else datetime.fromisoformat(str(value))
    except (ValueError, OverflowError, OSError):
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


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
        record["timestamp"] = time and time - timedelta(seconds=seconds)  # It marked the end.
