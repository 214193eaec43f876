"""Gemini's generateContent: in camelCase on the wire, and in snake_case from google-genai."""

import re
from functools import cache
from typing import Any

from tracebus.events import Usage
from tracebus.models._billing import billed, special_tier
from tracebus.models._conversation import (
    ChatMessage,
    MediaPart,
    ModelOutput,
    OtherPart,
    Part,
    ReasoningPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    assistant_message,
    modality_of,
)
from tracebus.models._fields import (
    as_list,
    count_at,
    error_text,
    first_at,
    list_at,
    members_but,
    text_at,
    value_at,
)
from tracebus.models._merging import Json, ReplyAssembler, grow, joined, overwrite

_FINISH_REASONS = {"max_tokens": "length", "finish_reason_unspecified": ""}
_FILTERED = re.compile("safety|recitation|blocklist|prohibited|spii|model_armor")
_PATH_STEP = re.compile(r"\.([^.\[]+)|\[(\d{1,6})\]|\['([^']*)'\]")
_TEXT_MEMBERS = frozenset({"text", "thought", "thoughtSignature", "thought_signature"})


@cache
def _camel_case(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name)


def member(value: Any, name: str) -> Any:
    """*name* is in snake_case, and is found in either spelling."""
    return first_at(value, _camel_case(name), name)


def _text(value: Any, name: str) -> str:
    found = member(value, name)
    return str.__str__(found) if isinstance(found, str) else ""  # The client has enums of text.


def _count(value: Any, name: str) -> int:
    return count_at(value, _camel_case(name)) or count_at(value, name)


def is_reply(value: Any) -> bool:
    return (
        bool(
            any(
                member(each, "content") or _text(each, "finish_reason")
                for each in _candidates(value)
            )
            or _count(member(value, "usage_metadata"), "prompt_token_count")
            or _text(member(value, "prompt_feedback"), "block_reason")
        )
        and first_at(value, "embedding", "embeddings") is None
    )


def _candidates(response: Any) -> list[Any]:
    return sorted(list_at(response, "candidates"), key=lambda each: count_at(each, "index"))


def read(response: Any) -> ModelOutput:
    choices = [_read_candidate(candidate) for candidate in _candidates(response)]
    if _text(member(response, "prompt_feedback"), "block_reason"):
        choices = choices or [assistant_message([], "content_filter")]
    return ModelOutput(
        choices,
        _text(response, "model_version") or None,
        read_usage(member(response, "usage_metadata"), _searches(response)),
        "gcp.gemini",
        _text(response, "response_id") or None,
        error_text(value_at(response, "error")),
    )


def _read_candidate(candidate: Any) -> ChatMessage:
    blocks = list_at(candidate, "content", "parts")
    parts = [read_part(block) or OtherPart(block) for block in blocks]
    if queries := _queries(candidate):
        parts.insert(0, ToolCallPart("google_search", {"queries": queries}, hosted=True))
    reason = _text(candidate, "finish_reason").lower()
    reason = "content_filter" if _FILTERED.search(reason) else _FINISH_REASONS.get(reason, reason)
    return assistant_message(parts, reason)


def read_part(block: Any) -> Part | None:
    if (call := member(block, "function_call")) is not None:
        arguments = value_at(call, "args") or {}
        return ToolCallPart(text_at(call, "name"), arguments, text_at(call, "id") or None)
    if (result := member(block, "function_response")) is not None:
        call_id = text_at(result, "id") or None
        return ToolResultPart(value_at(result, "response"), call_id, text_at(result, "name"))
    for call_key, result_key in (
        ("executable_code", "code_execution_result"),
        ("tool_call", "tool_response"),
    ):
        call, result = member(block, call_key), member(block, result_key)
        if hosted := call or result:
            name = _text(hosted, "tool_type").lower() or "code_execution"
            details, call_id = members_but(hosted, ("id",)), text_at(hosted, "id") or None
            if call:
                return ToolCallPart(name, details, call_id, hosted=True)
            return ToolResultPart(details, call_id, name)
    file = member(block, "inline_data") or member(block, "file_data")
    data, uri = _text(file, "data"), _text(file, "file_uri")
    if data or uri:
        media_type = _text(file, "mime_type")
        return MediaPart(modality_of(media_type), media_type, data, uri)
    if not isinstance(text := value_at(block, "text"), str):
        return None
    if value_at(block, "thought"):
        return ReasoningPart(text, member(block, "thought_signature"))
    return TextPart(text)


def _queries(candidate: Any) -> list[Any]:
    return as_list(member(member(candidate, "grounding_metadata"), "web_search_queries"))


