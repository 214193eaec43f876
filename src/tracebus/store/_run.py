"""Reading a run folder, whether its writer has finished, is still at work or was killed."""

import contextlib
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from tracebus.events import ErrorInfo, LabelValue, Usage
from tracebus.store import _format
from tracebus.store._entries import entry_result, entry_steps
from tracebus.store._format import RunFolderError, StepLine, StepTotals, file_inside
from tracebus.store._json import find_file, read_object
from tracebus.store._labels import append_label, checked_label, current_labels
from tracebus.store._lines import StepFile, parse_time
from tracebus.store._processes import writer_is_gone
from tracebus.store._shared import SharedContent
from tracebus.store._step import Step, build_tree
from tracebus.store._text import printable
from tracebus.values import Frozen, Masking


class Run:
    """A run folder, as :func:`load_run` opens it. Steps are read from disk on each call.

    ``path``, ``id``, ``status``, ``start_time``, ``end_time``, ``error`` and the dict ``meta`` are
    as of loading. An ``active`` run whose process is known to be gone has the status ``killed``.
    Reading a damaged folder raises :class:`RunFolderError`.
    """

    def __init__(self, path: Path, meta: dict[str, Any]) -> None:
        self.path: Path = path
        self.meta: dict[str, Any] = meta
        self._is_upstream = "format_version" not in meta
        self.id: str = str(meta["run_id"])
        self.status: str = str(meta.get("status") or "unknown")
        if self.status == "active" and writer_is_gone(meta):
            self.status = "killed"
        self.start_time: datetime | None = parse_time(
            meta.get("start_time", meta.get("created_at"))
        )
        self.end_time: datetime | None = parse_time(meta.get("end_time"))
        error = meta.get("error")
        self.error: ErrorInfo | None = None if error is None else msgspec.convert(error, ErrorInfo)
        self.unreadable_lines: list[int] = []
        """The numbers of the lines that the latest pass over the steps had to skip."""

    @property
    def duration_ms(self) -> float | None:
        """The time from start to end, or None if the run has not ended."""
        if self.start_time and self.end_time:
            return (self.end_time - self.start_time).total_seconds() * 1000
        return None

    @property
    def step_count(self) -> int:
        """The number of steps that have ended."""
        return self._totals.step_count

    @property
    def usage_by_model(self) -> dict[str, Usage]:
        """The tokens of the steps that have ended, by the name of their model."""
        return self._totals.usage_by_model

    @property
    def usage(self) -> Usage:
        """The tokens of all models together."""
        return sum(self.usage_by_model.values(), Usage())

    @property
    def input(self) -> Any:
        """The arguments of the run's :func:`entry` function, by name. None if it has none."""
        return next((step.input for step in entry_steps(self.tree())), None)

    @property
    def output(self) -> Any:
        """What that function returned, as JSON data. Of a generator, the list of its items."""
        return next(map(entry_result, entry_steps(self.tree())), None)

    @property
    def labels(self) -> dict[str, LabelValue]:
        """The value of each label, by its name, as it is now."""
        labels = current_labels(self.path).values()
        return {label.name: label.value for label in labels if label.value is not None}

    def label(self, name: str, value: LabelValue | None, *, note: str = "") -> None:
        """Store a boolean, a number or a text beside the run. None takes the label away.

        ``tracebus compare`` takes True for good and False for bad. Raises TypeError or ValueError
        for another kind of value, and :class:`RunFolderError` if it cannot be written.
        """
        label = checked_label(name, value, note, Masking())
        try:
            append_label(self.path, msgspec.structs.replace(label, time=datetime.now(UTC)))
        except OSError as error:
            raise RunFolderError(f"{self.path} cannot be labelled: {error.strerror}.") from error

    def steps(self) -> Iterator[Step]:
        """Stream the steps in the order in which they ended, and then those that have not."""
        # Read first: a step that ends meanwhile then shows up among the finished ones.
        still_open = {line.step_id: line for _, line in self._file(_format.OPEN_STEPS).read()}
        for line in self._finished_lines():
            still_open.pop(line.step_id, None)
            yield Step(line, self._shared)
        status = self._open_status() if still_open else ""
        for line in still_open.values():
            line.status = status
            yield Step(line, self._shared)

    def tree(self) -> list[Step]:
        """The top-level steps in starting order, each with its ``children``."""
        return build_tree(self.steps())

    def memory(self, snapshot_id: str | None) -> Any:
        """The agent's memory at a step's ``snapshot_id``; None if there is no such snapshot."""
        record = {} if snapshot_id is None else stored_snapshot(self, snapshot_id)
        if not record.get("shared"):
            return record.get("memory")
        return msgspec.json.decode(bytes(memory_in(self, record)))

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.status}>"

    @cached_property
    def _shared(self) -> SharedContent:
        return SharedContent(self.path)

    @cached_property
    def _totals(self) -> StepTotals:
        if self.end_time:
            with contextlib.suppress(msgspec.ValidationError):
                return msgspec.convert(self.meta, StepTotals)
        totals = StepTotals(0, {})
        for line in self._finished_lines():
            totals.add(line)
        return totals

    def _finished_lines(self) -> Iterator[StepLine]:
        file = self._file(_format.STEPS)
        self.unreadable_lines = file.unreadable
        return (line for _, line in file.read())

    def _file(self, name: str) -> StepFile:
        return StepFile(self.path, name, upstream=self._is_upstream)

    def _open_status(self) -> str:
        """The status of a step that has not ended."""
        return "unfinished" if writer_is_gone(self.meta) else "running"


