"""Finding a text in recorded values, in any case. An exported file has this in exported.js."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import msgspec

from tracebus.store._format import RunFolderError
from tracebus.store._run import Run, memory_in, stored_snapshots
from tracebus.store._step import Step, stored_split
from tracebus.values import Frozen, SharedItems, SplitJson

# Tool calls and results are JSON inside a string, and the page shows their escapes as letters.
_INNER_ESCAPES = re.compile(r"(?:\\\\u[0-9a-fA-F]{4})+")

_encode = msgspec.json.encode


class TextSearch:
    """What several steps share is searched once."""

    def __init__(self, text: str) -> None:
        self._wanted = _encode(text)[1:-1].decode().lower()
        self._is_in_shared = cache(lambda encoded: self.is_in(encoded.decode()))

    def is_in(self, encoded: str) -> bool:
        if "\\\\u" in encoded:
            encoded += _INNER_ESCAPES.sub(
                lambda match: json.loads(f'"{match[0]}"'.replace("\\\\", "\\")), encoded
            )
        return self._wanted in encoded.lower()

    def is_in_step(self, step: Step) -> bool:
        error = step.error and [str(step.error), step.error.traceback]
        words = filter(None, (step.name, step.phase, step.status, step.model, error))
        return self.is_in(_encode(list(words)).decode()) or any(
            self._is_in_value(partial(stored_split, step, field))
            for field in ("input", "output", "metadata")
        )

    def snapshots_in(self, run: Run) -> list[str]:
        """The ids of those that hold the text."""
        return [
            snapshot_id
            for snapshot_id, record in stored_snapshots(run)
            if self._is_in_value(partial(memory_in, run, record))
        ]

    def is_in_run(self, run: Run) -> bool:
        return any(map(self.is_in_step, run.steps())) or bool(self.snapshots_in(run))

    def _is_in_value(self, read: Callable[[], Frozen]) -> bool:
        with suppress(RunFolderError, ValueError, RecursionError):
            value = read()
            if not isinstance(value, SplitJson):  # Encoded anew, as another writer may escape more.
                return self.is_in(_encode(msgspec.json.decode(value)).decode())
            return self.is_in(value.skeleton.decode()) or any(
                any(
                    map(
                        self._is_in_shared,
                        leaf.items if isinstance(leaf, SharedItems) else [leaf.json],
                    )
                )
                for leaf in value.leaves.values()
            )
        return False
