"""OpenAI's chat completions and older completions, which many other servers speak too."""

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
    RefusalPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    assistant_message,
    media_at,
)
from tracebus.models._fields import (
    amount_at,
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

_FINISH_REASONS = {
    "tool_calls": "tool_call",
    "function_call": "tool_call",
    "eos": "stop",
    "eos_token": "stop",
    "model_length": "length",
}
_FAILING_FINISH_REASONS = ("error", "abort", "insufficient_system_resource")
_KNOWN_MEMBERS = frozenset({
    "role", "name", "index", "prefix", "content", "refusal", "annotations", "audio", "images",
    "tool_calls", "function_call", "executed_tools", "reasoning", "reasoning_content",
    "reasoning_details", "extra_content", "thought_signature", "parsed", "provider_specific_fields",
})  # fmt: skip


def is_reply(value: Any) -> bool:
    return isinstance(value_at(value, "choices"), list)


def read(completion: Any) -> ModelOutput:
    choices = sorted(list_at(completion, "choices"), key=lambda choice: count_at(choice, "index"))
    provider = _provider(completion)
    errors = [value_at(holder, "error") for holder in (completion, *choices[:1])]
    failure = next(filter(None, map(error_text, errors)), None)
    finish_reason = text_at(choices[0], "finish_reason") if choices else ""
    if not failure and finish_reason in _FAILING_FINISH_REASONS:
        failure = f"The reply ended with the finish reason {finish_reason}."
    return ModelOutput(
        [_read_choice(choice) for choice in choices],
        text_at(completion, "model") or None,
        _read_usage(completion, provider),
        provider,
        text_at(completion, "id") or None,
        failure,
    )


def _provider(completion: Any) -> str:
    if isinstance(value_at(completion, "x_groq"), dict):
        return "groq"
    is_routed = text_at(completion, "provider") and text_at(completion, "id").startswith("gen-")
    return "openrouter" if is_routed else "openai"


def _read_choice(choice: Any) -> ChatMessage:
    message = first_at(choice, "message", "delta")
    content = value_at(message, "content") or text_at(choice, "text")
    parts = [read_part(block) or OtherPart(block) for block in as_list(content)]
    if parts and isinstance(parts[0], TextPart):
        parts[0].citations = list_at(message, "annotations")
    parts = around_content(message, parts)
    unknown = {key: each for key, each in members_but(message, _KNOWN_MEMBERS).items() if each}
    if unknown and isinstance(message, dict):
        parts.append(OtherPart(unknown))
    reason = text_at(choice, "finish_reason")
    reason = "error" if reason in _FAILING_FINISH_REASONS else _FINISH_REASONS.get(reason, reason)
    return assistant_message(parts, reason)


def around_content(message: Any, content: list[Part]) -> list[Part]:
    """All the parts of an assistant's *message*, given those of its content."""
    parts: list[Part] = []
    details = list_at(message, "reasoning_details")
    thought = text_at(message, "reasoning_content") or text_at(message, "reasoning")
    thought = thought or "".join(text_at(d, "text") or text_at(d, "summary") for d in details)
    if thought:
        parts.append(ReasoningPart(thought))
    for run in list_at(message, "executed_tools"):  # Groq's hosted tools.
        name = text_at(run, "type")
        parts.append(ToolCallPart(name, parsed(value_at(run, "arguments")), hosted=True))
        parts.append(ToolResultPart(value_at(run, "output"), name=name))
    parts += content
    if refusal := text_at(message, "refusal"):
        parts.append(RefusalPart(refusal))
    if transcript := text_at(message, "audio", "transcript"):
        parts.append(OtherPart({"type": "transcript", "text": transcript}))
    if audio := text_at(message, "audio", "data"):
        parts.append(MediaPart("audio", data=audio))
    parts += [read_part(image) or OtherPart(image) for image in list_at(message, "images")]
    parts += map(read_tool_call, as_list(value_at(message, "tool_calls")))
    if text_at(message, "function_call", "name"):
        parts.append(read_tool_call(value_at(message, "function_call")))
    return parts


def read_tool_call(call: Any) -> Part:
    """Also reads the flat calls of LangChain, of flows and of a step's own ``tool_calls``."""
    inner = first_at(call, "function", "custom") or call
    name = text_at(inner, "name") or text_at(inner, "tool")
    arguments = first_at(inner, "arguments", "input", "args")
    if not name and arguments is None:
        return OtherPart(call)
    return ToolCallPart(name, parsed(arguments), text_at(call, "id") or None)


def read_part(block: Any) -> Part | None:
    if isinstance(block, str):
        return TextPart(block)
    kind = text_at(block, "type")
    if kind == "text" and isinstance(value_at(block, "text"), str):
        return TextPart(text_at(block, "text"))
    if kind == "refusal":
        return RefusalPart(text_at(block, "refusal"))
    if kind == "thinking" and list_at(block, "thinking"):  # Mistral's.
        return ReasoningPart("".join(text_at(each, "text") for each in list_at(block, "thinking")))
    if kind == "image_url" and (url := text_at(block, kind, "url") or text_at(block, kind)):
        return media_at("image", url)
    if kind == "input_audio" and (data := text_at(block, kind, "data")):
        return MediaPart("audio", f"audio/{text_at(block, kind, 'format')}", data)
    if kind == "file" and (file := text_at(block, kind, "file_data")):
        return media_at("document", file)
    return None


def _read_usage(completion: Any, provider: str) -> Usage | None:
    counts = value_at(completion, "usage") or value_at(completion, "x_groq", "usage")
    for choice in list_at(completion, "choices"):  # Where Moonshot's streams have it.
        counts = counts or value_at(choice, "usage")
    usage = read_counts(counts)
    if usage is None:
        return None
    given = value_at(counts, "prompt_tokens_details")
    made = value_at(counts, "completion_tokens_details")
    is_whole_bill = provider == "openrouter" and not value_at(counts, "is_byok")
    return billed(
        usage,
        tier=special_tier(text_at(completion, "service_tier")),
        input_audio_tokens=count_at(given, "audio_tokens"),
        output_audio_tokens=count_at(made, "audio_tokens"),
        output_image_tokens=count_at(made, "image_tokens"),
        web_searches=count_at(counts, "server_tool_use_details", "web_search_requests")
        or count_at(counts, "num_search_queries"),
        other_tool_uses=count_at(counts, "num_sources_used"),
        usd=amount_at(counts, "cost") if is_whole_bill else 0,
    )


def read_counts(counts: Any) -> Usage | None:
    """The ``usage`` member of a completion, with the places where other servers put counts."""
    if first_at(counts, "prompt_tokens", "completion_tokens") is None:
        return None
    given, made = count_at(counts, "prompt_tokens"), count_at(counts, "completion_tokens")
    # Gemini and xAI leave thinking out of the completion, though it is billed and in the total.
    hidden = max(count_at(counts, "total_tokens") - given - made, 0)
    cached = (
        count_at(counts, "prompt_tokens_details", "cached_tokens")
        or count_at(counts, "prompt_cache_hit_tokens")  # DeepSeek
        or count_at(counts, "num_cached_tokens")  # Mistral
        or count_at(counts, "cached_tokens")  # Moonshot and Together
        or count_at(counts, "cache_read_input_tokens")  # Gateways in front of Claude
    )
    written = (
        count_at(counts, "prompt_tokens_details", "cache_write_tokens")
        or count_at(counts, "prompt_tokens_details", "cache_creation_input_tokens")  # Qwen
        or count_at(counts, "cache_creation_input_tokens")
    )
    reasoning = (
        count_at(counts, "completion_tokens_details", "reasoning_tokens")
        or count_at(counts, "reasoning_tokens")  # SGLang and Perplexity
        or hidden
    )
    return Usage(given, made + hidden, cached, written, reasoning)