def _searches(response: Any) -> int:
    """Before Gemini 3, a prompt that searched was billed once, however many queries it made."""
    queries = sum(len(_queries(candidate)) for candidate in _candidates(response))
    by_prompt = re.search(r"gemini-[12]\b", _text(response, "model_version"))
    return min(queries, 1) if by_prompt else queries


def read_usage(counts: Any, searches: int = 0) -> Usage | None:
    thoughts = _count(counts, "thoughts_token_count")
    usage = Usage(
        _count(counts, "prompt_token_count") + _count(counts, "tool_use_prompt_token_count"),
        _count(counts, "candidates_token_count") + thoughts,
        cached_tokens=_count(counts, "cached_content_token_count"),
        reasoning_tokens=thoughts,
    )
    if not usage.total_tokens:  # Vertex sends the member with no counts until the last chunk.
        return None

    def of_modality(side: str, modality: str) -> int:
        shares = as_list(member(counts, f"{side}_tokens_details"))
        return sum(_count(s, "token_count") for s in shares if _text(s, "modality") == modality)

    return billed(
        usage,
        tier=special_tier(_text(counts, "service_tier") or _text(counts, "traffic_type")),
        input_audio_tokens=max(of_modality("prompt", "AUDIO") - of_modality("cache", "AUDIO"), 0),
        output_audio_tokens=of_modality("candidates", "AUDIO"),
        output_image_tokens=of_modality("candidates", "IMAGE"),
        web_searches=searches,
    )


class CandidatesAssembler(ReplyAssembler):
    def __init__(self) -> None:
        self._response: Json = {}
        self._candidates: dict[int, Json] = {}
        self._unfinished_call: Json | None = None

    def add(self, chunk: Json) -> None:
        counts = {key: chunk.pop(key, None) for key in ("usageMetadata", "usage_metadata")}
        overwrite(self._response, chunk, left_out=("candidates", "sdk_http_response"))
        for key, latest in counts.items():
            if latest:
                overwrite(self._response.setdefault(key, {}), latest)
        self.ended |= "blockReason" in (chunk.get("promptFeedback") or ())
        for piece in chunk.get("candidates") or ():
            index = count_at(piece, "index")
            if index not in self._candidates:
                self._candidates[index] = {"content": {"role": "model", "parts": []}}
            candidate = self._candidates[index]
            overwrite(candidate, piece, left_out=("content",))
            self.ended |= bool(piece.get("finishReason") or piece.get("finish_reason"))
            for part in (piece.get("content") or {}).get("parts") or ():
                self._add_part(candidate["content"]["parts"], part)

    def _add_part(self, parts: list[Json], part: Json) -> None:
        follows_text = parts and _is_text(part) and _is_text(parts[-1])
        if follows_text and bool(part.get("thought")) == bool(parts[-1].get("thought")):
            grow(parts[-1], "text", str(part.pop("text")))
            parts[-1].update(part)
            return
        call = member(part, "function_call")
        if call is None or self._unfinished_call is None:
            parts.append(part)
        if call is not None:
            self._add_arguments(call)

    def _add_arguments(self, piece: Json) -> None:
        """Vertex can stream a call's arguments, as values with their JSON paths."""
        call = self._unfinished_call or piece
        self._unfinished_call = call if member(piece, "will_continue") else None
        for argument in member(piece, "partial_args") or ():
            call["args"] = call.get("args") or {}
            value = member(argument, "string_value")
            for name in ("number_value", "bool_value"):
                value = member(argument, name) if value is None else value
            _put(call["args"], _text(argument, "json_path"), value)
        for key in ("partialArgs", "partial_args", "willContinue", "will_continue"):
            call.pop(key, None)

    def reply(self) -> Json:
        candidates = [self._candidates[index] for index in sorted(self._candidates)]
        return self._response | {"candidates": joined(candidates)}


def _is_text(part: Json) -> bool:
    return part.get("text") is not None and _TEXT_MEMBERS.issuperset(part)


def _put(holder: Any, path: str, value: Any) -> None:
    """Set the value at a path such as ``$.stops[0].city``. A text that is there grows."""
    steps = [int(index) if index else a or b for a, index, b in _PATH_STEP.findall(path)]
    for position, step in enumerate(steps, 1):
        if isinstance(step, int):
            holder.extend([None] * (step + 1 - len(holder)))
        earlier = holder[step] if isinstance(step, int) else holder.get(step)
        if position == len(steps):
            holder[step] = earlier + value if isinstance(earlier, str) else value
        elif earlier is None:
            holder[step] = [] if isinstance(steps[position], int) else {}
        holder = holder[step]