def snapshot_ids(run: Run) -> list[str]:
    """Oldest first, including those that no step points to."""
    try:
        path = f"{run.path}{os.sep}{_format.SNAPSHOTS}"
        names = os.listdir(
            file_inside(run.path, _format.SNAPSHOTS) if os.path.islink(path) else path
        )
    except FileNotFoundError:
        return []
    except OSError as error:
        folder = run.path / _format.SNAPSHOTS
        raise RunFolderError(f"{folder} cannot be listed: {error.strerror}.") from error
    ids = [
        name.removesuffix(".json")
        for name in names
        if name.startswith(("snap_", "step_")) and name.endswith(".json")
    ]
    return sorted(ids, key=lambda name: (len(name), name))


def stored_snapshot(run: Run, snapshot_id: str) -> dict[str, Any]:
    """The record, which is empty if there is no such snapshot. See :func:`memory_in`."""
    # The upstream SDK refers to a snapshot by its path.
    name = snapshot_id if "/" in snapshot_id else f"{_format.SNAPSHOTS}/{snapshot_id}.json"
    path = find_file(run.path, name)
    return read_object(path) if path else {}


def memory_in(run: Run, record: dict[str, Any]) -> Frozen:
    """The memory of a snapshot's *record*, which is used up."""
    try:
        if not record.get("shared"):
            return msgspec.Raw(msgspec.json.encode(record.get("memory")))
        paths = msgspec.convert(record["shared"], list[_format.ValuePath])
        return run._shared.split(record.get("memory"), [path[1:] for path in paths])
    except (ValueError, RecursionError) as error:
        name = printable(record.get("snapshot_id"))
        raise RunFolderError(
            f"The snapshot {name} in {run.path} cannot be read ({error}). Restore the run's files."
        ) from error


def stored_snapshots(run: Run) -> Iterator[tuple[str, dict[str, Any]]]:
    for snapshot_id in snapshot_ids(run):
        yield snapshot_id, stored_snapshot(run, snapshot_id)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open one run's folder, finished or not. Raises :class:`RunFolderError` if it is no run."""
    return load_resolved(Path(path).expanduser().resolve())


def load_resolved(folder: Path) -> Run:
    """For a path with no link in it. Resolving one costs more than reading the run."""
    meta_path = find_file(folder, _format.META)
    if not meta_path:
        raise RunFolderError(_why_no_run(folder))
    meta = read_object(meta_path)
    version = meta.get("format_version", _format.FORMAT_VERSION)
    if not isinstance(version, int) or version > _format.FORMAT_VERSION:
        raise RunFolderError(
            f"{folder} has format_version {version!r}, but this tracebus reads only up to "
            f"{_format.FORMAT_VERSION}. Upgrade tracebus to open it."
        )
    if "run_id" not in meta:
        raise RunFolderError(f"{folder} is not a run folder: its meta.json has no run_id.")
    try:
        return Run(folder, meta)
    except msgspec.ValidationError as error:
        raise RunFolderError(f"{meta_path} is damaged ({error}). Restore or mend it.") from error


def _why_no_run(folder: Path) -> str:
    if not os.path.exists(folder):
        return f"{folder} does not exist. `tracebus ls` lists the runs."
    if not folder.is_dir():
        return f"{folder} is a file. Pass the run's folder, the one that holds meta.json."
    if not os.access(folder, os.R_OK | os.X_OK):
        return f"{folder} cannot be read. A run folder is private to the user who recorded it."
    if inner := next(folder.glob(f"*/{_format.META}"), None):
        return f"{folder} is not a run but holds runs. Pass one of them, such as {inner.parent}."
    return (
        f"{folder} is not a run folder: it has no meta.json. Pass one such as traces/run_1a2b3c4d."
    )
