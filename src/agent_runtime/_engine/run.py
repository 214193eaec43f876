"""The state that all nodes of a run share, and what a run needs from outside."""

import itertools
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import anyio

from tracebus.concurrency import run_in_thread

from .._bundle.model import Bundle, Signature
from .._commuter import Commuter
from .._current_call import CallContext
from .._failure import Failure, describe
from .._files import reason
from .._job import Job
from .._providers import Models
from .._types import Question
from .._values import Object, export
from .checkpoint import Checkpoint, write_checkpoint
from .journal import Journal
from .reuse import Pool

#: Makes one attempt at a node, given its `NodeRun` and its config.
Handler = Callable[[Any, Any], Awaitable[Object]]
#: Takes an event, without changing it.
Emit = Callable[[Object], None]
#: Makes a span's call to a tool or a model, or stands in for it.
Perform = Callable[[str, Callable[[], Awaitable[Any]]], Awaitable[Any]]

# After this many nodes have run into a recursion limit, `on_error` no longer applies to that:
# skipping or retrying at every level of a recursion takes exponential time.
_LIMIT_HITS_TOLERATED = 100


class Tools(Protocol):
    refs: Collection[str]

    def signature(self, ref: str) -> Signature: ...

    async def call(self, ref: str, args: Object, context: CallContext) -> Object: ...

    def commuter_for(self, ref: str) -> Commuter | None:
        """For many calls in turn, if the tool is a plain function."""


class Waiting(Exception):
    """A node cannot finish without answers. The nodes beside it go on."""

    def __init__(self, questions: list[Question]) -> None:
        super().__init__()
        self.questions = questions


@dataclass
class FlowRun:
    bundle: Bundle
    job: Job
    tools: Tools
    state: Checkpoint  # Of the entry flow.
    handlers: Mapping[str, Handler]  # By node type.
    emit: Emit
    perform: Perform
    journal: Journal
    #: Whether `emit` and `perform` work on any thread, and never wait.
    can_leave_loop: bool

    def __post_init__(self) -> None:
        job = self.job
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

    async def save(self) -> None:
        """Write `state` to the checkpoint file, if the job has one."""
        if path := self.job.checkpoint:
            try:
                with anyio.CancelScope(shield=True):  # A finished step must not be forgotten.
                    await run_in_thread(write_checkpoint, path, self.state)
            except OSError as error:
                message = f"cannot write the checkpoint {str(path)!r}: {reason(error)}"
                raise Failure(message, fatal=True) from error


class Span:
    """Something with a start and an end: the flow, a node, or a call to a tool or a model."""

    def __init__(self, run: FlowRun, parent: "Span | None" = None, node: str = "") -> None:
        self.run = run
        self.id = str(next(run.span_numbers))
        self._started = time.monotonic()
        self._common = {"run_id": run.state.run_id, "span_id": self.id}
        if parent:
            self._common |= {"parent_id": parent.id, "node": node}

    def emit(self, event: str, **fields: Any) -> None:
        line = {"event": event, **fields, **self._common, "ts": time.time_ns() // 1_000_000}
        self.run.emit(export(line) if self.run.has_files else line)

    def finish(self, event: str, **fields: Any) -> None:
        self.emit(event, **fields, duration_ms=int((time.monotonic() - self._started) * 1000))

    def fail(self, event: str, error: BaseException, **fields: Any) -> None:
        if isinstance(error, Waiting):
            self.finish(event.replace("_error", "_paused"), **fields)
        elif isinstance(error, Exception):
            self.finish(event, **fields, error=describe(error))
        else:
            self.finish(event, **fields, error="cancelled", cancelled=True)
