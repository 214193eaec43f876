"""Gemini's Interactions API. Its first version called the steps of a reply ``outputs``."""

from typing import Any

from tracebus.events import Usage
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
from tracebus.models._fields import (
    as_list,
    count_at,
    error_text,
    first_at,
    list_at,
    parsed,
    text_at,
    value_at,
)
from tracebus.models._merging import Json, ReplyAssembler, joined, merge, overwrite

_FINISH_REASONS = {
    "completed": "stop",
    "requires_action": "tool_call",
    "incomplete": "length",
    "failed": "error",
    "in_progress": "",
    "queued": "",
}
_MEDIA = ("image", "audio", "video", "document")
_LABELS = frozenset({"type", "id", "call_id", "name", "server_name", "mime_type", "signature"})


def is_reply(value: Any) -> bool:
    has_steps = isinstance(first_at(value, "steps", "outputs"), list)
    counted = count_at(value, "usage", "total_input_tokens")
    return text_at(value, "object") == "interaction" or bool(has_steps and counted)


def read(interaction: Any) -> ModelOutput:
    steps = list_at(interaction, "steps") or list_at(interaction, "outputs")
    steps = [step for step in steps if text_at(step, "type") not in ("user_input", "system_input")]
    parts = [part for step in steps for part in read_step(step) or [OtherPart(step)]]
    status = text_at(interaction, "status")
    failure = error_text(value_at(interaction, "error"))
    if status == "failed" and not failure:
        reported = filter(None, map(error_text, list_at(interaction, "errors")))
        failure = next(reported, "The interaction has the status failed.")
    return ModelOutput(
        [assistant_message(parts, _FINISH_REASONS.get(status, status))],
        text_at(interaction, "model") or None,
        _read_usage(value_at(interaction, "usage"), text_at(interaction, "service_tier")),
        "gcp.gemini",
        text_at(interaction, "id") or None,
        failure,
    )


def read_step(step: Any) -> list[Part] | None:
    kind = text_at(step, "type")
    if kind in ("model_output", "user_input", "system_input"):
        blocks = as_list(value_at(step, "content"))
        return [read_part(block) or OtherPart(block) for block in blocks] or [TextPart("")]
    part = read_part(step)
    return [part] if part else None


def read_part(block: Any) -> Part | None:
    kind = text_at(block, "type")
    name = text_at(block, "name") or kind.rpartition("_")[0]
    if kind == "text" and isinstance(value_at(block, "text"), str):
        return TextPart(text_at(block, "text"), list_at(block, "annotations"))
    if kind == "thought":
        text = "".join(text_at(each, "text") for each in list_at(block, "summary"))
        return ReasoningPart(text, value_at(block, "signature"))
    if kind.endswith("_call"):
        arguments, call_id = parsed(value_at(block, "arguments")), text_at(block, "id") or None
        return ToolCallPart(name, arguments, call_id, hosted=kind != "function_call")
    if kind.endswith("_result") and (call_id := text_at(block, "call_id")):
        failed = value_at(block, "is_error") is True
        return ToolResultPart(value_at(block, "result"), call_id, name, failed)
    data, uri = text_at(block, "data"), text_at(block, "uri")
    if kind in _MEDIA and (data or uri):
        return MediaPart(kind, text_at(block, "mime_type"), data, uri)
    return None


def _read_usage(counts: Any, tier: str) -> Usage | None:
    thoughts = count_at(counts, "total_thought_tokens")
    usage = Usage(
        count_at(counts, "total_input_tokens") + count_at(counts, "total_tool_use_tokens"),
        count_at(counts, "total_output_tokens") + thoughts,
        cached_tokens=count_at(counts, "total_cached_tokens"),
        reasoning_tokens=thoughts,
    )
    if not usage.total_tokens:
        return None

    def of_modality(side: str, modality: str) -> int:
        shares = list_at(counts, f"{side}_tokens_by_modality")
        return sum(count_at(s, "tokens") for s in shares if text_at(s, "modality") == modality)

    tools = list_at(counts, "grounding_tool_count")
    uses = {text_at(tool, "type"): count_at(tool, "count") for tool in tools}
    return billed(
        usage,
        tier=special_tier(tier),
        input_audio_tokens=max(of_modality("input", "audio") - of_modality("cached", "audio"), 0),
        output_audio_tokens=of_modality("output", "audio"),
        output_image_tokens=of_modality("output", "image"),
        web_searches=uses.pop("google_search", 0),
        other_tool_uses=sum(uses.values()),
    )


class InteractionAssembler(ReplyAssembler):
    def __init__(self) -> None:
        self._interaction: Json = {"object": "interaction"}
        self._steps: dict[object, Json] = {}

    def add(self, event: Json) -> None:
        kind = event.get("event_type", "")
        if kind in ("step.start", "content.start"):
            self._steps[event.get("index")] = dict(event.get("step") or event["content"])
        elif kind in ("step.delta", "content.delta"):
            step = self._steps.setdefault(event.get("index"), {"type": "model_output"})
            _add_delta(step, event["delta"])
        overwrite(self._interaction, event.get("interaction") or {})
        for key in ("status", "usage", "error"):
            if event.get(key):
                self._interaction[key] = event[key]
        if running_total := value_at(event, "metadata", "total_usage"):
            self._interaction["usage"] = running_total
        self.ended |= kind in ("interaction.completed", "interaction.complete")

    def reply(self) -> Json:
        steps = joined(list(self._steps.values()))
        for step in steps:
            if isinstance(step.get("arguments"), str):
                step["arguments"] = parsed(step["arguments"]) or {}
        return self._interaction | {"steps": list_at(self._interaction, "steps") or steps}


def _add_delta(step: Json, delta: Json) -> None:
    kind = delta.pop("type", "")
    if kind == "thought_summary":
        _add_block(step, "summary", delta["content"])
    elif step.get("type") != "model_output":
        merge(step, delta, _LABELS)
    else:
        block_type = "text" if kind.startswith("text") else kind  # Annotations belong to the text.
        _add_block(step, "content", {"type": block_type, **delta})


def _add_block(step: Json, key: str, block: Json) -> None:
    blocks = step[key] = step.get(key) or []
    if blocks and blocks[-1].get("type") == block.get("type") == "text":
        merge(blocks[-1], block, _LABELS)
    else:
        blocks.append(block)
