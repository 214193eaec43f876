"""LangChain's AI messages and their chunks."""

from typing import Any

from tracebus.events import Usage
from tracebus.models import _anthropic, _openai_chat
from tracebus.models._billing import billed, special_tier
from tracebus.models._conversation import (
    ModelOutput,
    OtherPart,
    Part,
    ReasoningPart,
    assistant_message,
)
from tracebus.models._fields import as_list, count_at, list_at, text_at, value_at
from tracebus.models._merging import Json, ReplyAssembler, joined, merge, overwrite

_FINISH_REASONS = _anthropic.FINISH_REASONS | {"tool_calls": "tool_call"}
# These blocks repeat the message's `tool_calls`.
_CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "function_call", "input_json_delta")
_LABELS = frozenset({"type", "id", "name"})


def is_reply(value: Any) -> bool:
    return text_at(value, "type") in ("ai", "AIMessageChunk")


def read(message: Any) -> ModelOutput:
    blocks = as_list(value_at(message, "content"))
    parts = [_read_part(block) for block in blocks if text_at(block, "type") not in _CALL_BLOCKS]
    calls = list_at(message, "tool_call_chunks") or list_at(message, "tool_calls")
    parts += map(_openai_chat.read_tool_call, calls)
    about = value_at(message, "response_metadata")
    reason = (text_at(about, "finish_reason") or text_at(about, "stop_reason")).lower()
    return ModelOutput(
        [assistant_message(parts, _FINISH_REASONS.get(reason, reason))],
        text_at(about, "model_name") or text_at(about, "model") or None,
        langchain_usage(message),
        text_at(about, "model_provider") or None,
    )


def _read_part(block: Any) -> Part:
    if text_at(block, "type") == "reasoning":
        summary = "\n\n".join(text_at(each, "text") for each in list_at(block, "summary"))
        return ReasoningPart(text_at(block, "reasoning") or summary)
    return _openai_chat.read_part(block) or _anthropic.read_part(block) or OtherPart(block)


def langchain_usage(message: Any) -> Usage | None:
    counts = value_at(message, "usage_metadata")
    if counts is None:
        return None
    given, made = value_at(counts, "input_token_details"), value_at(counts, "output_token_details")
    # On a special tier, LangChain puts the tier's name before these two counts.
    tier = special_tier(text_at(message, "response_metadata", "service_tier"))
    for_an_hour = count_at(given, "ephemeral_1h_input_tokens")
    usage = Usage(
        count_at(counts, "input_tokens"),
        count_at(counts, "output_tokens"),
        count_at(given, "cache_read") or count_at(given, f"{tier}_cache_read"),
        count_at(given, "cache_creation")
        or count_at(given, "ephemeral_5m_input_tokens") + for_an_hour,
        count_at(made, "reasoning") or count_at(made, f"{tier}_reasoning"),
    )
    return billed(usage, tier=tier, cache_write_1h_tokens=for_an_hour)


class AIMessageAssembler(ReplyAssembler):
    ended = True  # Not every model's chunks say where they end.

    def __init__(self) -> None:
        self._blocks: list[Json] = []
        self._calls: dict[object, Json] = {}
        self._about: Json = {}
        self._counts: Json = {}

    def add(self, chunk: Json) -> None:
        overwrite(self._about, chunk.get("response_metadata") or {})
        _add_counts(self._counts, chunk.get("usage_metadata") or {})  # Each chunk has a share.
        for block in as_list(chunk.get("content")):
            block = {"type": "text", "text": block} if isinstance(block, str) else block
            last = self._blocks[-1] if self._blocks else None
            if last and all(last.get(key) == block.get(key) for key in ("type", "index")):
                merge(last, block, _LABELS)
            else:
                self._blocks.append(block)
        for piece in chunk.get("tool_call_chunks") or chunk.get("tool_calls") or ():
            key = object() if piece.get("index") is None else piece["index"]
            merge(self._calls.setdefault(key, {}), piece, _LABELS)

    def reply(self) -> Json:
        return {
            "type": "ai",
            "content": joined(self._blocks),
            "tool_calls": joined(list(self._calls.values())),
            "response_metadata": self._about,
            "usage_metadata": self._counts or None,
        }


def _add_counts(total: Json, share: Json) -> None:
    for key, count in share.items():
        if isinstance(count, dict):
            _add_counts(total.setdefault(key, {}), count)
        elif isinstance(count, int):
            total[key] = total.get(key, 0) + count
