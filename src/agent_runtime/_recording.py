"""Translating either engine's events into steps on the bus, and its calls into the recorder's.

Every event that comes here has a `span_id`; the reader works them out for the Go binary.
"""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from tracebus.events import Charge, ErrorInfo, Usage
from tracebus.recorder import Call, InterceptorError, OpenStep, Scope, active_interceptor, aperform

from ._failure import Failure, describe
from ._job import Job
from ._providers.exchange import ModelReply
from ._tools import Toolbox, tool_output
from ._types import RunPaused
from ._values import Object

_ENVELOPE = frozenset({"event", "ts", "run_id", "span_id", "parent_id", "node"})
_CALL_DETAILS = ("node", "attempt", "repair")
# What a step keeps of its events: notices are not stored, and a reader needs these.
_KEPT = {
    "node_start": ("type", "item_index", "branch_name", "fp"),
    "node_done": ("reused", "engine_duration_ms"),
    "tool_start": _CALL_DETAILS,
    "llm_request": _CALL_DETAILS,
    "llm_response": ("tool_calls", "engine_duration_ms"),
    "router_branch": ("chosen_target", "condition"),
    "map_start": ("item_count",),
    "loop_start": ("item_count",),
    "loop_queue_extended": ("item_count",),
    "subflow_start": ("flow",),
    "unpaired_events": ("unpaired_events",),
}
# The phase of the step that an event starts, and the keys of its name and its input.
_STARTS = {
    "node_start": ("act", "node", "inputs"),
    "tool_start": ("tool", "tool", "args"),
    "llm_request": ("reason", "model", "inputs"),
}

_NO_NOTICES = frozenset(
    {"flow_done", "flow_error", "flow_paused", "unpaired_events", "llm_token", "llm_restart"}
)

_Error = BaseException | ErrorInfo


@dataclass(slots=True, eq=False)
class _OpenSpan:
    """A span that has started, with its step."""

    id: str
    step: OpenStep
    parent: "_OpenSpan | None"
    children: "dict[_OpenSpan, None]" = field(default_factory=dict)
    #: Why a call failed. Its step stays open until the node says whether it will retry.
    error: _Error | None = None
    input: object = None
    #: The arguments that were converted for a tool, as the flow sent them.
    unconverted: Object = field(default_factory=dict)
    charges: tuple[Charge, ...] = ()


