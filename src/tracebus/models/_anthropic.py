"""Anthropic's Messages API, also as Bedrock and Vertex serve it."""

from typing import Any

from msgspec.structs import replace

from tracebus.events import Usage
from tracebus.models._billing import billed, charges_of, special_tier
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
from tracebus.models._fields import (
    count_at,
    error_text,
    first_at,
    list_at,
    parsed,
    text_at,
    value_at,
)
from tracebus.models._merging import Json, ReplyAssembler, grow, joined, merge, overwrite

FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_call",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
# Passes that are billed, and left out of the message's own counts.
_FURTHER_PASSES = ("compaction", "advisor_message")


def is_reply(value: Any) -> bool:
    return text_at(value, "type") == "message" and isinstance(value_at(value, "content"), list)


def read(message: Any) -> ModelOutput:
    parts = [read_part(block) or OtherPart(block) for block in list_at(message, "content")]
    reason = text_at(message, "stop_reason")
    return ModelOutput(
        [assistant_message(parts, FINISH_REASONS.get(reason, reason))],
        text_at(message, "model") or None,
        read_usage(value_at(message, "usage")),
        "anthropic",
        text_at(message, "id") or None,
        error_text(value_at(message, "error")),
    )


def read_part(block: Any) -> Part | None:
    """Also reads a flow's blocks, which have the tool's name under ``tool``."""
    kind = text_at(block, "type")
    if kind == "text" and isinstance(value_at(block, "text"), str):
        return TextPart(text_at(block, "text"), list_at(block, "citations"))
    if kind in ("thinking", "redacted_thinking") and not list_at(block, "thinking"):
        return ReasoningPart(text_at(block, "thinking"), first_at(block, "signature", "data"))
    name = text_at(block, "name") or text_at(block, "tool")
    if kind.endswith("tool_use"):
        server = text_at(block, "server_name")
        name = f"{server}.{name}" if server else name
        call_id = text_at(block, "id") or None
        return ToolCallPart(name, value_at(block, "input"), call_id, hosted=kind != "tool_use")
    if kind.endswith("tool_result"):
        result = value_at(block, "content")
        failed = value_at(block, "is_error") is True or text_at(result, "type").endswith("_error")
        call_id = text_at(block, "tool_use_id") or text_at(block, "id") or None
        return ToolResultPart(result, call_id, name, failed)
    source = value_at(block, "source")
    if kind in ("image", "document") and text_at(source, "type") in ("base64", "url", "file"):
        address = text_at(source, "url") or text_at(source, "file_id")
        return MediaPart(kind, text_at(source, "media_type"), text_at(source, "data"), address)
    return None


def read_usage(counts: Any) -> Usage | None:
    if counts is None:
        return None
    searches = count_at(counts, "server_tool_use", "web_search_requests")
    usage = billed(_read_pass(counts), web_searches=searches)
    for each in list_at(counts, "iterations"):
        if text_at(each, "type") in _FURTHER_PASSES:
            # Each pass is priced apart: by its own model, and by its own length.
            further = billed(_read_pass(each), model=text_at(each, "model"))
            usage = replace(usage + further, charges=charges_of(usage) + charges_of(further))
    tier = special_tier(text_at(counts, "speed")) or special_tier(text_at(counts, "service_tier"))
    return billed(usage, tier=tier or ("us" if text_at(counts, "inference_geo") == "us" else ""))


def _read_pass(counts: Any) -> Usage:
    """Anthropic's input count leaves out the tokens that were read from or written to the cache."""
    cached = count_at(counts, "cache_read_input_tokens")
    written = count_at(counts, "cache_creation_input_tokens")
    usage = Usage(
        count_at(counts, "input_tokens") + cached + written,
        count_at(counts, "output_tokens"),
        cached,
        written,
        count_at(counts, "output_tokens_details", "thinking_tokens"),
    )
    for_an_hour = count_at(counts, "cache_creation", "ephemeral_1h_input_tokens")
    return billed(usage, cache_write_1h_tokens=for_an_hour)


class MessageAssembler(ReplyAssembler):
    def __init__(self) -> None:
        self._message: Json = {"type": "message", "role": "assistant"}
        self._blocks: dict[object, Json] = {}

    def add(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._add_delta(event.get("index"), event["delta"])
        elif kind == "content_block_start":
            self._blocks[event.get("index")] = dict(event["content_block"])
        elif kind == "message_start":
            overwrite(self._message, event["message"])
        elif kind == "message_delta":
            self.ended = True
            overwrite(self._message, event, left_out=("type", "delta", "usage"))
            overwrite(self._message, event.get("delta") or {})
            if event.get("usage"):  # Running totals, of which it may leave some out.
                self._message["usage"] = self._message.get("usage") or {}
                overwrite(self._message["usage"], event["usage"])
        elif kind == "message_stop":
            self.ended = True
        elif event.get("error"):
            self._message["error"] = event["error"]

    def _add_delta(self, index: object, delta: Json) -> None:
        block = self._blocks.get(index)
        if block is None:
            block = self._blocks[index] = {"type": "text"}
        if type(delta.get("text")) is str:
            grow(block, "text", delta["text"])
        elif delta.pop("type", None) == "citations_delta":
            merge(block, {"citations": [delta["citation"]]})
        else:
            merge(block, delta)

    def reply(self) -> Json:
        blocks = joined(list(self._blocks.values()))
        for block in blocks:
            if arguments := block.pop("partial_json", None):
                block["input"] = parsed(arguments)
        return self._message | {"content": list_at(self._message, "content") + blocks}
