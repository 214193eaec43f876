"""A stored step, and the tree that steps form."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from tracebus.events import EMPTY, ErrorInfo, Usage
from tracebus.store._blobs import restore
from tracebus.store._call_record import CallHeader
from tracebus.store._format import RunFolderError, StepLine
from tracebus.store._shared import SharedContent
from tracebus.values import Frozen, SplitJson, size_of, tree_of

Header = TypeVar("Header", bound=CallHeader)


class Step:
    """A step read from a run folder.

    ``step_id`` counts from 1 in starting order, and ``parent_id`` is that of the enclosing step.
    ``status`` is ``success``, ``failure``, ``retry`` or ``cancelled``; a step that never ended is
    ``running`` in a live run and ``unfinished`` in a dead one. ``model`` and ``usage`` are set for
    a model call. Pass ``snapshot_id`` to :meth:`Run.memory` for the memory at the step's start.
    ``children`` is filled in by :meth:`Run.tree`.

    ``input``, ``output`` and ``metadata`` are decoded on each read, large values included, and
    raise :class:`RunFolderError` if they are damaged.
    """

    __slots__ = (
        "_line",
        "_shared",
        "children",
        "duration_ms",
        "error",
        "model",
        "name",
        "parent_id",
        "phase",
        "snapshot_id",
        "source",
        "start_time",
        "status",
        "step_id",
        "usage",
    )

    def __init__(self, line: StepLine, shared: SharedContent) -> None:
        self._line = line
        self._shared = shared
        self.step_id: int = line.step_id
        self.parent_id: int | None = line.parent_id
        self.phase: str = line.phase
        self.name: str = line.name or line.phase
        self.status: str = line.status
        self.source: str = line.source
        self.start_time: datetime | None = line.timestamp
        self.duration_ms: float | None = (
            line.duration_ms if line.duration_us is None else line.duration_us / 1000
        )
        self.snapshot_id: str | None = line.snapshot_id
        self.error: ErrorInfo | None = line.error
        self.model: str | None = line.model
        self.usage: Usage | None = line.usage
        self.children: list[Step] = []

    @property
    def input(self) -> Any:
        """A call's arguments by name, or the input that the step was given."""
        return self._value("input")

    @property
    def output(self) -> Any:
        """The result as JSON data. That of a stream has its ``items``."""
        return self._value("output")

    @property
    def metadata(self) -> Any:
        """What the agent added, and notes such as ``attempt``."""
        return self._value("metadata")

    def _value(self, field: str) -> Any:
        split = self._split(field) if self._line.shared else None
        try:
            return self._in_line(field) if split is None else msgspec.json.decode(bytes(split))
        except (ValueError, RecursionError) as error:
            raise self._unreadable(field, error) from error

    def _split(self, field: str) -> SplitJson | None:
        """None unless part of the value is shared."""
        paths = [path[1:] for path in self._line.shared or () if path[:1] == [field]]
        try:
            return self._shared.split(self._in_line(field), paths) if paths else None
        except (ValueError, RecursionError) as error:
            raise self._unreadable(field, error) from error

    def _in_line(self, field: str) -> Any:
        try:
            record = {field: msgspec.json.decode(getattr(self._line, field))}
        except (ValueError, RecursionError) as error:
            raise self._unreadable(field, error) from error
        if self._line.blobs:
            restore(self._shared.folder, record, (p for p in self._line.blobs if p[:1] == [field]))
        return record[field]

    def _unreadable(self, field: str, error: Exception) -> RunFolderError:
        files = "the run's files" if self._line.shared else "steps.jsonl"
        return RunFolderError(
            f"The {field} of step {self.step_id} in {self._shared.folder} cannot be read "
            f"({error}). Restore or mend {files}."
        )

    def __repr__(self) -> str:
        return f"<Step {self.step_id} {self.phase} {self.name!r} {self.status}>"


def stored_json(step: Step, field: str) -> Raw:
    """A value as JSON, without decoding it unless part of it is in another file."""
    stored = getattr(step._line, field)
    if stored is msgspec.UNSET:
        return EMPTY
    if split := step._line.shared and step._split(field):
        return Raw(bytes(split))
    return Raw(msgspec.json.encode(step._value(field))) if step._line.blobs else stored


def stored_split(step: Step, field: str) -> Frozen:
    """Like :func:`stored_json`, but what the value shares with others stays apart."""
    return (step._line.shared and step._split(field)) or stored_json(step, field)


def stored_tree(step: Step, field: str) -> tuple[Any, int]:
    """The tree of :func:`stored_split`, and the size of its whole JSON."""
    value = stored_split(step, field)
    try:
        return tree_of(value), size_of(value)
    except (ValueError, RecursionError) as error:
        raise step._unreadable(field, error) from error


def stored_call(step: Step, part: type[Header]) -> Header:
    """The step's :class:`CallRecord`, or only its header, which is quicker to read."""
    try:
        return msgspec.json.decode(stored_json(step, "replay"), type=part)
    except (ValueError, RecursionError) as error:
        raise step._unreadable("replay", error) from error


def build_tree(steps: Iterable[Step]) -> list[Step]:
    """Return the roots, in starting order. A step whose parent is missing becomes one."""
    roots: list[Step] = []
    earlier: dict[int | None, Step] = {}
    # A parent starts before its children, so damaged ids cannot form a cycle.
    for step in sorted(steps, key=lambda step: step.step_id):
        parent = earlier.get(step.parent_id)
        (parent.children if parent else roots).append(step)
        earlier[step.step_id] = step
    return roots


def walk(roots: list[Step]) -> Iterator[tuple[Step, int]]:
    """Yield each step of a tree with its depth, parents first."""
    stack = [(step, 0) for step in reversed(roots)]
    while stack:
        step, depth = stack.pop()
        yield step, depth
        stack.extend((child, depth + 1) for child in reversed(step.children))
