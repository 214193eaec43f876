"""Reading one run folder into rows of the index. Whatever is wrong with it, there is a row."""

import os
import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tracebus.events import OPEN_STATUSES, ErrorInfo
from tracebus.store._damage import RunDamage
from tracebus.store._facts import has_failed, is_model_call, is_replayed, replay_origin
from tracebus.store._finding import RunFolders
from tracebus.store._format import RunFolderError
from tracebus.store._index.schema import EXACT, PARTLY_UNKNOWN
from tracebus.store._labels import Label, current_labels
from tracebus.store._run import Run, snapshot_ids
from tracebus.store._step import Step
from tracebus.store._text import printable

# A step's cost in dollars, and its doubt.
Price = Callable[[Step], tuple[float, int]]

_LONGEST_COPIED_VALUE = 4096
# What differs between two failures of one cause: numbers, ids and quoted values.
_PARTICULARS = re.compile(r"""\b(?![45]\d\d\b)[\w-]*\d[\w.-]*|(?<!\w)(['"])[^'"]*\s[^'"]*\1""")
_LABEL_TYPES = {bool: "boolean", int: "number", float: "number", str: "text"}

_encode = msgspec.json.Encoder().encode


class RunRow(msgspec.Struct):
    """The columns of ``run_rows``, after its key."""

    folder: bytes
    leads_out: bool
    started: float | None
    run_id: str
    status: str
    problem: str | None = None
    cause: str | None = None
    replay_of: str | None = None
    agent_version: str | None = None
    llm: str | None = None
    seed: int | None = None
    source: str | None = None
    start_time: str | None = None
    end_time: str | None = None
    duration_ms: float | None = None
    step_count: int | None = None
    open_steps: int = 0
    truncated: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float = 0.0
    cost_doubt: int = EXACT
    has_more: bool = False  # Whether it has values that the index lacks.
    models: str = "[]"
    termination_reason: str | None = None
    tags: str = "[]"
    error: str | None = None
    metadata: str = "{}"

    @property
    def name(self) -> str:
        """That of its folder."""
        return os.fsdecode(self.folder)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class FolderRows(NamedTuple):
    """A settled run changes only if somebody touches its files."""

    run: RunRow
    steps: list[list[Any]]
    labels: list[tuple[Any, ...]]
    is_settled: bool


def read_rows(folders: RunFolders, name: str, price: Price) -> FolderRows:
    row = RunRow(os.fsencode(name), False, None, printable(name), "damaged")
    path = f"{folders.directory}{os.sep}{name}"
    is_link = os.path.islink(path)
    row.leads_out = is_link and not Path(os.path.realpath(path)).is_relative_to(folders.path)
    try:
        run = folders.load(name)
        _describe(run, row)
        labels = list(map(_label_row, current_labels(run.path).values()))
        steps = _step_rows(run, row, price)
        # A folder under another name, such as `baseline`, may be replaced by another run.
        is_settled = run.status != "active" and run.id == name and not is_link
        return FolderRows(row, steps, labels, is_settled)
    except (RunFolderError, OSError, OverflowError, UnicodeError, RecursionError) as error:
        return FolderRows(damaged(row, error), [], [], False)


def damaged(row: RunRow, error: Exception) -> RunRow:
    problem = printable(error, 2000)
    return RunRow(row.folder, row.leads_out, row.started, row.run_id, "damaged", problem)


def _describe(run: Run, row: RunRow) -> None:
    meta = run.meta
    row.run_id, row.status, row.replay_of = run.id, run.status, replay_origin(run)
    row.started = run.start_time.timestamp() if run.start_time else None
    row.start_time, row.end_time = _iso(run.start_time), _iso(run.end_time)
    row.duration_ms, row.truncated = run.duration_ms, bool(meta.get("truncated"))
    for key in ("agent_version", "llm", "source", "termination_reason"):
        setattr(row, key, None if meta.get(key) is None else str(meta[key]))
    seed, tags = meta.get("seed"), meta.get("tags")
    row.seed = seed if type(seed) is int and abs(seed) < 2**63 else None
    row.tags = _json(tags if isinstance(tags, list) else [])
    row.metadata = _json(meta.get("metadata") or {})
    row.error = _json(run.error) if run.error else None


