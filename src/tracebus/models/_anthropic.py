"""Anthropic's Messages API."""

from typing import Any

from tracebus.events import Usage
from tracebus.models._partial import PartialReply, count_at, list_at, text_at, value_at


def read(reply: PartialReply, message: Any) -> None:
    reply.model = text_at(message, "model") or reply.model
    for block in list_at(message, "content"):
        _read_block(reply, None, block)
    _read_usage(reply, value_at(message, "usage"))


def read_event(reply: PartialReply, event: Any, kind: str) -> None:
    index = count_at(event, "index")
    if kind == "message_start":
        read(reply, value_at(event, "message"))
    elif kind == "message_delta":
        _read_usage(reply, value_at(event, "usage"))
    elif kind == "content_block_start":
        _read_block(reply, index, value_at(event, "content_block"))
    elif kind == "content_block_delta":
        reply.pieces.append(text_at(event, "delta.text"))
        if index in reply.calls:
            reply.calls[index].pieces.append(text_at(event, "delta.partial_json"))


def _read_block(reply: PartialReply, index: int | None, block: Any) -> None:
    if text_at(block, "type") == "text":
        reply.pieces.append(text_at(block, "text"))
    elif text_at(block, "type") == "tool_use":
        arguments = value_at(block, "input")
        reply.tool_call(index, text_at(block, "id"), text_at(block, "name"), arguments)


def _read_usage(reply: PartialReply, counts: Any) -> None:
    """An event gives running totals, or leaves one out. Its input count omits cached tokens."""
    if counts is None:
        return
    earlier = reply.usage or Usage()
    uncached = earlier.input_tokens - earlier.cached_tokens - earlier.cache_write_tokens
    cached = count_at(counts, "cache_read_input_tokens") or earlier.cached_tokens
    written = count_at(counts, "cache_creation_input_tokens") or earlier.cache_write_tokens
    thinking = count_at(counts, "output_tokens_details.thinking_tokens") or earlier.reasoning_tokens
    input_tokens = (count_at(counts, "input_tokens") or uncached) + cached + written
    output_tokens = count_at(counts, "output_tokens") or earlier.output_tokens
    reply.usage = Usage(input_tokens, output_tokens, cached, written, thinking)
