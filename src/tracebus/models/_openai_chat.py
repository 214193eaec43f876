"""OpenAI's chat completions, which many other servers speak too."""

from typing import Any

from tracebus.models._partial import PartialReply, count_at, list_at, text_at, usage_at, value_at

_COUNTS = (
    "prompt_tokens",
    "completion_tokens",
    "prompt_tokens_details.cached_tokens",
    "prompt_tokens_details.cache_write_tokens",
    "completion_tokens_details.reasoning_tokens",
)


def read(reply: PartialReply, completion: Any) -> None:
    reply.model = text_at(completion, "model") or reply.model
    for choice in list_at(completion, "choices"):
        if count_at(choice, "index"):
            continue
        delta = value_at(choice, "delta")
        message = value_at(choice, "message") if delta is None else delta
        reply.pieces.append(text_at(message, "content") or text_at(choice, "text"))
        for call in list_at(message, "tool_calls"):
            key = None if delta is None else count_at(call, "index")
            found = reply.tool_call(key, text_at(call, "id"), text_at(call, "function.name"))
            found.pieces.append(text_at(call, "function.arguments"))
    reply.usage = usage_at(completion, "usage", _COUNTS) or reply.usage


def beyond_the_text(completion: dict[str, Any]) -> dict[str, Any]:
    """What a stored reply says that its summary leaves out: a refusal, and further choices."""
    messages = [value_at(choice, "message") for choice in list_at(completion, "choices")]
    messages = [message for message in messages if isinstance(message, dict)]
    found = {
        "refusal": messages and messages[0].get("refusal"),
        "other_choices": [message.get("content") for message in messages[1:]],
    }
    return {key: value for key, value in found.items() if value}
