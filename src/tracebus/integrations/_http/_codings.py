"""Taking a body out of its ``Content-Encoding``, and putting it back."""

import io
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from tracebus.store import MAX_BODY_BYTES

_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}


def decoded(body: bytes, coding: str) -> bytes | None:
    """As much of *body* as has arrived, cut a little past the size limit. None if it is damaged."""
    try:
        for name in reversed(coding.lower().split(",")):
            body = _decoded(body, name.strip())
    except Exception:  # Each library has errors of its own.
        return None
    return body


def _decoded(body: bytes, name: str) -> bytes:
    limit = MAX_BODY_BYTES + 1
    if name == "identity":
        return body
    if name == "br":
        return bytes(_loaded("brotli", "brotlicffi").Decompressor().process(body))
    if name == "zstd":
        zstd = _loaded("zstandard", "compression.zstd", "backports.zstd")
        with zstd.open(io.BytesIO(body), "rb") as file:
            return bytes(file.read(limit))
    has_header = name != "deflate" or body[0] & 0x0F == zlib.DEFLATED
    bits = _WINDOW_BITS[name] if has_header else -zlib.MAX_WBITS
    plain = b""
    while body and len(plain) < limit:  # A gzip body may have several members.
        decoder = zlib.decompressobj(bits)
        plain += decoder.decompress(body, limit - len(plain))
        body = decoder.unused_data
    return plain


def _loaded(*modules: str) -> Any:
    """A client asks for a coding only if it has imported a library for it."""
    return next(sys.modules[name] for name in modules if name in sys.modules)


def can_encode(coding: str) -> bool:
    return coding.lower() in _WINDOW_BITS


def encoded(chunks: list[bytes], coding: str, *, whole: bool) -> Iterator[bytes]:
    """Each piece can be decoded as it arrives."""
    encoder = zlib.compressobj(1, wbits=_WINDOW_BITS[coding.lower()])
    for chunk in chunks:
        yield encoder.compress(chunk) + encoder.flush(zlib.Z_SYNC_FLUSH)
    if whole:
        yield encoder.flush()
