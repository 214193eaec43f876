"""OpenAI's Responses API."""

from collections import defaultdict
from typing import Any

from tracebus.events import Usage
from tracebus.models._billing import billed, special_tier
from tracebus.models._conversation import (
    MediaPart,
    ModelOutput,
    OtherPart,
    Part,
    ReasoningPart,
    RefusalPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    assistant_message,
    media_at,
)
from tracebus.models._fields import (
    as_list,
    count_at,
    error_text,
    first_at,
    list_at,
    members_but,
    parsed,
    text_at,
    value_at,
)
from tracebus.models._merging import Json, ReplyAssembler, joined, overwrite

_FINISH_REASONS = {"completed": "stop", "failed": "error", "max_output_tokens": "length"}
_UNFINISHED = ("queued", "in_progress")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_RESULT_MEMBERS = ("output", "outputs", "result", "results", "tools", "error")
_NO_ARGUMENTS = frozenset({
    "type", "id", "call_id", "status", "container_id", "created_by", "caller", "environment",
    "execution", "pending_safety_checks", *_RESULT_MEMBERS,
})  # fmt: skip
# Their fees depend on sessions and sizes that a reply does not tell.
_TOOLS_WITH_OTHER_FEES = ("code_interpreter_call", "image_generation_call", "x_search_call")

# For each event that adds text: the item's type, and the member that grows. If that member is a
# list, also the type of its blocks and their member that grows.
_GROWING = {
    "response.output_text.delta": ("message", "content", "output_text", "text"),
    "response.refusal.delta": ("message", "content", "refusal", "refusal"),
    "response.reasoning_text.delta": ("reasoning", "content", "reasoning_text", "text"),
    "response.reasoning_summary_text.delta": ("reasoning", "summary", "summary_text", "text"),
    "response.function_call_arguments.delta": ("function_call", "arguments", "", ""),
    "response.custom_tool_call_input.delta": ("custom_tool_call", "input", "", ""),
    "response.mcp_call_arguments.delta": ("mcp_call", "arguments", "", ""),
    "response.code_interpreter_call_code.delta": ("code_interpreter_call", "code", "", ""),
}


def is_reply(value: Any) -> bool:
    return text_at(value, "object") in ("response", "response.compaction")


def read(response: Any) -> ModelOutput:
    items = list_at(response, "output")
    parts = [part for item in items for part in read_item(item) or [OtherPart(item)]]
    answered = {part.id for part in parts if isinstance(part, ToolResultPart) and part.id}
    for part in parts:
        if isinstance(part, ToolCallPart) and part.id in answered:
            part.hosted = True
    status = text_at(response, "status")
    reason = text_at(response, "incomplete_details", "reason") or status
    reason = "" if reason in _UNFINISHED else _FINISH_REASONS.get(reason, reason)
    failure = error_text(value_at(response, "error"))
    return ModelOutput(
        [assistant_message(parts, reason)],
        text_at(response, "model") or None,
        _read_usage(response, items),
        "openai",
        text_at(response, "id") or None,
        failure or ("The response has the status failed." if status == "failed" else None),
    )


def read_item(item: Any) -> list[Part] | None:
    kind, call_id = text_at(item, "type"), text_at(item, "call_id") or None
    if kind == "message":
        blocks = as_list(value_at(item, "content"))
        return [read_part(block) or OtherPart(block) for block in blocks] or [TextPart("")]
    if kind == "reasoning":
        blocks = list_at(item, "content") or list_at(item, "summary")
        text = "\n\n".join(text_at(block, "text") for block in blocks) or text_at(item, kind)
        return [ReasoningPart(text, value_at(item, "encrypted_content"))]
    if kind in ("function_call", "custom_tool_call"):
        arguments = parsed(first_at(item, "arguments", "input"))
        return [ToolCallPart(text_at(item, "name"), arguments, call_id)]
    if kind.endswith("_output"):
        return [ToolResultPart(first_at(item, *_RESULT_MEMBERS), call_id or text_at(item, "id"))]
    return _read_built_in_call(item, kind, call_id) if kind.endswith("_call") else None


