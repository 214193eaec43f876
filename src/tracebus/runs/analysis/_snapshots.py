"""All of a run's memory snapshots, of which there can be one for every step."""

import os
from functools import cached_property

import msgspec

from tracebus.runs._format import SNAPSHOTS, RunFolderError, file_inside
from tracebus.runs._run import Run
from tracebus.runs.analysis.facts import canonical_json


class _File(msgspec.Struct):
    memory: object = None


_decode = msgspec.json.Decoder(_File).decode


class Snapshots:
    """Reads each file once, and keeps only a hash and the size of its memory as JSON."""

    def __init__(self, run: Run) -> None:
        self._run = run
        try:
            with os.scandir(file_inside(run.path, SNAPSHOTS)) as entries:
                self._files = {
                    entry.name.removesuffix(".json"): entry
                    for entry in entries
                    if entry.name.startswith(("snap_", "step_")) and entry.name.endswith(".json")
                }
        except FileNotFoundError:
            self._files = {}
        except OSError as error:
            folder = run.path / SNAPSHOTS
            raise RunFolderError(f"{folder} cannot be listed: {error.strerror}.") from error
        self.ids = sorted(self._files, key=lambda name: (len(name), name))
        """Oldest first, including those that no step points to."""
        self.last = self.ids[-1] if self.ids else None

    @cached_property
    def unreadable(self) -> set[str]:
        return self._files.keys() - self._summaries.keys()

    def memory(self, snapshot_id: str | None) -> object:
        """None if the snapshot is missing or unreadable."""
        return None if snapshot_id in self.unreadable else self._run.memory(snapshot_id)

    def fingerprint(self, snapshot_id: str | None) -> int | None:
        """Equal for equal memory. None if it is not known."""
        summary = self._summaries.get(snapshot_id or "")
        return summary and summary[0]

    def sizes(self) -> list[int]:
        """In bytes, oldest first."""
        return [size for _, size in self._summaries.values()]

    @cached_property
    def _summaries(self) -> dict[str, tuple[int, int]]:
        summaries = {}
        for snapshot_id in self.ids:
            try:
                encoded = canonical_json(self._read(snapshot_id))
            except RunFolderError:
                continue
            summaries[snapshot_id] = hash(encoded), len(encoded)
        return summaries

    def _read(self, snapshot_id: str) -> object:
        # Run.memory takes ten times as long, mostly to resolve links. It gets what is unusual.
        entry = self._files[snapshot_id]
        try:
            if entry.is_file(follow_symlinks=False):
                with open(entry.path, "rb", buffering=0) as file:
                    return _decode(file.read()).memory
        except (OSError, ValueError, RecursionError):
            pass
        return self._run.memory(snapshot_id)
