"""How a run is recorded. Mistakes are refused here, before anything has started."""

import operator
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

from tracebus.bus import DRAIN_TIMEOUT, Sink, check_sink
from tracebus.concurrency import checked_seconds
from tracebus.store import trace_directory
from tracebus.values import Masking, no_masking

Durability = Literal["batch", "step", "fsync"]
PathLike = str | os.PathLike[str]


@dataclass(kw_only=True)
class Settings:
    """With no *directory*, a run is published on the bus but has no folder."""

    source: str
    directory: Path | None
    agent_version: str = "0.0.1"
    llm: str = "unknown"
    seed: int | None = None
    tools: Iterable[Any] | None = None
    tags: Iterable[str] | None = None
    metadata: Mapping[str, Any] | None = None
    sinks: Iterable[Sink] | None = None
    strict: bool = False
    masking: Masking | bool = True
    durability: Durability = "batch"
    tool_logs: bool = True
    drain_timeout: float = DRAIN_TIMEOUT

    def __post_init__(self) -> None:
        self.tools, self.tags, self.sinks = map(_listed, (self.tools, self.tags, self.sinks))
        for sink in self.sinks:
            check_sink(sink)
        if self.durability not in get_args(Durability):
            raise ValueError(
                f"durability must be 'batch', 'step' or 'fsync', not {self.durability!r}."
            )
        if not isinstance(self.masking, Masking | bool):
            raise TypeError(
                f"masking must be True, False or a tracebus.Masking(...), not {self.masking!r}."
            )
        if not isinstance(self.metadata, Mapping | None):
            raise TypeError(f"metadata must be a dict, not a {type(self.metadata).__name__}.")
        checked_seconds("drain_timeout", self.drain_timeout)
        try:
            self.seed = None if self.seed is None else operator.index(self.seed)
        except TypeError:
            raise TypeError(f"seed must be an integer or None, not {self.seed!r}.") from None


def _listed(values: Any) -> tuple[Any, ...]:
    """One value where a list belongs counts as a list of one."""
    if values is None:
        return ()
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return tuple(values) if several and not hasattr(values, "write") else (values,)


def resolve_masking(choice: Masking | bool) -> Masking:
    return choice if isinstance(choice, Masking) else _standard_masking(choice)


@cache
def _standard_masking(enabled: bool) -> Masking:
    return Masking() if enabled else no_masking()


def directory_if_asked(given: PathLike | None) -> Path | None:
    """Flows and evaluations write a folder only when told where."""
    return trace_directory(given) if given or os.environ.get("TRACEBUS_DIR") else None
