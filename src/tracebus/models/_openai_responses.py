"""OpenAI's Responses API."""

from typing import Any

from tracebus.models._partial import PartialReply, list_at, text_at, usage_at, value_at

_COUNTS = (
    "input_tokens",
    "output_tokens",
    "input_tokens_details.cached_tokens",
    "input_tokens_details.cache_write_tokens",
    "output_tokens_details.reasoning_tokens",
)


def read(reply: PartialReply, response: Any) -> None:
    reply.model = text_at(response, "model") or reply.model
    output = list_at(response, "output")
    if output:  # A stream's last event repeats all that came before it.
        reply.pieces, reply.calls = [], {}
    for item in output:
        _read_call(reply, item)
        for part in list_at(item, "content"):
            if text_at(part, "type") == "output_text":
                reply.pieces.append(text_at(part, "text"))
    reply.usage = usage_at(response, "usage", _COUNTS) or reply.usage


def read_event(reply: PartialReply, event: Any, kind: str) -> None:
    if kind == "response.output_text.delta":
        reply.pieces.append(text_at(event, "delta"))
    elif kind == "response.output_item.done":
        _read_call(reply, value_at(event, "item"))
    elif (response := value_at(event, "response")) is not None:
        read(reply, response)


def _read_call(reply: PartialReply, item: Any) -> None:
    if text_at(item, "type") == "function_call":
        arguments = text_at(item, "arguments")
        reply.tool_call(None, text_at(item, "call_id"), text_at(item, "name"), arguments)
