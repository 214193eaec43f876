"""The token counts that agent frameworks report, or hand on from their provider."""

from typing import Any

from tracebus.events import Usage
from tracebus.models import _anthropic, _gemini, _openai_chat, _openai_responses
from tracebus.models._fields import count_at, first_at

# The names that frameworks give to each count of `Usage`, in the order of its fields.
_NAMES = (
    ("input_tokens", "request_tokens", "prompt_tokens"),
    ("output_tokens", "response_tokens", "completion_tokens"),
    ("cache_read_tokens", "cached_prompt_tokens", "cached_tokens"),
    ("cache_write_tokens", "cache_creation_tokens"),
    ("output_reasoning_tokens", "reasoning_tokens"),
)
COUNT_NAMES = (
    *(name for names in _NAMES for name in names),
    *("prompt_token_count", "candidates_token_count"),
)


def read_usage(counts: Any) -> Usage | None:
    """None if there are no counts, or only zeros."""
    usage = _providers_own(counts)
    named = [next(filter(None, (count_at(counts, name) for name in names)), 0) for names in _NAMES]
    if usage is None:
        usage = Usage(named[0], named[1], named[2], named[3], named[4])
    elif not usage.charges:
        given, made, cached, written, reasoning = usage.counts
        usage = Usage(given, made, cached or named[2], written or named[3], reasoning or named[4])
    return usage if usage.total_tokens else None


def _providers_own(counts: Any) -> Usage | None:
    if usage := _openai_chat.read_counts(counts) or _gemini.read_usage(counts):
        return usage
    if first_at(counts, "cache_read_input_tokens", "cache_creation_input_tokens") is not None:
        return _anthropic.read_usage(counts)
    return _openai_responses.read_counts(counts)
