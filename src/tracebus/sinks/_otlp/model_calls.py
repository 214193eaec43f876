"""What the span of a model call says, in the terms of the GenAI and OpenInference conventions."""

import contextlib
from typing import Any

import msgspec
from msgspec import Raw

from tracebus import models
from tracebus.events import StepFinished, Usage
from tracebus.store import CallHeader

Json = dict[str, Any]
Attributes = dict[str, str | int | None]

_TEXT_TYPES = {
    models.TextPart: "text",
    models.ReasoningPart: "reasoning",
    models.RefusalPart: "refusal",
}

_decode_header = msgspec.json.Decoder(CallHeader).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode


def is_model_call(step: StepFinished) -> bool:
    """A ``reason`` step may also be a block of the agent's own, which calls no model itself."""
    if step.model or step.usage or (step.phase == "reason" and step.source == "ecp"):
        return True
    return _decode_header(step.replay_json).kind == "model"


class ModelCall:
    """An input or output of over *value_limit* bytes is not read into messages."""

    def __init__(self, step: StepFinished, value_limit: int, *, failed: bool) -> None:
        self._step = step
        self._failed = failed
        self._value_limit = value_limit
        self._header = _decode_header(step.replay_json)
        metadata = step.metadata
        self._metadata: Json = metadata if isinstance(metadata, dict) else {}
        output = step.output if len(step.output_json) <= value_limit else None
        self._output = models.read_output(output, self._metadata)
        self._requested_model = self._find_requested_model()
        wire_format = models.format_named(step.name)
        self._operation = wire_format.operation if wire_format else "chat"

    def _find_requested_model(self) -> str | None:
        if self._step.source == "flow":
            return self._step.model
        with contextlib.suppress(KeyError, msgspec.ValidationError):
            arguments = _decode_members(self._step.input_json)  # The messages stay undecoded.
            if "model" not in arguments:
                arguments = _decode_members(arguments[self._header.keywords or "kwargs"])
            return msgspec.json.decode(arguments["model"], type=str)
        return self._noted("requested_model")

    def _noted(self, key: str) -> str | None:
        value = self._metadata.get(key)
        return value if isinstance(value, str) else None

    def span_name(self) -> str:
        return f"{self._operation} {self._requested_model or self._step.model or self._step.name}"

    def model_attributes(self) -> Attributes:
        step = self._step
        provider = self._noted("provider") if models.format_named(step.name) else None
        if step.usage and step.usage.charges:
            provider = provider or step.usage.charges[0].provider
        provider = provider or self._output.provider or models.maker_of(step.model or "")
        return {
            "openinference.span.kind": "EMBEDDING" if self._operation == "embeddings" else "LLM",
            "gen_ai.operation.name": self._operation,
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": self._requested_model,
            "gen_ai.response.model": self._output.model or (None if self._failed else step.model),
            "llm.model_name": step.model,
        }

    def reply_attributes(self) -> Attributes:
        usage = self._step.usage
        return {"gen_ai.response.id": self._output.id, **(_token_counts(usage) if usage else {})}

    def finish_reasons(self) -> list[str]:
        reasons = [choice.finish_reason for choice in self._output.choices]
        return [reason for reason in reasons or [self._noted("finish_reason")] if reason]

    def input_messages(self) -> list[Json]:
        if len(self._step.input_json) > self._value_limit:
            return []
        given = self._step.input
        messages = models.read_input(self._header.arguments(given) or given).messages
        return [_message(message) for message in messages]

    def output_messages(self) -> list[Json]:
        if self._operation == "embeddings":
            return []
        said = [choice for choice in self._output.choices if choice.parts or choice.finish_reason]
        return [_message(each) | {"finish_reason": self._finish_reason(each)} for each in said]

    def _finish_reason(self, choice: models.ChatMessage) -> str:
        """The conventions require one, also of a step that holds only a text."""
        if choice.finish_reason:
            return choice.finish_reason
        if self._failed or (self._step.usage and self._step.usage.incomplete):
            return "error"
        return "tool_call" if "tool_calls" in self._output.summary() else "stop"


def _message(message: models.ChatMessage) -> Json:
    parts = [part for part in map(_part, message.parts) if part]
    return {"role": message.role, "parts": parts} | ({"name": message.name} if message.name else {})


def _part(part: models.Part) -> Json | None:
    """A file's bytes, and the members of an unknown part, are only in the span's whole values."""
    if isinstance(part, models.ToolCallPart):
        named = {"id": part.id, "name": part.name}
        if part.hosted:
            details = {"type": part.name, "arguments": part.arguments}
            return {"type": "server_tool_call", **named, "server_tool_call": details}
        return {"type": "tool_call", **named, "arguments": part.arguments}
    if isinstance(part, models.ToolResultPart):
        return {"type": "tool_call_response", "id": part.id, "response": part.result}
    if isinstance(part, models.MediaPart):
        if part.uri:
            return {"type": "uri", "modality": part.modality, "uri": part.uri}
        return {"type": part.modality}
    if isinstance(part, models.OtherPart):
        is_block = isinstance(part.value, dict)
        return {"type": str(part.value.get("type", "unknown"))} if is_block else None
    return {"type": _TEXT_TYPES[type(part)], "content": part.text} if part.text else None


def _token_counts(usage: Usage) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "llm.token_count.prompt": usage.input_tokens,
        "llm.token_count.completion": usage.output_tokens,
        "llm.token_count.total": usage.total_tokens,
        "llm.token_count.prompt_details.cache_read": usage.cached_tokens or None,
        "llm.token_count.prompt_details.cache_write": usage.cache_write_tokens or None,
        "llm.token_count.completion_details.reasoning": usage.reasoning_tokens or None,
        "tracebus.usage": "incomplete" if usage.incomplete else None,
    }
