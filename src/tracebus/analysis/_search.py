"""Finding the steps that hold a text, in any case. An exported file does the same, in source.js."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from tracebus import store
from tracebus.values import SharedItems, SplitJson

# Tool calls and results are JSON inside a string, and the page shows their escapes as letters.
_INNER_ESCAPES = re.compile(r"(?:\\\\u[0-9a-fA-F]{4})+")

_encode = msgspec.json.encode


class _Verdicts(dict[bytes, bool]):
    """Looking some JSON up says whether it holds the text. What steps share is searched once."""

    def __init__(self, text: str) -> None:
        self._wanted = _encode(text)[1:-1].decode().lower()

    def __missing__(self, encoded: bytes) -> bool:
        self[encoded] = self.is_in(encoded)
        return self[encoded]

    def is_in(self, encoded: bytes) -> bool:
        text = encoded.decode()
        if "\\\\u" in text:
            text += _INNER_ESCAPES.sub(
                lambda match: json.loads(f'"{match[0]}"'.replace("\\\\", "\\")), text
            )
        return self._wanted in text.lower()


def steps_holding(text: str, steps: Iterable[store.Step]) -> Iterator[store.Step]:
    verdicts = _Verdicts(text)
    return (step for step in steps if _holds(step, verdicts))


def _holds(step: store.Step, verdicts: _Verdicts) -> bool:
    parts: list[object] = [step.name, step.phase, step.status, step.model]
    parts.append(step.error and str(step.error))
    for field in ("input", "output", "metadata"):
        with suppress(store.RunFolderError, ValueError, RecursionError):
            value = store.stored_split(step, field)
            if not isinstance(value, SplitJson):
                parts.append(msgspec.json.decode(value))
                continue
            parts.append(msgspec.Raw(value.skeleton))
            for leaf in value.leaves.values():
                items = leaf.items if isinstance(leaf, SharedItems) else [leaf.json]
                if any(map(verdicts.__getitem__, items)):
                    return True
    return verdicts.is_in(_encode([part for part in parts if part is not None]))
