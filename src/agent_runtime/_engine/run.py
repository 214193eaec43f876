"""The state that all nodes of a run share, and what a run needs from outside."""

import itertools
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, Protocol, TypeVar

from .._bundle.model import Bundle, Signature
from .._failure import Failure, describe
from .._job import Job
from .._providers import Models
from .._values import Object, export
from .checkpoint import Checkpoint
from .reuse import Pool

T = TypeVar("T")

# After this many nodes have run into a recursion limit, `on_error` no longer applies to that:
# skipping or retrying at every level of a recursion takes exponential time.
_LIMIT_HITS_TOLERATED = 100


class Tools(Protocol):
    @property
    def refs(self) -> Collection[str]: ...

    def signature(self, ref: str) -> Signature: ...

    async def call(self, ref: str, args: Object, span_id: str) -> Object: ...


class Observer(Protocol):
    def emit(self, event: Object) -> None:
        """Take an event, without changing it."""

    async def delivered(self) -> None:
        """Awaited before each call to a tool or a model."""

    def perform(self, span_id: str, call: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Make a call to a tool or a model, or stand in for it."""


class FlowRun:
    observer: Observer

    def __init__(
        self,
        bundle: Bundle,
        job: Job,
        tools: Tools,
        start: Checkpoint,
        handlers: Mapping[type, Callable[[Any, Any], Awaitable[Object]]],
    ) -> None:
        self.bundle = bundle
        self.job = job
        self.id = start.run_id
        self.tools = tools
        self.start = start
        self.handlers = handlers
        self.models = Models(job.env)
        self.pool = Pool(job.prior_outputs, job.advisory_inputs) if job.prior_outputs else None
        self.span_numbers = itertools.count(1)
        self.open_recursions = 0
        self.last_yield = time.monotonic()
        #: Until a file is read, events need not be searched for one.
        self.has_files = bool(job.files or job.resume)
        self._limit_hits = 0

    def over_limit(self, message: str) -> Failure:
        self._limit_hits += 1
        return Failure(message, fatal=self._limit_hits > _LIMIT_HITS_TOLERATED)


class Span:
    """Something with a start and an end: the flow, a node, or a call to a tool or a model."""

    __slots__ = ("_common", "_started", "id", "run")

    def __init__(self, run: FlowRun, parent: "Span | None" = None, node: str = "") -> None:
        self.run = run
        self.id = str(next(run.span_numbers))
        self._started = time.monotonic()
        self._common = {"run_id": run.id, "span_id": self.id}
        if parent:
            self._common |= {"parent_id": parent.id, "node": node}

    def emit(self, event: str, **fields: Any) -> None:
        line = {"event": event, **fields, **self._common, "ts": time.time_ns() // 1_000_000}
        self.run.observer.emit(export(line) if self.run.has_files else line)

    def finish(self, event: str, **fields: Any) -> None:
        self.emit(event, **fields, duration_ms=int((time.monotonic() - self._started) * 1000))

    def fail(self, event: str, error: BaseException, **fields: Any) -> None:
        if isinstance(error, Exception):
            self.finish(event, **fields, error=describe(error))
        else:
            self.finish(event, **fields, error="cancelled", cancelled=True)
