"""Opening and closing runs, and what belongs to a run as a whole."""

from collections.abc import Iterable, Mapping
from typing import Any

from tracebus.bus import DRAIN_TIMEOUT, Sink
from tracebus.events import LabelValue
from tracebus.recorder._process import find_scope, report_stray_step, start_default, stop_current
from tracebus.recorder._session import Session
from tracebus.recorder._settings import Durability, PathLike, Settings
from tracebus.store import trace_directory
from tracebus.values import Masking


def init(
    agent_version: str = "0.0.1",
    llm: str = "unknown",
    seed: int | None = 42,
    tools: Iterable[str] | None = None,
    strict: bool = False,
    *,
    sinks: Iterable[Sink] | None = None,
    trace_dir: PathLike | None = None,
    tags: Iterable[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    masking: Masking | bool = True,
    durability: Durability = "batch",
    tool_logs: bool = True,
    drain_timeout: float = DRAIN_TIMEOUT,
) -> None:
    """Start the run of the whole process, which lasts until :func:`stop` or exit.

    Every thread records into it, so it suits scripts and notebooks. The arguments are those of
    :func:`session`. The run's folder exists once this returns. A run that an earlier call left open
    is closed first; if that one is strict, this raises RuntimeError instead.
    """
    start_default(_settings(**locals()))


def session(
    agent_version: str = "0.0.1",
    llm: str = "unknown",
    seed: int | None = 42,
    tools: Iterable[str] | None = None,
    strict: bool = False,
    *,
    sinks: Iterable[Sink] | None = None,
    trace_dir: PathLike | None = None,
    tags: Iterable[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    masking: Masking | bool = True,
    durability: Durability = "batch",
    tool_logs: bool = True,
    drain_timeout: float = DRAIN_TIMEOUT,
) -> Session:
    """Record a ``with`` or ``async with`` block, and the tasks that it starts, as one run.

    Many sessions can be open at once, such as one for each request. The run is a failure if an
    exception leaves the block. Threads join it only through :func:`bind`.

    *agent_version*, *llm*, *seed*, *tools*, *tags* and *metadata* describe the run in its
    ``meta.json``; the seed is not applied to anything. The others say how it is recorded:

    - *trace_dir*: where its folder is made. By default ``TRACEBUS_DIR``, or else ``./traces``.
    - *strict*: raise RuntimeError where recording would warn, as for a folder that cannot be
      written, an unknown phase, or a step outside any run.
    - *sinks*: they get this run's events, and at its end *drain_timeout* seconds to take them.
    - *masking*: True for the built-in rules on secrets, a :class:`Masking` for more, or False.
    - *durability*: ``"batch"`` writes in the background. With ``"step"`` each step waits until its
      line is written, and with ``"fsync"`` until that is on the device.
    - *tool_logs*: False skips the log file of each tool call.
    """
    return Session(_settings(**locals()))


def _settings(*, trace_dir: PathLike | None, **others: Any) -> Settings:
    return Settings(source="acp", directory=trace_directory(trace_dir), **others)


def session_settings(**options: Any) -> Settings:
    """Those of ``session(**options)``, for a run that is opened in another way."""
    return session(**options)._settings


def stop(reason: str = "success") -> None:
    """Close the current run, and wait until it is on disk.

    The reasons ``error`` and ``failure`` give the status ``failure``, ``stopped`` gives
    ``stopped``, and any other ``success``.
    """
    stop_current(reason)


def update_memory(memory: object) -> None:
    """Store a snapshot of the agent's whole memory. Steps that start from now on point to it."""
    if scope := find_scope():
        scope.recording.update_memory(memory, scope.step_id)
    else:
        report_stray_step("update_memory")


def label(name: str, value: LabelValue | None, *, note: str = "") -> None:
    """Give the current run a label, as :meth:`Session.label` does."""
    if scope := find_scope():
        scope.recording.label(name, value, note)
    else:
        report_stray_step("label")