def _read_built_in_call(item: Any, kind: str, call_id: str | None) -> list[Part]:
    """One with a ``call_id``, such as a computer's or a shell's, waits for the caller's output."""
    in_container = text_at(item, "environment", "type").startswith("container")
    hosted = not call_id or in_container or text_at(item, "execution") == "server"
    name, arguments = kind.removesuffix("_call"), members_but(item, _NO_ARGUMENTS)
    if kind == "mcp_call":
        name = f"{text_at(item, 'server_label')}.{text_at(item, 'name')}"
        arguments = parsed(value_at(item, "arguments"))
    call_id = call_id or text_at(item, "id") or None
    parts: list[Part] = [ToolCallPart(name, arguments, call_id, hosted)]
    failed = bool(value_at(item, "error")) or text_at(item, "status") == "failed"
    result = first_at(item, *_RESULT_MEMBERS)
    if kind == "image_generation_call" and (image := text_at(item, "result")):
        parts.append(MediaPart("image", f"image/{text_at(item, 'output_format') or 'png'}", image))
    elif hosted and (failed or result is not None):
        parts.append(ToolResultPart(result, call_id, name, failed))
    return parts


def read_part(block: Any) -> Part | None:
    if isinstance(block, str):
        return TextPart(block)
    kind = text_at(block, "type")
    if kind in ("output_text", "input_text"):
        return TextPart(text_at(block, "text"), list_at(block, "annotations"))
    if kind == "refusal":
        return RefusalPart(text_at(block, "refusal"))
    if kind in ("input_image", "input_file"):
        address = first_at(block, "image_url", "file_data", "file_url", "file_id")
        if isinstance(address, str):
            return media_at("image" if kind == "input_image" else "document", address)
    return None


def _read_usage(response: Any, items: list[Any]) -> Usage | None:
    usage = read_counts(value_at(response, "usage"))
    if usage is None:
        return None
    kinds = [text_at(item, "type") for item in items]
    # Opening a page, or looking in one, is free.
    free = sum(text_at(item, "action", "type") in ("open_page", "find_in_page") for item in items)
    return billed(
        usage,
        tier=special_tier(text_at(response, "service_tier")),
        web_searches=max(kinds.count("web_search_call") - free, 0),
        file_searches=kinds.count("file_search_call"),
        other_tool_uses=sum(map(kinds.count, _TOOLS_WITH_OTHER_FEES)),
    )


def read_counts(counts: Any) -> Usage | None:
    if first_at(counts, "input_tokens", "output_tokens") is None:
        return None
    given, made = count_at(counts, "input_tokens"), count_at(counts, "output_tokens")
    reasoning = count_at(counts, "output_tokens_details", "reasoning_tokens")
    if count_at(counts, "total_tokens") == given + made + reasoning:  # xAI counts it apart.
        made += reasoning
    return Usage(
        given,
        made,
        count_at(counts, "input_tokens_details", "cached_tokens"),
        count_at(counts, "input_tokens_details", "cache_write_tokens"),
        reasoning,
    )


class ResponsesAssembler(ReplyAssembler):
    """Each item is sent whole when it is done, so its pieces count only in a broken stream."""

    def __init__(self) -> None:
        self._response: Json = {"object": "response"}
        self._items: dict[int, Json] = {}
        self._done: set[int] = set()
        # By the event's type, the item's index and the block's.
        self._pieces: defaultdict[tuple[str, Any, Any], list[str]] = defaultdict(list)

    def add(self, event: Json) -> None:
        kind = event.get("type", "")
        if kind in _GROWING:
            block = event.get("content_index") or event.get("summary_index")
            self._pieces[kind, event.get("output_index"), block].append(event["delta"])
        elif kind in ("response.output_item.added", "response.output_item.done"):
            index = event.get("output_index")
            index = index if type(index) is int else len(self._done)
            self._items[index] = dict(event["item"])
            if kind == "response.output_item.done":
                self._done.add(index)
        elif kind == "error" or event.get("error"):
            self._response["error"] = event.get("error") or event
        elif event.get("response"):
            overwrite(self._response, event["response"])
            self.ended |= kind in _LAST_EVENTS

    def reply(self) -> Json:
        if self.ended and self._response.get("output"):
            return self._response
        items: dict[int, Json] = {index: joined(item) for index, item in self._items.items()}
        for (kind, index, _), pieces in self._pieces.items():
            index = index if type(index) is int else 0
            if index in self._done:
                continue
            item_type, member, block_type, block_member = _GROWING[kind]
            item = items.setdefault(index, {"type": item_type})
            text = "".join(piece for piece in pieces if isinstance(piece, str))
            if block_type:
                item[member] = [*list_at(item, member), {"type": block_type, block_member: text}]
            else:
                item[member] = text
        return self._response | {"output": [items[index] for index in sorted(items)]}
