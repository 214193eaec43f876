"""Events as OTLP spans, with the attributes of both the GenAI and OpenInference conventions.

A run is a trace with one root span, and each finished step is a span. Nothing here does I/O.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tracebus.events import EMPTY, FAILED_STATUSES, ErrorInfo, RunFinished, StepFinished
from tracebus.sinks._origins import EventsByRun, Origin, SeenRun
from tracebus.sinks._otlp.model_calls import ModelCall, is_model_call

_ERROR_STATUSES = frozenset({*FAILED_STATUSES, "retry", "killed", "unfinished"})
_VALUE_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}
_TOOL_VALUE_KEYS = ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result")
_SAMPLED = 1

_encode = msgspec.json.encode
_decode = msgspec.json.decode


class SpanEncoder:
    """Without *content*, spans hold no input, output, metadata or error text."""

    def __init__(self, resource: dict[str, str], *, content: bool, value_limit: int) -> None:
        self._resource = resource
        self._content = content
        self._value_limit = value_limit

    def encode(self, by_run: EventsByRun) -> tuple[bytes, int]:
        """Return the body of a request, and the number of spans in it."""
        request = ExportTraceServiceRequest()
        count = 0
        for run, events in by_run.items():
            group, ids = request.resource_spans.add(), _Ids(run.origin)
            _add(group.resource, {"host.name": run.origin.host, **self._resource})
            _add(group.resource, {"process.pid": run.origin.pid})
            spans = group.scope_spans.add(scope={"name": "tracebus"}).spans
            for event in events:
                if type(event) is StepFinished:
                    self._fill_step(spans.add(), event, ids)
                elif type(event) is RunFinished:
                    self._fill_root(spans.add(), event, run, ids)
            count += len(spans)
        return request.SerializeToString(), count

    def _fill_step(self, span: Span, step: StepFinished, ids: "_Ids") -> None:
        kind = _kind(step)
        span.MergeFromString(_common_fields(kind, step.name, step.phase, step.status, step.source))
        span.trace_id, span.span_id = ids.trace, ids.of_step(step.step_id)
        span.parent_span_id = ids.root if step.parent_id is None else ids.of_step(step.parent_id)
        span.start_time_unix_nano = start = _nanoseconds(step.start_time)
        span.end_time_unix_nano = start + max(0, round(step.duration_ms * 1000)) * 1000
        _add(span, {"tracebus.run.id": step.run_id, "tracebus.step.id": step.step_id})
        if kind == "model":
            self._add_model_call(span, step)
        self._add_outcome(span, step.status, step.error)
        if self._content:
            self._add_content(span, step, kind)

    def _add_model_call(self, span: Span, step: StepFinished) -> None:
        call = ModelCall(step, self._value_limit, failed=step.status in _ERROR_STATUSES)
        span.name, span.kind = call.span_name(), Span.SPAN_KIND_CLIENT
        span.MergeFromString(_prepared(*call.model_attributes().items()))
        _add(span, call.reply_attributes())
        _add_list(span, "gen_ai.response.finish_reasons", call.finish_reasons())
        if self._content:
            self._add_messages(span, "gen_ai.input.messages", call.input_messages())
            self._add_messages(span, "gen_ai.output.messages", call.output_messages())

    def _fill_root(self, span: Span, end: RunFinished, run: SeenRun, ids: "_Ids") -> None:
        name = self._resource["service.name"]
        span.name, span.kind = f"invoke_agent {name}", Span.SPAN_KIND_INTERNAL
        span.trace_id, span.span_id, span.flags = ids.trace, ids.root, _SAMPLED
        span.start_time_unix_nano = _nanoseconds(run.start_time)
        span.end_time_unix_nano = _nanoseconds(max(end.time, run.start_time))
        texts = {
            "openinference.span.kind": "AGENT",
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": name,
            "gen_ai.agent.version": run.started.agent_version if run.started else None,
            "tracebus.llm": run.started.llm if run.started else None,
            "tracebus.run.id": end.run_id,
            "tracebus.status": end.status,
            "tracebus.source": end.source,
            "tracebus.termination_reason": end.reason if self._content else None,
        }
        _add(span, texts)
        if run.started:
            _add_list(span, "tag.tags", run.started.tags)
        if run.started and self._content:
            self._add_metadata(span, run.started.metadata_json)
        for label, value in run.labels.items():
            if value is not None and (self._content or not isinstance(value, str)):
                attribute = span.attributes.add(key=f"tracebus.label.{label}")
                setattr(attribute.value, _VALUE_FIELDS[type(value)], value)
        self._add_outcome(span, end.status, end.error)

    def _add_outcome(self, span: Span, status: str, error: ErrorInfo | None) -> None:
        if status == "success":
            span.status.code = Status.STATUS_CODE_OK
        elif status in _ERROR_STATUSES:
            span.status.code = Status.STATUS_CODE_ERROR
            _add(span, {"error.type": (error and error.type) or status})
        if not error:
            return
        texts = {"exception.type": error.type}
        if self._content:
            texts["exception.message"] = error.message[: self._value_limit]
            texts["exception.stacktrace"] = error.traceback[: self._value_limit]
        if status in _ERROR_STATUSES:
            span.status.message = str(error)[: self._value_limit] if self._content else error.type
        event = span.events.add(name="exception", time_unix_nano=span.end_time_unix_nano)
        _add(event, texts)

    def _add_content(self, span: Span, step: StepFinished, kind: str) -> None:
        arguments, result = _TOOL_VALUE_KEYS if kind == "tool" else (None, None)
        self._add_value(span, "input", step.input_json, also_as=arguments)
        self._add_value(span, "output", step.output_json, also_as=result)
        self._add_metadata(span, step.metadata_json)

    def _add_value(self, span: Span, side: str, value: Raw, also_as: str | None) -> None:
        text = str(value, "utf-8")
        if text == "null":
            return
        is_json = text[0] != '"'
        if not is_json:
            text = _decode(value)
        if len(text) > self._value_limit:
            _add(span, {f"tracebus.{side}.cut_from": len(text)})
            text, is_json = text[: self._value_limit], False
        mime_type = "application/json" if is_json else "text/plain"
        span.MergeFromString(_prepared((f"{side}.mime_type", mime_type)))
        for key in filter(None, (f"{side}.value", also_as)):
            span.attributes.add(key=key).value.string_value = text

    def _add_metadata(self, span: Span, metadata: Raw) -> None:
        if len(metadata) > self._value_limit:  # Cut short, it would not be JSON.
            _add(span, {"tracebus.metadata.cut_from": len(metadata)})
        elif len(metadata) > len(EMPTY):
            _add(span, {"metadata": str(metadata, "utf-8")})

    def _add_messages(self, span: Span, key: str, messages: list[dict[str, Any]]) -> None:
        text = _encode(messages).decode()
        if messages and len(text) <= self._value_limit:
            _add(span, {key: text})


class _Ids:
    """Derived from a run's origin, so that they are the same on every sending."""

    def __init__(self, origin: Origin) -> None:
        digest = hashlib.sha256(_encode(msgspec.structs.astuple(origin))).digest()
        # Some backends want span ids to differ across traces, so each trace counts from its own
        # base. Bit 62 keeps an id from being zero, which means no span.
        self._base = int.from_bytes(digest[16:24]) >> 2 | 1 << 62
        self.root = self.of_step(-1)
        self.trace = digest[:16]

    def of_step(self, step_id: int) -> bytes:
        return ((self._base + step_id) % 2**64).to_bytes(8)


