"""A run read into memory once, with the facts that diff, check and analyse all need."""

import codecs
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from tracebus.events import Usage
from tracebus.runs import _format
from tracebus.runs._format import RunFolderError
from tracebus.runs._run import Run
from tracebus.runs._step import Step, build_tree, walk
from tracebus.runs.prices import Cost, total_cost
from tracebus.runs.text import printable

OPEN_STATUSES = ("running", "unfinished")
# set_status takes any text, and these all mean the same.
_FAILED_STATUSES = ("failure", "error", "failed")

canonical_json = msgspec.json.Encoder(order="sorted").encode


def has_failed(step: Step) -> bool:
    return step.status in _FAILED_STATUSES


def is_model_call(step: Step) -> bool:
    """A ``reason`` step may also be a block of the agent's own, which calls no model itself."""
    if step.model or step.usage:
        return True
    output = step.output if step.phase == "reason" else None
    return isinstance(output, dict) and ("text" in output or "response" in output)


def label(step: Step) -> str:
    title = step.name if step.name == step.phase else f"{step.phase} {step.name}"
    return f"#{step.step_id} {printable(title, 80)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Totals:
    """``unmetered_calls`` counts the model calls that reported no tokens: their cost is unknown."""

    steps: int
    duration_ms: float | None
    usage: Usage
    cost: Cost
    unmetered_calls: int

    def record(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "duration_ms": self.duration_ms,
            "tokens": self.usage.total_tokens,
            "usage": msgspec.to_builtins(self.usage),
            "cost": self.cost.record(),
            "unmetered_calls": self.unmetered_calls,
        }


class LoadedRun:
    """``steps`` are in starting order. ``gaps`` says why they may not be the whole story."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.is_upstream = "format_version" not in run.meta
        self.steps = sorted(run.steps(), key=lambda step: step.step_id)
        self.roots = build_tree(self.steps)
        self._unreadable_lines = list(run.unreadable_lines)

    @cached_property
    def gaps(self) -> list[str]:
        return self.damage + self._unfinished()

    @cached_property
    def damage(self) -> list[str]:
        """The gaps that are faults of the files, and say nothing about the agent."""
        found = []
        if lines := self._unreadable_lines:
            shown = ", ".join(map(str, lines[:10])) + (", ..." if len(lines) > 10 else "")
            found.append(f"steps.jsonl has unreadable lines ({shown})")
        elif problem := self._miscount():
            found.append(problem)
        if self.run.meta.get("truncated"):
            found.append("it is truncated: not everything could be stored")
        # The upstream SDK's branches leave their snapshots behind.
        wanted = set() if self.is_upstream else {step.snapshot_id or "" for step in self.steps}
        if missing := wanted.difference(self.snapshot_ids, [""]):
            found.append(f"the memory snapshot {printable(min(missing))} is missing")
        return found

    @cached_property
    def snapshot_ids(self) -> list[str]:
        """Oldest first, including those that no step points to."""
        folder = self.run.path / _format.SNAPSHOTS
        try:
            names = [name for name in os.listdir(folder) if name.endswith(".json")]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise RunFolderError(f"{folder} cannot be listed: {error.strerror}.") from error
        ids = (name.removesuffix(".json") for name in names if name.startswith(("snap_", "step_")))
        return sorted(ids, key=lambda name: (len(name), name))

    def final_memory(self) -> Any:
        return self.run.memory(self.snapshot_ids[-1]) if self.snapshot_ids else None

    @cached_property
    def spans(self) -> dict[Step, tuple[float, float]]:
        """Each step's start and end in seconds. An open step lasts until the last known moment."""
        spans = {}
        start = 0.0
        origin = next((step.start_time for step in self.steps if step.start_time), None)
        for step in self.steps:
            if step.start_time and origin:
                start = (step.start_time - origin).total_seconds()
            spans[step] = (start, start + (step.duration_ms or 0) / 1000)
        latest = max((end for _, end in spans.values()), default=0.0)
        if origin and self.run.end_time:
            latest = max(latest, (self.run.end_time - origin).total_seconds())
        for step in self.steps:
            if step.status in OPEN_STATUSES:
                spans[step] = (spans[step][0], latest)
        return spans

    @cached_property
    def duration_ms(self) -> float | None:
        """Of a run with no end time, as far as its steps tell."""
        if self.run.duration_ms is not None:
            return self.run.duration_ms
        times = [step.start_time for step in self.steps if step.start_time]
        if not times:
            return None
        first = min(start for start, _ in self.spans.values())
        if self.run.start_time:
            first = min(first, (self.run.start_time - times[0]).total_seconds())
        return (max(end for _, end in self.spans.values()) - first) * 1000

    @cached_property
    def usage(self) -> Usage:
        usages = (msgspec.structs.astuple(step.usage) for step in self.steps if step.usage)
        return Usage(*map(sum, zip(*usages, strict=True)))

    @cached_property
    def unmetered_calls(self) -> list[Step]:
        """Model calls that answered without a token count, such as a stream that asked for none."""
        accounted: set[Step] = set()
        found = []
        for step, _ in reversed(list(walk(self.roots))):
            if step.usage or not accounted.isdisjoint(step.children):
                accounted.add(step)
            elif step.status == "success" and is_model_call(step):
                accounted.add(step)
                found.append(step)
        return found[::-1]

    @cached_property
    def totals(self) -> Totals:
        unpriced = {step.model or "unknown" for step in self.unmetered_calls}
        cost = total_cost(self.steps) + Cost(unknown_models=tuple(unpriced))
        return Totals(
            len(self.steps), self.duration_ms, self.usage, cost, len(self.unmetered_calls)
        )

    def _miscount(self) -> str | None:
        if self.run.status in ("active", "killed"):
            return None
        ended = sum(step.status not in OPEN_STATUSES for step in self.steps)
        promised = self.run.meta.get("step_count")
        if not isinstance(promised, int):
            return "steps.jsonl ends in half a line" if self._count_lines() > ended else None
        if ended < promised or (ended > promised and not self.is_upstream):
            return f"meta.json counts {counted(promised, 'step')}, but steps.jsonl holds {ended:,}"
        return None

    def _count_lines(self) -> int:
        path = _format.file_inside(self.run.path, _format.STEPS)
        lines = path.read_bytes().split(b"\n") if path.is_file() else []
        return sum(bool(line.removeprefix(codecs.BOM_UTF8).strip()) for line in lines)

    def _unfinished(self) -> list[str]:
        if self.run.status == "killed":
            return ["its process died before the run ended"]
        if self.run.status == "active":
            return ["it has not ended: it is still running, or acp.stop() was never called"]
        still_open = [step for step in self.steps if step.status in OPEN_STATUSES]
        return [f"{label(still_open[-1])} never ended"] if still_open else []
