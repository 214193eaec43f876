"""The names and records of a run folder, shared by its writer and its reader."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import UNSET, Raw, UnsetType

from tracebus.events import EMPTY, NULL, ErrorInfo, Usage

FORMAT_VERSION = 2

META = "meta.json"
STEPS = "steps.jsonl"
OPEN_STEPS = "open_steps.jsonl"
SHARED = "shared.jsonl"
LABELS = "labels.jsonl"
SNAPSHOTS = "snapshots"
TOOLS = "tools"
BLOBS = "blobs"

MAX_LINE_BYTES = 2**20

# The keys and indexes that lead from a line to one of its values.
ValuePath = list[str | int]


class RunFolderError(Exception):
    """A run cannot be found or read. The message names the cause and the remedy."""


class StepLine(msgspec.Struct, gc=False):
    step_id: int
    phase: str
    status: str
    timestamp: datetime | None
    input: Raw = NULL
    output: Raw = NULL
    snapshot_id: str | None = None
    duration_ms: float | None = None
    duration_us: Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)] | None = None
    name: str = ""
    parent_id: int | None = None
    source: str = "acp"
    metadata: Raw = EMPTY
    error: ErrorInfo | None = None
    model: str | None = None
    usage: Usage | None = None
    replay: Raw | UnsetType = UNSET
    shared: list[ValuePath] | UnsetType = UNSET
    blobs: list[ValuePath] | UnsetType = UNSET


class Snapshot(msgspec.Struct):
    snapshot_id: str
    step_id: int | None
    timestamp: datetime
    memory: Raw
    shared: list[ValuePath] | UnsetType = UNSET


class Meta(msgspec.Struct, kw_only=True):
    run_id: str
    agent_version: str
    llm: str
    seed: int | None
    tools: tuple[str, ...]
    status: str = "active"
    start_time: datetime
    end_time: datetime | None = None
    step_count: int = 0
    truncated: bool = False
    format_version: int = FORMAT_VERSION
    source: str
    tags: tuple[str, ...]
    metadata: Raw
    termination_reason: str | None = None
    error: ErrorInfo | None = None
    usage_by_model: dict[str, Usage] = {}
    host: str
    pid: int
    instrumented: bool | msgspec.UnsetType = msgspec.UNSET
    process_start: str | msgspec.UnsetType = msgspec.UNSET  # Only while the run is active.


class StepTotals(msgspec.Struct):
    """What the ended steps add up to, under the names that meta.json uses."""

    step_count: int
    usage_by_model: dict[str, Usage]

    def add(self, line: StepLine) -> None:
        self.step_count += 1
        if line.usage:
            add_usage(self.usage_by_model, line.model, line.usage)


def utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def add_usage(totals: dict[str, Usage], model: str | None, usage: Usage) -> None:
    model = model or "unknown"
    totals[model] = totals[model] + usage if model in totals else usage


def file_inside(folder: Path, name: str) -> Path:
    """Resolve *name*, which a trace may have supplied, and refuse to leave *folder*."""
    try:
        path = (folder / name).resolve()
    except (ValueError, RuntimeError) as error:  # A null byte, or a loop of links.
        raise RunFolderError(f"{name!r} in {folder} is not a usable file name.") from error
    if not path.is_relative_to(folder):
        raise RunFolderError(f"{name!r} leads out of the run folder {folder}, so it is not read.")
    return path
