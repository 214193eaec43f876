"""Billed endpoints that hold no conversation: embeddings, images, audio, moderation, reranking.

Their usage is read, and their results are kept as they came.
"""

from typing import Any

from tracebus.events import Usage
from tracebus.models import _gemini, _openai_chat, _openai_responses
from tracebus.models._billing import billed
from tracebus.models._conversation import (
    MediaPart,
    ModelOutput,
    OtherPart,
    Part,
    TextPart,
    assistant_message,
)
from tracebus.models._fields import (
    amount_at,
    count_at,
    error_text,
    list_at,
    members_but,
    text_at,
    value_at,
)
from tracebus.models._merging import Json, ReplyAssembler

_NO_RESULTS = frozenset({
    "id", "object", "type", "model", "created", "created_at", "usage", "usageMetadata", "meta",
    "text", "error",
})  # fmt: skip
_BEDROCK_METRICS = "amazon-bedrock-invocationMetrics"
# Where the input and output counts are in the replies of Bedrock's own models and of Cohere.
_COUNT_PATHS = (
    ((_BEDROCK_METRICS, "inputTokenCount"), (_BEDROCK_METRICS, "outputTokenCount")),
    (("prompt_token_count",), ("generation_token_count",)),
    (("meta", "billed_units", "input_tokens"), ("meta", "billed_units", "output_tokens")),
)


def is_reply(value: Any) -> bool:
    """Only embeddings can be told by their shape alone."""
    first = next(iter(list_at(value, "data")), None)
    return text_at(value, "object") == "list" and text_at(first, "object") == "embedding"


def read(response: Any) -> ModelOutput:
    parts: list[Part] = [TextPart(text)] if (text := text_at(response, "text")) else []
    results = members_but(response, _NO_RESULTS)
    images = [text_at(each, "b64_json") for each in list_at(response, "data") or [response]]
    if all(images):
        media_type = f"image/{text_at(response, 'output_format') or 'png'}"
        parts += [MediaPart("image", media_type, image) for image in images]
    elif results:
        parts.append(OtherPart(results))
    last_event = next(reversed(list_at(response, "events")), response)
    return ModelOutput(
        [assistant_message(parts, None)],
        text_at(response, "model") or None,
        _read_usage(last_event, makes_images=all(images)),
        id=text_at(response, "id") or None,
        failure=error_text(value_at(last_event, "error")),
    )


def _read_usage(response: Any, *, makes_images: bool) -> Usage | None:
    counts = value_at(response, "usage")
    if seconds := amount_at(counts, "seconds") or (not counts and amount_at(response, "duration")):
        return billed(Usage(), audio_seconds=seconds)
    if usage := _openai_responses.read_counts(counts):
        images = count_at(counts, "output_tokens_details", "image_tokens")
        return billed(
            usage,
            input_audio_tokens=count_at(counts, "input_token_details", "audio_tokens"),
            input_image_tokens=count_at(counts, "input_tokens_details", "image_tokens"),
            output_image_tokens=images or (usage.output_tokens if makes_images else 0),
        )
    usage = _openai_chat.read_counts(counts)
    usage = usage or _gemini.read_usage(value_at(response, "usageMetadata"))
    return usage or _plain_counts(response)


def _plain_counts(response: Any) -> Usage | None:
    for given, made in _COUNT_PATHS:
        if count_at(response, *given):
            return Usage(count_at(response, *given), count_at(response, *made))
    vertex_counts = (
        amount_at(each, "embeddings", "statistics", "token_count")
        for each in list_at(response, "predictions")
    )
    tokens = (
        count_at(response, "usage", "total_tokens")
        or count_at(response, "inputTextTokenCount")
        or int(sum(vertex_counts))
    )
    output_tokens = sum(count_at(each, "tokenCount") for each in list_at(response, "results"))
    return Usage(tokens, output_tokens) if tokens else None


class EventsAssembler(ReplyAssembler):
    """The last event of an image or a transcript is the whole of it. Other streams are listed."""

    def __init__(self) -> None:
        self._events: list[Json] = []

    def add(self, event: Json) -> None:
        self._events.append(event)
        self.ended = _is_whole(event) or _BEDROCK_METRICS in event

    def reply(self) -> Json:
        wholes = [event for event in self._events if _is_whole(event)]
        return wholes[0] if len(wholes) == 1 else {"events": self._events}


def _is_whole(event: Json) -> bool:
    return text_at(event, "type").endswith((".completed", ".done"))
