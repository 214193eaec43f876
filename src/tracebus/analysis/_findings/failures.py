"""Where a failure began."""

from collections import defaultdict
from collections.abc import Iterator

from tracebus.analysis._findings.finding import Finding, ids
from tracebus.analysis._loaded import LoadedRun
from tracebus.events import OPEN_STATUSES, ErrorInfo
from tracebus.store import Step, counted, has_failed, label, printable

_QUOTED_CHARACTERS = 200


def find_gaps(loaded: LoadedRun) -> Iterator[Finding]:
    if loaded.gaps:
        stuck = [
            step
            for step in loaded.steps
            if step.status in OPEN_STATUSES
            and not any(child.status in OPEN_STATUSES for child in step.children)
        ]
        where = f" It got as far as {label(stuck[0])}." if stuck else ""
        message = f"The recording is incomplete: {'; '.join(loaded.gaps)}.{where}"
        critical = loaded.damage or loaded.run.status != "active"
        yield Finding("incomplete", "critical" if critical else "info", message, ids(stuck))


def find_failures(loaded: LoadedRun) -> Iterator[Finding]:
    """The failure that ended the run, and then those that it survived, by kind."""
    run = loaded.run
    chain: list[Step] = []
    if run.status == "failure" or (run.status == "unknown" and loaded.roots):
        chain = _chain_from_the_top(loaded)
    if chain:
        yield _fatal(loaded, chain)
    elif run.status == "failure":
        last = sorted(loaded.steps, key=lambda step: loaded.spans[step][1])[-1:]
        after = f", after {label(last[0])}" if last else ""
        cause = run.error or run.meta.get("termination_reason") or "no error was recorded"
        message = f"The run failed outside any step{after}: {printable(cause)}"
        yield Finding("failure", "critical", message, ids(last))

    fatal = set(chain)
    others: dict[tuple[str, str], list[Step]] = defaultdict(list)
    for step in loaded.steps:
        if has_failed(step) and step not in fatal:
            cause_below = _culprit(loaded, step.children, step.error)
            if not (cause_below and has_failed(cause_below)):
                others[step.name, step.error.type if step.error else ""].append(step)
    for first, *rest in others.values():
        again = f" ({counted(len(rest), 'more time')} later)" if rest else ""
        message = f"{label(first)} failed without ending the run{again}: {_error(first)}"
        yield Finding("handled_failure", "warning", message, ids([first, *rest]))


def _chain_from_the_top(loaded: LoadedRun) -> list[Step]:
    chain: list[Step] = []
    step = _culprit(loaded, loaded.roots, loaded.run.error)
    while step:
        chain.append(step)
        step = _culprit(loaded, step.children, step.error)
    if chain and loaded.is_upstream:
        # Upstream runs have no tree, but an inner call's line comes just before its caller's.
        for earlier in reversed(loaded.steps[: loaded.steps.index(chain[-1])]):
            if not (has_failed(earlier) and _error(earlier) == _error(chain[-1])):
                break
            chain.append(earlier)
    return chain


def _culprit(loaded: LoadedRun, steps: list[Step], error: ErrorInfo | None) -> Step | None:
    """Which of *steps* led to their parent's *error*. None if the parent raised it itself."""
    by_end = sorted(steps, key=lambda step: loaded.spans[step][1])
    failed = [step for step in by_end if has_failed(step)]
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
            return step if has_failed(step) else cancelled
        cancelled = step
    return cancelled


def _is_quoted(inner: ErrorInfo, outer: ErrorInfo) -> bool:
    """A traceback names the exceptions behind it, and a flow repeats a node's message."""
    if str(inner)[:_QUOTED_CHARACTERS] in outer.traceback:
        return True
    return len(inner.message) > 3 and inner.message[:_QUOTED_CHARACTERS] in outer.message


def _fatal(loaded: LoadedRun, chain: list[Step]) -> Finding:
    origin, callers = chain[-1], chain[-2::-1]
    attempts = _earlier_attempts(loaded, origin)
    message = f"The failure began at {label(origin)}"
    if attempts:
        message += f", the last of {len(attempts) + 1:,} attempts from #{attempts[0].step_id} on"
    if callers:
        message += f", inside {label(callers[0])}"
    message += f": {_error(origin)}"
    final = loaded.run.error
    if final and str(final) != str(origin.error):
        message += f" (the run ended with {printable(final)})"
    return Finding("failure", "critical", message, ids([origin, *attempts, *callers]))


def _earlier_attempts(loaded: LoadedRun, last: Step) -> list[Step]:
    given = last.input
    attempts = []
    for step in reversed(loaded.steps[: loaded.steps.index(last)]):
        if (step.name, step.parent_id) == (last.name, last.parent_id) and step.input == given:
            if step.status != "retry":
                break
            attempts.append(step)
    return attempts[::-1]


def _error(step: Step) -> str:
    if step.status == "cancelled":
        return "it was cancelled or timed out"
    return printable(step.error or "no error was recorded")
