"""Conversations as plain data that is equal whenever the model said and did the same."""

from typing import Any

import msgspec

from tracebus.models._conversation import (
    ChatMessage,
    ModelOutput,
    OtherPart,
    Part,
    ReasoningPart,
    RefusalPart,
    TextPart,
    ToolCallPart,
    is_callers_tool_call,
)

_USUAL_FINISH_REASONS = (None, "stop", "tool_call")
_IDS = ("id", "call_id", "tool_use_id", "approval_request_id", "signature")
# Wherever these are in a provider's data, it has made them up anew for the call.
_OPAQUE = frozenset({
    "encrypted_content", "encrypted_index", "encrypted_stdout", "container_id",
    "thoughtSignature", "thought_signature",
})  # fmt: skip


def comparable(message: ChatMessage) -> dict[str, Any]:
    """*message* without the ids and signatures that a provider makes up."""
    found: dict[str, Any] = {"role": message.role, "parts": _comparable_parts(message.parts)}
    if message.name:
        found["name"] = message.name
    if message.finish_reason not in _USUAL_FINISH_REASONS:
        found["finish_reason"] = message.finish_reason
    return found


def beyond_the_summary(output: ModelOutput) -> dict[str, Any]:
    """What *output* says besides its text and the caller's tool calls. Usually nothing."""
    parts = output.parts
    others = [part for part in parts if not isinstance(part, TextPart | RefusalPart)]
    reason = output.finish_reason
    found = {
        "refusal": "".join(part.text for part in parts if isinstance(part, RefusalPart)),
        "parts": _comparable_parts([part for part in others if not is_callers_tool_call(part)]),
        "citations": _without_opaque(
            [c for p in parts if isinstance(p, TextPart) for c in p.citations]
        ),
        "finish_reason": None if reason in _USUAL_FINISH_REASONS else reason,
        "other_choices": [_other_choice(choice) for choice in output.choices[1:]],
    }
    return {key: value for key, value in found.items() if value}


def _other_choice(choice: ChatMessage) -> Any:
    output = ModelOutput([choice])
    summary = output.summary()
    return comparable(choice) if len(summary) > 1 or beyond_the_summary(output) else summary["text"]


def _comparable_parts(parts: list[Part]) -> list[dict[str, Any]]:
    said = [part for part in parts if not isinstance(part, TextPart | ReasoningPart) or part.text]
    return [_comparable_part(part) for part in said]


def _comparable_part(part: Part) -> dict[str, Any]:
    fields = {"type": part.__struct_config__.tag} | msgspec.structs.asdict(part)
    if isinstance(part, OtherPart) and isinstance(part.value, dict):
        fields["value"] = {key: each for key, each in part.value.items() if key not in _IDS}
    fields = {
        key: value
        for key, value in fields.items()
        if key not in _IDS and (value or key in ("arguments", "result", "value"))
    }
    # The arguments of the caller's own tools count in full, whatever their names.
    is_own = isinstance(part, ToolCallPart) and not part.hosted
    return fields if is_own else _without_opaque(fields)


def _without_opaque(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_opaque(each) for key, each in value.items() if key not in _OPAQUE}
    return [_without_opaque(each) for each in value] if isinstance(value, list) else value
