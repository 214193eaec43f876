"""All of a run's memory snapshots, of which there can be one for every step."""

from functools import cached_property

from tracebus.store import Run, RunFolderError, canonical_json, snapshot_ids


class Snapshots:
    """Reads each file once, and keeps only a hash and the size of its memory as JSON."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.ids = snapshot_ids(run)
        self.last = self.ids[-1] if self.ids else None

    @cached_property
    def unreadable(self) -> set[str]:
        return set(self.ids) - self._summaries.keys()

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
                encoded = canonical_json(self._run.memory(snapshot_id))
            except (RunFolderError, RecursionError):
                continue
            summaries[snapshot_id] = hash(encoded), len(encoded)
        return summaries
