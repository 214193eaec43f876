"""Amazon Bedrock's Converse API."""

from typing import Any

from tracebus.events import Usage
from tracebus.models._anthropic import FINISH_REASONS
from tracebus.models._billing import billed, special_tier
from tracebus.models._conversation import (
    MediaPart,
    ModelOutput,
    OtherPart,
    Part,
    ReasoningPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    assistant_message,
)
from tracebus.models._fields import count_at, error_text, list_at, parsed, text_at, value_at
from tracebus.models._merging import Json, ReplyAssembler, joined, merge, overwrite

EVENTS = frozenset({"messageStart", "contentBlockStart", "contentBlockDelta", "messageStop"})

_FINISH_REASONS = FINISH_REASONS | {
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
}


def is_reply(value: Any) -> bool:
    return isinstance(value_at(value, "output", "message", "content"), list)


def read(response: Any) -> ModelOutput:
    blocks = list_at(response, "output", "message", "content")
    parts = [read_part(block) or OtherPart(block) for block in blocks]
    reason = text_at(response, "stopReason")
    return ModelOutput(
        [assistant_message(parts, _FINISH_REASONS.get(reason, reason))],
        text_at(response, "trace", "promptRouter", "invokedModelId") or None,
        _read_usage(response),
        "aws.bedrock",
        failure=error_text(value_at(response, "error")),
    )


def read_part(block: Any) -> Part | None:
    if isinstance(text := value_at(block, "text"), str):
        return TextPart(text)
    if cited := value_at(block, "citationsContent"):
        text = "".join(text_at(each, "text") for each in list_at(cited, "content"))
        return TextPart(text, list_at(cited, "citations"))
    if reasoning := value_at(block, "reasoningContent"):
        signature = value_at(reasoning, "reasoningText", "signature")
        signature = signature or value_at(reasoning, "redactedContent")
        return ReasoningPart(text_at(reasoning, "reasoningText", "text"), signature)
    if call := value_at(block, "toolUse"):
        call_id, hosted = text_at(call, "toolUseId"), text_at(call, "type") == "server_tool_use"
        return ToolCallPart(text_at(call, "name"), value_at(call, "input"), call_id or None, hosted)
    if result := value_at(block, "toolResult"):
        call_id, failed = text_at(result, "toolUseId"), text_at(result, "status") == "error"
        return ToolResultPart(value_at(result, "content"), call_id or None, failed=failed)
    for modality in ("image", "video", "audio"):
        media = value_at(block, modality)
        data, uri = text_at(media, "source", "bytes"), text_at(media, "source", "s3Location", "uri")
        if data or uri:
            return MediaPart(modality, f"{modality}/{text_at(media, 'format')}", data, uri)
    return None


def _read_usage(response: Any) -> Usage | None:
    """The input count leaves out the tokens that were read from or written to the cache."""
    counts = value_at(response, "usage")
    if counts is None:
        return None
    cached = count_at(counts, "cacheReadInputTokens")
    written = count_at(counts, "cacheWriteInputTokens")
    given = count_at(counts, "inputTokens") + cached + written
    for_an_hour = [each for each in list_at(counts, "cacheDetails") if text_at(each, "ttl") == "1h"]
    tier = special_tier(text_at(response, "serviceTier", "type"))
    return billed(
        Usage(given, count_at(counts, "outputTokens"), cached, written),
        tier=tier or special_tier(text_at(response, "performanceConfig", "latency")),
        cache_write_1h_tokens=sum(count_at(each, "inputTokens") for each in for_an_hour),
    )


class ConverseAssembler(ReplyAssembler):
    """Each event has one member, which is named after its kind."""

    def __init__(self) -> None:
        self._response: Json = {}
        self._blocks: dict[object, Json] = {}

    def add(self, event: Json) -> None:
        for kind, details in event.items():
            if kind in ("contentBlockStart", "contentBlockDelta"):
                block = self._blocks.setdefault(details.get("contentBlockIndex"), {})
                _add_delta(block, details.get("start") or details.get("delta") or {})
            elif kind in ("messageStop", "metadata"):
                overwrite(self._response, details, left_out=("p",))  # That is padding.
                self.ended |= kind == "metadata"
            elif kind == "error":
                self._response["error"] = details

    def reply(self) -> Json:
        blocks = joined(list(self._blocks.values()))
        for block in blocks:
            if isinstance(call := block.get("toolUse"), dict):
                call["input"] = parsed(call.get("input")) or {}
            if isinstance(cited := block.get("citationsContent"), dict):
                cited["content"] = [{"text": block.pop("text", "")}]
        return {"output": {"message": {"role": "assistant", "content": blocks}}} | self._response


def _add_delta(block: Json, delta: Json) -> None:
    if "citation" in delta:
        delta = {"citationsContent": {"citations": [delta["citation"]]}}
    elif "reasoningContent" in delta and "redactedContent" not in delta["reasoningContent"]:
        delta = {"reasoningContent": {"reasoningText": delta["reasoningContent"]}}
    elif isinstance(delta.get("toolResult"), list):
        delta = {"toolResult": {"content": delta["toolResult"]}}
    merge(block, delta)
