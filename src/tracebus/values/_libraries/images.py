"""Pillow's images: a digest of the pixels to compare, a preview to show, and the image to replay.

An image that was opened but not yet loaded stays so, since loading changes what ``draft`` and
``thumbnail`` do. Its file is read into a copy.
"""

import base64
import hashlib
import io
import zlib
from typing import Any

from tracebus.values._contents import Entries
from tracebus.values._libraries.common import (
    MOST_DIGESTED_VALUES,
    Content,
    library,
    only_digest,
    shape_with,
)
from tracebus.values._shapes import TOO_LARGE

MOST_STORED_PIXELS = 16_000_000
_LIMIT = f"{MOST_STORED_PIXELS:,} pixels"
_PREVIEW_SIDE = 96
_PLAIN_INFO = (str, bytes, int, float, bool, tuple)
# Pillow can open more, but some of those formats start other programs.
_FILE_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP")


def image_content(image: Any, *, with_pixels: bool) -> Content:
    fields = {"type": "PIL.Image", "mode": image.mode, "width": image.width, "height": image.height}
    count = image.width * image.height
    if count > MOST_DIGESTED_VALUES:
        return only_digest(fields, TOO_LARGE, _LIMIT)
    file = _unloaded_file(image)
    loaded = image if file is None else _opened(file, image.tell(), image.mode, image.size)
    pixels, palette = loaded.tobytes(), loaded.getpalette("RGBA") if "P" in loaded.mode else None
    hashed = hashlib.sha256(pixels)
    hashed.update(bytes(palette or ()))
    if count:
        fields["preview"] = _preview(loaded)
    if count > MOST_STORED_PIXELS:
        return only_digest(fields, hashed.hexdigest(), _LIMIT)

    if file is not None and image.format in _FILE_FORMATS:
        shape = shape_with("image file", frame=image.tell())
    else:
        colours = palette and bytes(loaded.getpalette(loaded.palette.mode))
        shape = shape_with(
            "image",
            format=image.format,
            info={key: item for key, item in image.info.items() if type(item) in _PLAIN_INFO},
            palette=colours and [colours, loaded.palette.mode],
        )
        file = zlib.compress(pixels, 1) if with_pixels else b""
    shape.base64 = base64.b64encode(file).decode() if with_pixels else ""
    return Entries((fields | {"sha256": hashed.hexdigest()}).items()), shape


def _unloaded_file(image: Any) -> bytes | None:
    attributes = vars(image)
    core = attributes.get("_im", attributes.get("im"))  # Pillow 11 renamed it.
    if core is not None and not attributes.get("tile"):
        return None
    position = image.fp.tell()
    try:
        image.fp.seek(0)
        return bytes(image.fp.read())
    finally:
        image.fp.seek(position)


def _opened(file: bytes, frame: int, mode: str, size: tuple[int, int], formats: Any = None) -> Any:
    image = library("PIL.Image").open(io.BytesIO(file), formats=formats)
    if frame != image.tell():
        image.seek(frame)
    if (image.mode, image.size) != (mode, size):
        image.draft(mode, size)
    return image


def _preview(image: Any) -> str:
    """Uncompressed, so that its text does not depend on the machine's compressor."""
    scale = min(_PREVIEW_SIDE / max(image.size), 1)
    size = [max(round(side * scale), 1) for side in image.size]
    small = image.resize(size, library("PIL.Image").Resampling.BOX)
    small.info.clear()  # With a transparent colour in it, converting would warn.
    file = io.BytesIO()
    small.convert("RGB").save(file, "BMP")
    return f"data:image/bmp;base64,{base64.b64encode(file.getvalue()).decode()}"


def _image(plain: Any, details: dict[str, Any]) -> Any:
    size = plain["width"], plain["height"]
    # Bounded, since a few stored bytes could otherwise unpack to gigabytes.
    pixels = zlib.decompressobj().decompress(details["bytes"], 4 * MOST_STORED_PIXELS)
    image = library("PIL.Image").frombytes(plain["mode"], size, pixels)
    if details["palette"]:
        image.putpalette(*details["palette"])
    image.format, image.info = details["format"], details["info"]
    return image


def _image_file(plain: Any, details: dict[str, Any]) -> Any:
    size = plain["width"], plain["height"]
    return _opened(details["bytes"], details["frame"], plain["mode"], size, _FILE_FORMATS)


BUILDERS = {"image": _image, "image file": _image_file}