def _step_rows(run: Run, row: RunRow, price: Price) -> list[list[Any]]:
    rows: list[list[Any]] = []
    damage = RunDamage(run)
    models: dict[str, None] = {}
    around_model: set[int | None] = set()  # A step around a model call is not one itself.
    failed: list[Step] = []
    for step in run.steps():  # Children end first.
        values = _values(step)
        if None in values:
            damage.add(step)
        else:
            damage.add(step, fields=())  # They have just been read.
        row.has_more |= None in values or bool(step.snapshot_id)
        row.open_steps += step.status in OPEN_STATUSES
        replayed = is_replayed(step)
        is_wrapper = step.step_id in around_model and not step.usage
        calls_model = not is_wrapper and _calls_model(step)
        if calls_model or is_wrapper:
            around_model.add(step.parent_id)
        if has_failed(step):
            failed.append(step)
        spent: tuple[Any, ...] = (None, None, None, None, EXACT)
        if step.usage and not replayed:
            usage, (usd, doubt) = step.usage, price(step)
            spent = usage.input_tokens, usage.output_tokens, usage.cached_tokens, usd, doubt
            row.input_tokens += usage.input_tokens
            row.output_tokens += usage.output_tokens
            row.cached_tokens += usage.cached_tokens
            row.cost_usd += usd
        elif calls_model and not replayed and step.status == "success":  # It reported no tokens.
            spent = (None, None, None, None, PARTLY_UNKNOWN)
        row.cost_doubt = max(row.cost_doubt, spent[-1])
        if calls_model and step.model:
            models[step.model] = None
        rows.append([
            step.step_id, step.parent_id, step.phase, step.name, step.status, step.source,
            _iso(step.start_time), step.duration_ms, step.snapshot_id, replayed, calls_model,
            step.model, *spent, step.usage and _json(step.usage), step.error and _json(step.error),
            *values,
        ])  # fmt: skip
    row.step_count, row.models = len(rows) - row.open_steps, _json(list(models))
    row.has_more |= bool(not row.has_more and snapshot_ids(run))
    row.cause = _cause(run, failed)
    if problems := damage.faults():
        row.status, row.problem = "damaged", "; ".join(problems)
    elif row.truncated:
        row.problem = "it is truncated: not everything could be stored"
        row.status = "incomplete" if row.status == "success" else row.status
    return rows


def _calls_model(step: Step) -> bool:
    try:
        return is_model_call(step)
    except RunFolderError:
        return False


def _values(step: Step) -> list[str | None]:
    """None for one that is large, lies partly in other files, or is no UTF-8."""
    line = step._line
    elsewhere = [path[0] for path in (*(line.shared or ()), *(line.blobs or ())) if path]
    values = {"input": line.input, "output": line.output, "metadata": line.metadata}
    try:
        return [
            None
            if len(value) > _LONGEST_COPIED_VALUE or field in elsewhere
            else str(value, "utf-8")
            for field, value in values.items()
        ]
    except UnicodeError:
        return [None] * len(values)


def _cause(run: Run, failed: list[Step]) -> str | None:
    """The error without its particulars, and the innermost step that raised it."""
    if run.status == "killed":
        return "The process was killed"
    if run.status != "failure":
        return None
    error: ErrorInfo | None = run.error or (failed[-1].error if failed else None)
    if error is None:
        return printable(run.meta.get("termination_reason") or "No error was recorded")
    origin = next((step for step in failed if str(step.error) == str(error)), None)
    message = _PARTICULARS.sub("…", error.message.partition("\n")[0][:300])
    what = printable(": ".join(filter(None, (error.type, message))), 160)
    return f"{what} (in {printable(origin.name, 80)})" if origin else what


def _label_row(label: Label) -> tuple[Any, ...]:
    return label.name, label.value, _LABEL_TYPES[type(label.value)], label.note, _iso(label.time)


def _json(value: object) -> str:
    return _encode(value).decode()


def _iso(time: datetime | None) -> str | None:
    return _encode(time.astimezone(UTC))[1:-1].decode() if time else None
