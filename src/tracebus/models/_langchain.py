"""LangChain's AI messages and their chunks."""

from typing import Any

from tracebus.events import Usage
from tracebus.models._partial import PartialReply, list_at, text_at, usage_at, value_at

_COUNTS = (
    "input_tokens",
    "output_tokens",
    "input_token_details.cache_read",
    "input_token_details.cache_creation",
    "output_token_details.reasoning",
)


def read(reply: PartialReply, message: Any) -> None:
    metadata = value_at(message, "response_metadata")
    reply.model = text_at(metadata, "model_name") or text_at(metadata, "model") or reply.model
    reply.pieces.append(text_at(message, "content"))
    for block in list_at(message, "content"):
        if isinstance(block, str):
            reply.pieces.append(block)
        elif text_at(block, "type") == "text":
            reply.pieces.append(text_at(block, "text"))
    chunks = list_at(message, "tool_call_chunks")
    for call in chunks:
        found = reply.tool_call(value_at(call, "index"), text_at(call, "id"), text_at(call, "name"))
        found.pieces.append(text_at(call, "args"))
    for call in [] if chunks else list_at(message, "tool_calls"):
        reply.tool_call(None, text_at(call, "id"), text_at(call, "name"), value_at(call, "args"))
    if share := langchain_usage(message):  # Each chunk carries a share of the whole.
        reply.usage = share + (reply.usage or Usage())


def langchain_usage(message: Any) -> Usage | None:
    return usage_at(message, "usage_metadata", _COUNTS)