class FlowSteps:
    """The steps of one run of a flow."""

    def __init__(self, scope: Scope, job: Job, tools: Toolbox) -> None:
        self._tools = tools
        self._scope = scope
        self._job = job
        # Steps are only made for a folder, a sink, a watcher or an interceptor.
        self._is_observed = bool(scope.watchers or active_interceptor())
        self._flow: _OpenSpan | None = None
        self._open: dict[str, _OpenSpan] = {}
        #: Whether the run's durability makes the flow wait until finished steps are written.
        self.waits = scope.recording.waits_for_steps

    def add(self, event: Object) -> None:
        kind = event["event"]
        if kind in _STARTS:
            wanted = self._is_observed or self._scope.recording.channel.has_receivers
            span = self._start(event) if wanted else None
        else:
            span = self._open.get(event["span_id"])
        if span is None:
            if kind == "flow_start":
                self._open[event["span_id"]] = self._root(event)
            return
        step = span.step
        for key in _KEPT.get(kind, ()):
            if key in event:
                step.metadata[key] = event[key]

        if kind in _STARTS or kind in _NO_NOTICES:
            return
        if kind == "node_paused":
            self._paused(span, None)
        elif kind == "node_done" and event.get("error"):
            step.output, step.metadata["skipped"] = {}, True
            self._finish(span, "failure", _info(event))
        elif kind in ("node_done", "tool_done", "tool_paused", "llm_response"):
            step.output = event.get("output") or {}
            if kind == "llm_response":
                step.usage = replace(msgspec.convert(event, Usage), charges=span.charges)
            self._finish(span, "success", None)
        elif kind in ("node_error", "tool_error", "llm_error"):
            self._failed(span, event)
        elif kind == "node_retry":
            self._retried(span, event)
        else:
            if kind == "builtin_tool_used":
                step.metadata.setdefault("hosted_tools", []).append(event.get("tool"))
            step.notice(kind, {key: event[key] for key in event if key not in _ENVELOPE})

    async def perform(self, span_id: str, run: Callable[[], Awaitable[Any]]) -> Any:
        """Make a tool or model call inside its span's step, unless an interceptor answers it."""
        span = self._open.get(span_id)
        if span is None:
            return await run()
        step, given, is_model = span.step, span.input, span.step.phase == "reason"
        call = Call("model" if is_model else "tool", step.name, given, source="flow", step=step)
        call.unconverted = span.unconverted
        ran = False

        def run_for_real() -> Awaitable[Any]:
            nonlocal ran
            ran = True
            return run()

        try:
            result = await aperform(call, run_for_real)
            if not ran:
                result = _model_reply(result, step) if is_model else tool_output(result)
        except Exception as error:
            # The step keeps a failure's cause. Its text, which a model may be shown, goes beside.
            span.error = (isinstance(error, Failure) and error.__cause__) or error
            record = step.record
            if record and isinstance(error, Failure) and not record.failure_text:
                record.failure_text = step.recording.text(str(error))
            if ran or not record or isinstance(error, InterceptorError):
                raise
            cause = None if isinstance(error, Failure) else error
            raise Failure(record.failure_text or describe(error)) from cause
        if is_model:
            span.charges = result.charges
        if is_model and step.record:
            step.record.result = step.recording.capture(msgspec.to_builtins(result))
        return result

    async def written(self) -> None:
        await self._root().step.written()

    async def close(self, outcome: Object | BaseException) -> None:
        root = self._root()
        if isinstance(outcome, RunPaused):
            root.step.output = {"questions": outcome.questions}
            self._paused(root, outcome)
        elif isinstance(outcome, BaseException):
            status = "failure" if isinstance(outcome, Exception) else "cancelled"
            self._finish(root, status, outcome)
        else:
            root.step.output = outcome
            self._finish(root, "success", None)
        await self.written()

    def _root(self, start: Object | None = None) -> _OpenSpan:
        """Return the flow's own step. A run that is refused gets one too, to show why."""
        if self._flow is None:
            job = self._job
            start = start or {"inputs": job.inputs}
            name = start.get("bundle") or os.path.basename(job.bundle)
            step = OpenStep(self._scope, "act", name, start.get("inputs") or {}, source="flow")
            run_id = start.get("run_id") if job.resume else job.run_id
            step.metadata = {"bundle": job.bundle, "flow": start.get("flow"), "run_id": run_id}
            self._flow = _OpenSpan(start.get("span_id", ""), step.start(), None)
        return self._flow

    def _start(self, event: Object) -> _OpenSpan:
        phase, name_key, input_key = _STARTS[event["event"]]
        span_id, given = event["span_id"], event.get(input_key, {})
        parent = self._open.get(event.get("parent_id", "")) or self._root()
        name, unconverted = event.get(name_key, ""), {}
        if phase == "tool":
            sent, given = given, self._tools.arguments_for(name, given, span_id)
            if given is not sent:
                unconverted = {k: sent[k] for k in sent if type(sent[k]) is not type(given[k])}
        step = OpenStep(parent.step, phase, name, given, source="flow")
        step.model = event.get("model")
        if event.get("reused"):
            step.metadata["from_journal"] = True
        span = _OpenSpan(span_id, step.start(), parent, input=given, unconverted=unconverted)
        self._open[span_id] = span
        parent.children[span] = None
        return span

    def _paused(self, span: _OpenSpan, pause: RunPaused | None) -> None:
        span.step.metadata["control_flow"] = True
        self._finish(span, "cancelled", pause)

    def _failed(self, span: _OpenSpan, event: Object) -> None:
        error = span.error or _info(event)
        node_type = span.parent and span.parent.step.metadata.get("type")
        if event.get("cancelled"):
            self._finish(span, "cancelled", None)
        elif event["event"] == "llm_error" or (span.step.phase, node_type) == ("tool", "tool_call"):
            span.error = error
        else:
            self._finish(span, "failure", error)

    def _retried(self, node: _OpenSpan, event: Object) -> None:
        """Turn the call that failed into the retry step, or add one if no call did."""
        own = node.step.metadata.get("type") in ("tool_call", "prompt", "router")
        attempts = list(node.children) if own else []
        if not attempts:
            step = OpenStep(node.step, "retry", event.get("node", ""), {}, source="flow")
            attempts = [_OpenSpan("", step.start(), None)]
        for attempt in attempts:
            attempt.step.phase = "retry"
            attempt.step.metadata["attempt"] = event.get("attempt", 0)
            attempt.step.metadata["max_attempts"] = event.get("max_retries", 0) + 1
            self._finish(attempt, "retry", attempt.error or _info(event))

    def _finish(self, span: _OpenSpan, status: str, error: _Error | None) -> None:
        for child in list(span.children):
            # The Go binary never reports the end of a request that failed.
            unreported = child.step.phase == "reason" and status == "failure"
            cause = child.error or (error if unreported else None)
            self._finish(child, "failure" if cause else "cancelled", cause)
        self._open.pop(span.id, None)
        if span.parent:
            del span.parent.children[span]
        span.step.finish(status, error, wait=False)


def _model_reply(answer: object, step: OpenStep) -> ModelReply:
    if isinstance(answer, str):
        return ModelReply(answer, tool_calls=[], truncated=False, usage={})
    if "overrides" in step.metadata:
        from tracebus.replayer import ReplayError

        raise ReplayError(f"The override for a flow's model call must be text, not {answer!r}.")
    return msgspec.convert(answer, ModelReply)


def _info(event: Object) -> ErrorInfo:
    return ErrorInfo("RunError", event.get("error", ""), "agent_runtime")
