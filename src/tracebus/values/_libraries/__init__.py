"""The values of numpy, pandas and Pillow.

- No library is imported here. A program that holds such a value has loaded its library already.
- All that tells two values apart is in the JSON, since arguments are stored without their shapes.
- Past a size, a digest takes the place of the content. It compares, but cannot be replayed.
"""

from collections.abc import Callable
from typing import Any

from tracebus.values._contents import loaded_class
from tracebus.values._libraries import arrays, frames, images
from tracebus.values._shapes import Shape

BUILDERS: dict[str, Callable[[Any, dict[str, Any]], Any]] = {
    **arrays.BUILDERS,
    **frames.BUILDERS,
    **images.BUILDERS,
}


def library_content(value: Any, *, shapes: bool) -> tuple[Any, Shape] | None:
    """As ``content`` gives it, or None if *value* is of none of these libraries."""
    kind = type(value)
    if kind is dict or kind is list:
        return None
    if issubclass(kind, loaded_class("numpy", "ndarray")):
        return arrays.array_content(value)
    if issubclass(kind, loaded_class("numpy", "generic")):
        return arrays.scalar_content(value)
    if issubclass(kind, loaded_class("PIL.Image", "Image")):
        return images.image_content(value, with_pixels=shapes)
    return frames.pandas_content(value) if loaded_class("pandas", "DataFrame") else None
