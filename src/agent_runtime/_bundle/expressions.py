"""Paths and templates, parsed once."""

import re
from collections.abc import Mapping
from typing import Any

from .._failure import Failure, nearest
from .._values import as_text

_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}", re.ASCII)


class ValuePath:
    """A path such as `$.node.output.key`. `root` is None if it does not start with `$.`."""

    __slots__ = ("keys", "root", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        root, *keys = text[2:].split(".")
        self.root = root if text.startswith("$.") else None
        self.keys = tuple(keys)


class Template:
    """Text with `{{ name }}` placeholders."""

    __slots__ = ("_pieces", "names", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self._pieces = _PLACEHOLDER.split(text)  # Names are at the odd places.
        self.names = tuple(self._pieces[1::2])

    def render(self, values: Mapping[str, Any]) -> str:
        pieces = self._pieces.copy()
        for place in range(1, len(pieces), 2):
            name = pieces[place]
            if name not in values:
                raise Failure(unknown_placeholder(name, values))
            pieces[place] = as_text(values[name])
        return "".join(pieces)


def unknown_placeholder(name: str, bound: Mapping[str, Any]) -> str:
    return f"placeholder {name!r} is not one of the node's inputs.{nearest(name, bound)}"
