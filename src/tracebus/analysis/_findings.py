"""What went wrong in a run: gaps, failures, work done again and again, and growing memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, Literal

from msgspec import Struct

from tracebus import store
from tracebus.analysis._loaded import LoadedRun
from tracebus.events import NOT_RECORDED, OPEN_STATUSES, ErrorInfo
from tracebus.values import Fingerprints, canonical_json

Kind = Literal[
    "incomplete", "failure", "handled_failure", "retry_storm", "repeated_calls", "memory_growth"
]

_QUOTED_CHARACTERS = 200

_LEAST_REPEATS = 3
# A storm is this many retries among this many successive attempts at one function.
_STORMS = ((3, 3), (5, 10))
_LEAST_RISES = 5


class Finding(Struct, frozen=True):
    """``message`` is one printable line. The first of ``step_ids`` is the step to look at."""

    kind: Kind
    severity: Literal["critical", "warning", "info"]
    message: str
    step_ids: list[int]


def find_all(loaded: LoadedRun) -> list[Finding]:
    rules = _find_gaps, _find_failures, _find_retry_storms, _find_repeats, _find_memory_growth
    return [finding for rule in rules for finding in rule(loaded)]


def _ids(steps: Iterable[store.Step]) -> list[int]:
    return [step.step_id for step in steps]


def _find_gaps(loaded: LoadedRun) -> Iterator[Finding]:
    if loaded.gaps:
        stuck = [
            step
            for step in loaded.steps
            if step.status in OPEN_STATUSES
            and not any(child.status in OPEN_STATUSES for child in step.children)
        ]
        where = f" It got as far as {store.step_reference(stuck[0])}." if stuck else ""
        message = f"The recording is incomplete: {'; '.join(loaded.gaps)}.{where}"
        critical = loaded.damage or loaded.run.status != "active"
        yield Finding("incomplete", "critical" if critical else "info", message, _ids(stuck))


def _find_failures(loaded: LoadedRun) -> Iterator[Finding]:
    """The failure that ended the run, and then those that it survived, by kind."""
    run = loaded.run
    chain: list[store.Step] = []
    if run.status == "failure" or (run.status == "unknown" and loaded.roots):
        chain = _chain_from_the_top(loaded)
    if chain:
        yield _fatal(loaded, chain)
    elif run.status == "failure":
        last = sorted(loaded.steps, key=lambda step: loaded.spans[step][1])[-1:]
        after = f", after {store.step_reference(last[0])}" if last else ""
        cause = run.error or run.meta.get("termination_reason") or "no error was recorded"
        message = f"The run failed outside any step{after}: {store.printable(cause)}"
        yield Finding("failure", "critical", message, _ids(last))

    fatal = set(chain)
    others: dict[tuple[str, str], list[store.Step]] = defaultdict(list)
    for step in loaded.steps:
        if store.has_failed(step) and step not in fatal:
            cause_below = _culprit(loaded, step.children, step.error)
            if not (cause_below and store.has_failed(cause_below)):
                others[step.name, step.error.type if step.error else ""].append(step)
    for first, *rest in others.values():
        again = f" ({store.counted(len(rest), 'more time')} later)" if rest else ""
        message = (
            f"{store.step_reference(first)} failed without ending the run{again}: {_error(first)}"
        )
        yield Finding("handled_failure", "warning", message, _ids([first, *rest]))


def _chain_from_the_top(loaded: LoadedRun) -> list[store.Step]:
    chain: list[store.Step] = []
    step = _culprit(loaded, loaded.roots, loaded.run.error)
    while step:
        chain.append(step)
        step = _culprit(loaded, step.children, step.error)
    if chain and loaded.is_upstream:
        # Upstream runs have no tree, but an inner call's line comes just before its caller's.
        for earlier in reversed(loaded.steps[: loaded.steps.index(chain[-1])]):
            if not (store.has_failed(earlier) and _error(earlier) == _error(chain[-1])):
                break
            chain.append(earlier)
    return chain


def _culprit(
    loaded: LoadedRun, steps: list[store.Step], error: ErrorInfo | None
) -> store.Step | None:
    """Which of *steps* led to their parent's *error*. None if the parent raised it itself."""
    by_end = sorted(steps, key=lambda step: loaded.spans[step][1])
    failed = [step for step in by_end if store.has_failed(step)]
    if error:
        for step in reversed(failed):
            if step.error and str(step.error) == str(error):
                return step
        for step in failed if "Group" in error.type else reversed(failed):
            if step.error and _is_quoted(step.error, error):
                return step
    # Otherwise the last one, if nothing went well after it. A timeout leaves it cancelled.
    cancelled = None
    for step in reversed(by_end):
        if step.status != "cancelled":
            return step if store.has_failed(step) else cancelled
        cancelled = step
    return cancelled


