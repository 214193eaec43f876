"""What a YAML file is read into."""

from typing import Any


class CheckFileError(Exception):
    """A file of checks cannot be used. The message names the line, the cause and the remedy."""


class Mapping(dict[str, Any]):
    lines: dict[str, int]


class Sequence(list[Any]):
    lines: list[int]
