"""The assertions of ``tracebus check``, for tests written in Python.

For example::

    with tracebus.session() as run:
        agent("Book a table for two")

    expect(run).tool_called_with("book", guests=2).no_failures().max_tokens(5_000)
"""

import os
import warnings
from pathlib import Path
from typing import Any, Self

import msgspec

from tracebus.analysis import (
    CheckFileError,
    Subject,
    build_assertion,
    find_unrecorded,
    incompleteness,
    read_cases,
    run_cases,
)
from tracebus.programs import helpers_of
from tracebus.recorder import Session, resolve_masking
from tracebus.store import Run, load_run, printable
from tracebus.values import capture

__all__ = ["CheckFileError", "Expectations", "expect"]

# pytest then shows the line of the test, and none of this module's.
__tracebackhide__ = True


def expect(
    run: Session | Run | str | os.PathLike[str], *, allow_incomplete: bool = False
) -> "Expectations":
    """Begin a chain of assertions about a finished session, a loaded run or a run's folder.

    Raises AssertionError if the recording is damaged or unfinished, unless *allow_incomplete*.
    """
    folder = run if isinstance(run, str | os.PathLike) else getattr(run, "path", None)
    if folder is None:
        raise TypeError(
            f"expect takes a session, a Run or a run's folder, not a {type(run).__name__}. "
            "With the pytest fixture, pass tracebus_run.load()."
        )
    # Loaded afresh, since a Run holds the status that it had when it was opened.
    loaded = load_run(folder)
    expectations = Expectations(Subject(loaded, helpers_of(loaded)))
    if not allow_incomplete and (problem := incompleteness(expectations._subject)):
        if expectations._subject.run.status == "active":
            problem += "\nCall expect() after the session's block, or after tracebus.stop()."
        expectations._fail(problem)
    return expectations


class Expectations:
    """What :func:`expect` gives. Each method raises AssertionError, or returns this object.

    An argument that makes no sense raises ValueError.
    """

    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def tool_called(self, tool: str, min_times: int = 1) -> Self:
        """*tool* was called at least *min_times*. Failed calls count, and retries do not."""
        return self._assert("tool_called", tool=tool, minTimes=min_times)

    def tool_not_called(self, tool: str) -> Self:
        """No call has the name *tool*, in any letter case."""
        return self._assert("tool_not_called", tool=tool)

    def tool_called_with(self, tool: str, /, **args: object) -> Self:
        """Some call had these arguments. Any others that it had do not matter."""
        return self._assert("tool_called_with", tool=tool, args=_as_recorded(args))

    def tool_order(self, *tools: str) -> Self:
        """Calls of these tools started in this order. Other calls may come in between."""
        return self._assert("tool_order", tools=list(tools))

    def max_steps(self, count: int) -> Self:
        """The run has at most *count* steps, at all depths."""
        return self._assert("max_steps", count=count)

    def min_steps(self, count: int) -> Self:
        """The run has at least *count* steps, at all depths."""
        return self._assert("min_steps", count=count)

    def step_type_count(self, step_type: str, count: int, operator: str = "eq") -> Self:
        """The number of steps of a phase, or of the type ``llm`` or ``error``, is *count*.

        *operator* changes the comparison: ``eq``, ``lt``, ``lte``, ``gt`` or ``gte``.
        """
        return self._assert("step_type_count", stepType=step_type, count=count, operator=operator)

    def state_contains(self, key: str, value: object) -> Self:
        """The final state equals *value* at *key*, such as ``status`` or ``memory.cart.total``."""
        return self._assert("state_contains", key=key, value=_as_recorded(value))

    def state_not_contains(self, key: str, value: object) -> Self:
        """The final state has another value at *key*, or none. Fails if that value is masked."""
        return self._assert("state_not_contains", key=key, value=_as_recorded(value))

    def no_failures(self) -> Self:
        """Neither the run nor any step failed. An attempt that was retried is no failure."""
        return self._assert("no_failures")

    def max_tokens(self, count: int) -> Self:
        """At most *count* tokens went in and out. Fails if a model call reported none."""
        return self._assert("max_tokens", count=count)

    def max_cost(self, usd: float) -> Self:
        """The cost is known, and at most *usd* dollars. Needs the ``cost`` extra."""
        return self._assert("max_cost", usd=usd)

    def max_duration(self, seconds: float) -> Self:
        """The run took at most *seconds*."""
        return self._assert("max_duration", seconds=seconds)

    def passes(self, path: str | os.PathLike[str]) -> Self:
        """Every test in a YAML file passes. Raises :class:`CheckFileError` for a faulty file."""
        report = run_cases(self._subject, read_cases(Path(path)), allow_incomplete=True)
        if report.failed:
            lines = [f"{len(report.failed)} of {len(report.results)} tests failed"]
            for result in report.failed:
                lines += [f"FAIL {printable(result.name)}", *result.failures]
            self._fail("\n".join(lines))
        return self

    def _assert(self, kind: str, **params: Any) -> Self:
        failure = build_assertion(kind, params)(self._subject)
        if failure:
            self._fail(failure)
        return self

    def _fail(self, failure: str) -> None:
        raise AssertionError(f"{failure}\nSee the run: tracebus show {self._subject.run.path}")


def _as_recorded(value: object) -> Any:
    """Freeze *value*, so that a tuple, a date or a dataclass equals its recording."""
    frozen = capture(value, resolve_masking(False))
    plain = msgspec.json.decode(frozen.value)
    if frozen.shape and frozen.shape.has_lost_part():
        for path, reason in find_unrecorded(plain):
            warnings.warn(f"{path or 'The value'} could not be compared: {reason}", stacklevel=3)
    return plain
