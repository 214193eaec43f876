"""Work done again and again, and memory that keeps growing."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from tracebus.analysis._findings.finding import Finding, ids
from tracebus.analysis._loaded import LoadedRun
from tracebus.events import NOT_RECORDED
from tracebus.store import Step, canonical_json, format_duration, is_model_call, printable

_LEAST_REPEATS = 3
# A storm is this many retries among this many successive attempts at one function.
_STORMS = ((3, 3), (5, 10))
_LEAST_RISES = 5


def find_repeated_calls(loaded: LoadedRun) -> Iterator[Finding]:
    calls: dict[tuple[str, str, int], list[Step]] = defaultdict(list)
    for step in loaded.steps:
        if step.status != "retry" and (step.phase == "tool" or is_model_call(step)):
            given = canonical_json(step.input)
            if given != bytes(NOT_RECORDED):
                calls[step.phase, step.name, hash(given)].append(step)
    groups = [steps for steps in calls.values() if len(steps) >= _LEAST_REPEATS]
    repeated = {step.step_id for steps in groups for step in steps}
    for steps in sorted(groups, key=len, reverse=True):
        parents = {step.parent_id for step in steps}
        if len(parents) == len(steps) and parents <= repeated:
            continue  # The finding about their callers says it all.
        spent = sum(step.duration_ms or 0 for step in steps[1:])
        message = (
            f"{printable(steps[0].name, 80)} was called {len(steps):,} times with the input "
            f"{printable(canonical_json(steps[0].input).decode(), 80)}"
        )
        message += f"; the repeats took {format_duration(spent)}." if spent else "."
        yield Finding("repeated_calls", "warning", message, ids(steps))


def find_retry_storms(loaded: LoadedRun) -> Iterator[Finding]:
    attempts: dict[str, list[Step]] = {s.name: [] for s in loaded.steps if s.status == "retry"}
    for step in loaded.steps:
        if step.name in attempts:
            attempts[step.name].append(step)
    for name, steps in attempts.items():
        positions = [i for i, step in enumerate(steps) if step.status == "retry"]
        if any(
            last - first < window
            for count, window in _STORMS
            for first, last in zip(positions, positions[count - 1 :], strict=False)
        ):
            retries = [steps[i] for i in positions]
            message = f"{printable(name, 80)} was retried {len(retries):,} times"
            if error := retries[-1].error:
                message += f", last after {printable(error)}"
            yield Finding("retry_storm", "warning", message, ids(retries))


def find_memory_growth(loaded: LoadedRun) -> Iterator[Finding]:
    """Memory that doubled and did not level off."""
    sizes = loaded.snapshots.sizes()
    if sum(later > earlier for earlier, later in pairwise(sizes)) < _LEAST_RISES:
        return
    peak_until_halfway = max(sizes[: len(sizes) // 2])
    if sizes[-1] < max(2 * sizes[0], 1.25 * peak_until_halfway):
        return
    message = f"Memory grew from {sizes[0]:,} to {sizes[-1]:,} bytes over {len(sizes):,} snapshots"
    first = loaded.snapshots.memory(loaded.snapshots.ids[0])
    if key := _fastest_growing_key(first, loaded.final_memory()):
        message += f", mostly in {printable(key, 80)!r}"
    first_to_see = {step.snapshot_id: step for step in reversed(loaded.steps) if step.snapshot_id}
    steps = sorted(ids(list(first_to_see.values())), reverse=True)
    yield Finding("memory_growth", "warning", f"{message}.", steps)


def _fastest_growing_key(first: Any, last: Any) -> str | None:
    if not (isinstance(first, dict) and isinstance(last, dict) and last):
        return None
    growth: dict[str, int] = {
        key: len(canonical_json(value)) - len(canonical_json(first.get(key)))
        for key, value in last.items()
    }
    key = max(growth, key=growth.__getitem__)
    return key if 2 * growth[key] > sum(growth.values()) else None