def _kind(step: StepFinished) -> str:
    if step.phase == "tool":
        return "tool"
    if is_model_call(step):
        return "model"
    return "flow" if step.source == "flow" and "bundle" in _metadata(step) else "other"


def _metadata(step: StepFinished) -> dict[str, object]:
    metadata = step.metadata
    return metadata if isinstance(metadata, dict) else {}


# Merging a prepared span is several times quicker than setting its fields one by one.
@lru_cache(maxsize=1024)
def _common_fields(kind: str, name: str, phase: str, status: str, source: str) -> bytes:
    span = Span(name=name or phase, kind=Span.SPAN_KIND_INTERNAL, flags=_SAMPLED)
    texts: dict[str, str | None] = {
        "openinference.span.kind": "CHAIN",
        "tracebus.step.name": name,
        "tracebus.phase": phase,
        "tracebus.status": status,
        "tracebus.source": source,
    }
    if kind == "tool":
        span.name = f"execute_tool {name}"
        texts["openinference.span.kind"], texts["gen_ai.operation.name"] = "TOOL", "execute_tool"
        texts["tool.name"] = texts["gen_ai.tool.name"] = name
    elif kind == "model":
        del texts["openinference.span.kind"]  # It depends on the operation.
    elif kind == "flow":
        span.name = f"invoke_workflow {name}"
        texts["gen_ai.operation.name"], texts["gen_ai.workflow.name"] = "invoke_workflow", name
    _add(span, texts)
    return span.SerializeToString()


@lru_cache(maxsize=1024)
def _prepared(*attributes: tuple[str, str | int | None]) -> bytes:
    """For attributes that many spans have alike."""
    span = Span()
    _add(span, dict(attributes))
    return span.SerializeToString()


def _add(holder: Span | Span.Event | Resource, attributes: Mapping[str, str | int | None]) -> None:
    """Leaves out None, an empty text, and a number that OTLP cannot hold."""
    add = holder.attributes.add
    for key, value in attributes.items():
        if value and isinstance(value, str):
            add(key=key).value.string_value = value
        elif isinstance(value, int) and 0 <= value < 2**63:
            add(key=key).value.int_value = value


def _add_list(span: Span, key: str, texts: Sequence[str]) -> None:
    if texts:
        values = span.attributes.add(key=key).value.array_value.values
        for text in texts:
            values.add(string_value=text)


def _nanoseconds(seconds: float) -> int:
    """Rounded as a run folder rounds it, so a stored run gives the same spans as a live one."""
    fraction, whole = math.modf(seconds)
    return (int(whole) * 10**6 + round(fraction * 1e6)) * 1000
