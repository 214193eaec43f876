"""Reading and replacing files, within limits."""

import json
import re
import stat
from pathlib import Path
from typing import Any

from ._failure import Failure
from ._values import MAX_DEPTH, FileValue, Object, parse_json

# Attachments are held in memory, and no provider takes one this large inline.
MAX_ATTACHMENT_BYTES = 256 << 20

_TYPE_OF_EXTENSION = {
    ".pdf": "application/pdf",
    ".md": "text/markdown",
    ".markdown": "text/markdown",
    ".csv": "text/csv",
    ".html": "text/html",
    ".htm": "text/html",
    ".xml": "text/xml",
    ".json": "application/json",
}
# From the WHATWG MIME Sniffing standard. Media types are part of fingerprints, so the answers
# must be the Go binary's, which no general-purpose library gives.
_TYPE_OF_OPENING = {
    rb"(?i)[\t\n\f\r ]*<(!doctype html|html|head|script|iframe|h1|div|font|table|a|style|title"
    rb"|b|body|br|p|!--)[ >]": "text/html; charset=utf-8",
    rb"[\t\n\f\r ]*<\?xml": "text/xml; charset=utf-8",
    rb"%PDF-": "application/pdf",
    rb"%!PS-Adobe-": "application/postscript",
    rb"\xfe\xff": "text/plain; charset=utf-16be",
    rb"\xff\xfe": "text/plain; charset=utf-16le",
    rb"\xef\xbb\xbf": "text/plain; charset=utf-8",
    rb"\x00\x00[\x01\x02]\x00": "image/x-icon",
    rb"BM": "image/bmp",
    rb"GIF8[79]a": "image/gif",
    rb"RIFF....WEBPVP": "image/webp",
    rb"\x89PNG\r\n\x1a\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"FORM....AIFF": "audio/aiff",
    rb"ID3": "audio/mpeg",
    rb"OggS\x00": "application/ogg",
    rb"MThd\x00\x00\x00\x06": "audio/midi",
    rb"RIFF....AVI ": "video/avi",
    rb"RIFF....WAVE": "audio/wave",
    rb"....ftyp(....){0,16}mp4": "video/mp4",
    rb"\x1a\x45\xdf\xa3": "video/webm",
    rb"\x1f\x8b\x08": "application/x-gzip",
    rb"PK\x03\x04": "application/zip",
    rb"Rar!\x1a\x07": "application/x-rar-compressed",
    rb".*[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]": "application/octet-stream",
}


def media_type(name: str, data: bytes) -> str:
    for extension, known in _TYPE_OF_EXTENSION.items():
        if name.lower().endswith(extension):
            return known
    for opening, sniffed in _TYPE_OF_OPENING.items():
        if re.match(opening, data[:512], re.DOTALL):
            return sniffed
    return "text/plain; charset=utf-8"


def check_size(path: Path, limit: int) -> None:
    """Raise `ValueError` unless *path* is an ordinary file of at most *limit* bytes."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not an ordinary file")
    if status.st_size > limit:
        raise ValueError(f"it is larger than the limit of {limit >> 20} MiB")


def reason(error: Exception) -> str:
    """Say why a file could not be used, without repeating its path."""
    return getattr(error, "strerror", None) or str(error)


def read_file_value(path: str | Path) -> FileValue:
    """Read a file for a flow, or raise `Failure` with a message that names it."""
    file = Path(path)
    try:
        check_size(file, MAX_ATTACHMENT_BYTES)
        data = file.read_bytes()
    except (OSError, ValueError) as error:
        raise Failure(f"cannot read file {str(path)!r}: {reason(error)}") from None
    return FileValue(file.name, media_type(file.name, data), data)


def read_object(path: Path, what: str) -> Object:
    """Read a file that holds a JSON object, or raise `RuntimeError`."""
    try:
        # A checkpoint or a result puts its own levels around values that were within the limit.
        value = parse_json(path.read_bytes(), extra_depth=MAX_DEPTH)
    except (OSError, ValueError) as error:
        raise RuntimeError(f"cannot read {what} {str(path)!r}: {reason(error)}") from None
    if not isinstance(value, dict):
        raise RuntimeError(f"cannot read {what} {str(path)!r}: it must hold a JSON object")
    return value


def replace_json(path: Path, value: Any, **options: Any) -> None:
    """Write *value* so that a reader, or a kill, finds the old file or the new one whole."""
    partial = path.with_name(f"{path.name}.tmp")
    try:
        partial.write_text(json.dumps(value, **options) + "\n", encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
