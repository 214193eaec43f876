"""Gemini's generateContent, as google-genai gives it."""

from typing import Any

from tracebus.events import Usage
from tracebus.models._partial import PartialReply, count_at, list_at, text_at, value_at


def read(reply: PartialReply, response: Any) -> None:
    reply.model = text_at(response, "model_version") or reply.model
    for candidate in list_at(response, "candidates")[:1]:
        for part in [] if count_at(candidate, "index") else list_at(candidate, "content.parts"):
            if not value_at(part, "thought"):
                reply.pieces.append(text_at(part, "text"))
            if (call := value_at(part, "function_call")) is not None:
                arguments = value_at(call, "args") or {}
                reply.tool_call(None, text_at(call, "id"), text_at(call, "name"), arguments)
    usage = value_at(response, "usage_metadata")
    if usage is not None:
        thoughts = count_at(usage, "thoughts_token_count")
        reply.usage = Usage(
            count_at(usage, "prompt_token_count") + count_at(usage, "tool_use_prompt_token_count"),
            count_at(usage, "candidates_token_count") + thoughts,
            cached_tokens=count_at(usage, "cached_content_token_count"),
            reasoning_tokens=thoughts,
        )
