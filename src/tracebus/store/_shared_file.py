"""Writing a run's shared.jsonl. Flush it before writing anything that holds a compacted value."""

import os
from pathlib import Path
from typing import Any

from msgspec import Raw

from tracebus.store._disk import sync, write_file
from tracebus.store._format import SHARED, StepLine
from tracebus.store._sharing import Compacted, Sharer
from tracebus.values import SMALL_VALUE_BYTES


class SharedFile:
    def __init__(self, folder: Path, *, fsync: bool) -> None:
        self._folder = folder
        self._fsync = fsync
        self._name_is_synced = False
        self.sharer = Sharer()
        self.unwritten: list[Raw] = []

    def compact(self, value: Any, *, comes_again: bool = False) -> Compacted:
        """A value that a collector has received may be compacted already."""
        if type(value) is Compacted:
            return value
        compacted = self.sharer.compact(value, comes_again=comes_again)
        self.unwritten += compacted.pieces
        return compacted

    def compact_line(self, line: StepLine) -> StepLine:
        for field, value in (("input", line.input), ("output", line.output)):
            if type(value) is not Raw or len(value) >= SMALL_VALUE_BYTES:
                compacted = self.compact(value, comes_again=line.duration_ms is None)
                setattr(line, field, compacted.value)
                if paths := compacted.paths_from(field):
                    line.shared = (line.shared or []) + paths
        return line

    def flush(self) -> None:
        if not self.unwritten:
            return
        pieces, self.unwritten = self.unwritten, []
        try:
            text = b"\n".join([*pieces, b""])
            write_file(self._folder / SHARED, [text], os.O_APPEND, self._fsync)
            if self._fsync and not self._name_is_synced:
                sync(self._folder)
                self._name_is_synced = True
        except BaseException:
            self.sharer.forget()
            raise