def _is_quoted(inner: ErrorInfo, outer: ErrorInfo) -> bool:
    """A traceback names the exceptions behind it, and a flow repeats a node's message."""
    if str(inner)[:_QUOTED_CHARACTERS] in outer.traceback:
        return True
    return len(inner.message) > 3 and inner.message[:_QUOTED_CHARACTERS] in outer.message


def _fatal(loaded: LoadedRun, chain: list[store.Step]) -> Finding:
    origin, callers = chain[-1], chain[-2::-1]
    attempts = _earlier_attempts(loaded, origin)
    message = f"The failure began at {store.step_reference(origin)}"
    if attempts:
        message += f", the last of {len(attempts) + 1:,} attempts from #{attempts[0].step_id} on"
    if callers:
        message += f", inside {store.step_reference(callers[0])}"
    message += f": {_error(origin)}"
    final = loaded.run.error
    if final and str(final) != str(origin.error):
        message += f" (the run ended with {store.printable(final)})"
    return Finding("failure", "critical", message, _ids([origin, *attempts, *callers]))


def _earlier_attempts(loaded: LoadedRun, last: store.Step) -> list[store.Step]:
    fingerprints = Fingerprints()
    given = fingerprints.of(*store.stored_tree(last, "input"))
    attempts = []
    for step in reversed(loaded.steps[: loaded.steps.index(last)]):
        is_alike = (step.name, step.parent_id) == (last.name, last.parent_id)
        if is_alike and fingerprints.of(*store.stored_tree(step, "input")) == given:
            if step.status != "retry":
                break
            attempts.append(step)
    return attempts[::-1]


def _error(step: store.Step) -> str:
    if step.status == "cancelled":
        return "it was cancelled or timed out"
    return store.printable(step.error or "no error was recorded")


def _find_repeats(loaded: LoadedRun) -> Iterator[Finding]:
    calls: dict[tuple[str, str, int], list[store.Step]] = defaultdict(list)
    fingerprints = Fingerprints()
    for step in loaded.steps:
        if step.status != "retry" and (step.phase == "tool" or store.is_model_call(step)):
            given = fingerprints.of(*store.stored_tree(step, "input"))
            if given != hash(bytes(NOT_RECORDED)):
                calls[step.phase, step.name, given].append(step)
    groups = [steps for steps in calls.values() if len(steps) >= _LEAST_REPEATS]
    repeated = {step.step_id for steps in groups for step in steps}
    for steps in sorted(groups, key=len, reverse=True):
        parents = {step.parent_id for step in steps}
        if len(parents) == len(steps) and parents <= repeated:
            continue  # The finding about their callers says it all.
        spent = sum(step.duration_ms or 0 for step in steps[1:])
        message = (
            f"{store.printable(steps[0].name, 80)} was called {len(steps):,} times with the input "
            f"{store.printable(canonical_json(steps[0].input).decode(), 80)}"
        )
        message += f"; the repeats took {store.format_duration(spent)}." if spent else "."
        yield Finding("repeated_calls", "warning", message, _ids(steps))


def _find_retry_storms(loaded: LoadedRun) -> Iterator[Finding]:
    attempts: dict[str, list[store.Step]] = {
        s.name: [] for s in loaded.steps if s.status == "retry"
    }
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
            message = f"{store.printable(name, 80)} was retried {len(retries):,} times"
            if error := retries[-1].error:
                message += f", last after {store.printable(error)}"
            yield Finding("retry_storm", "warning", message, _ids(retries))


def _find_memory_growth(loaded: LoadedRun) -> Iterator[Finding]:
    """Memory that doubled and did not level off."""
    sizes = [size for _, size in loaded.memory_digests.values()]
    if sum(later > earlier for earlier, later in pairwise(sizes)) < _LEAST_RISES:
        return
    peak_until_halfway = max(sizes[: len(sizes) // 2])
    if sizes[-1] < max(2 * sizes[0], 1.25 * peak_until_halfway):
        return
    message = f"Memory grew from {sizes[0]:,} to {sizes[-1]:,} bytes over {len(sizes):,} snapshots"
    first, last = loaded.memory(loaded.snapshot_ids[0]), loaded.memory(loaded.last_snapshot)
    if key := _fastest_growing_key(first, last):
        message += f", mostly in {store.printable(key, 80)!r}"
    first_to_see = {step.snapshot_id: step for step in reversed(loaded.steps) if step.snapshot_id}
    steps = sorted(_ids(first_to_see.values()), reverse=True)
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
