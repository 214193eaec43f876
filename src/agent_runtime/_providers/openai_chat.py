"""Requests and replies of chat completions."""

import base64
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tracebus.events import Usage
from tracebus.models import ReplyReader

from .._failure import Failure
from .._values import Object, compact_json, parse_object
from .exchange import Block, Message, ModelReply, ModelRequest, Refusal, token_counts

# Any other reason means that the answer broke off. Together's models end with "eos".
_WHOLE_ANSWER = ("stop", "tool_calls", "function_call", "eos", "end_turn", "stop_sequence")
_CUT_OFF = ("length", "model_length", "max_tokens")
_SERVER_FAULTS = ("insufficient_system_resource", "abort", "error")
# What compatible servers want back in a tool loop, of a message and of each of its calls.
_SENT_BACK = ("reasoning_content", "reasoning_details", "extra_content")
_NATIVE_TYPE = "chat.completion.extras"


def parameters(request: ModelRequest, remedies: set[str]) -> Object:
    settings = request.settings
    messages = [part for message in request.messages for part in _messages(message)]
    if request.system:
        messages.insert(0, {"role": "system", "content": request.system})
    limit = "max_completion_tokens" if "max_completion_tokens" in remedies else "max_tokens"
    body: Object = {
        "model": settings.model,
        "messages": messages,
        "stream": True,
        "stream_options": {"include_usage": True},
        limit: settings.max_tokens,
    }
    if settings.reasoning_effort and "no reasoning_effort" not in remedies:
        body["reasoning_effort"] = settings.reasoning_effort
    if settings.temperature is not None and "no temperature" not in remedies:
        body["temperature"] = settings.temperature
    if request.tools:
        body["tools"] = [{"type": "function", "function": asdict(tool)} for tool in request.tools]
    if request.response_schema:
        schema = strict_schema(request.response_schema)
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body


def strict_schema(schema: Object) -> Object:
    return {"name": "response", "strict": True, "schema": {**schema, "additionalProperties": False}}


def image_url(block: Block) -> str:
    if block.type != "image":
        raise Failure(
            f"OpenAI models are sent images only, not a document ({block.media_type}). "
            "Use an Anthropic or Gemini model."
        )
    return f"data:{block.media_type};base64,{base64.b64encode(block.data).decode()}"


def assistant_text(message: Message) -> str:
    if any(block.type in ("image", "document") for block in message.blocks):
        raise Failure("OpenAI takes no image or document in an assistant turn.")
    return "".join(block.text for block in message.blocks)


def tool_call(call_id: str | None, function: Object) -> Block:
    """Arguments that are no JSON object stay text, and the model is told so."""
    given = function.get("arguments") or "{}"
    parsed = parse_object(given) if isinstance(given, str) else given
    args = given if parsed is None else parsed
    return Block("tool_use", call_id=call_id or "", tool=function.get("name") or "", args=args)


def _messages(message: Message) -> Iterator[Object]:
    if message.role == "assistant":
        yield _assistant_message(message)
    elif isinstance(message.content, str):
        yield {"role": "user", "content": message.content}
    elif any(block.type == "tool_result" for block in message.content):
        for block in message.content:
            yield {"role": "tool", "tool_call_id": block.call_id, "content": block.text}
    else:
        yield {"role": "user", "content": [_user_part(block) for block in message.content]}


def _user_part(block: Block) -> Object:
    if block.type == "text":
        return {"type": "text", "text": block.text}
    return {"type": "image_url", "image_url": {"url": image_url(block)}}


def _assistant_message(message: Message) -> Object:
    text = assistant_text(message)
    calls: list[Object] = [
        {
            "type": "function",
            "id": block.call_id,
            "function": {"name": block.tool, "arguments": compact_json(block.args)},
        }
        for block in message.blocks
        if block.type == "tool_use"
    ]
    turn: Object = {"role": "assistant", "content": text}
    if calls:
        turn |= {"content": text or None, "tool_calls": calls}
    for extras in message.native:
        if extras.get("type") == _NATIVE_TYPE:
            turn |= extras["message"]
            for call, of_call in zip(calls, extras["calls"], strict=True):
                call |= of_call
    return turn


def text_in(chunk: Object) -> str:
    choices = chunk.get("choices") or [{}]
    return _text((choices[0].get("delta") or {}).get("content"))


def _text(content: Any) -> str:
    """Mistral's content is a list, in which thinking comes before the text."""
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content if part.get("type") == "text")
    return content or ""


def reply(reader: ReplyReader) -> ModelReply:
    choice = ((reader.assembled or {}).get("choices") or [{}])[0]
    message, finish = choice.get("message") or {}, (choice.get("finish_reason") or "").lower()
    if not finish or finish in _SERVER_FAULTS:
        cause = f" (finish reason: {finish})" if finish else ""
        raise Refusal(f"the stream ended before the answer did{cause}")
    if message.get("refusal") or finish == "content_filter":
        raise Failure(f"it refused to answer: {message.get('refusal') or finish}")
    if finish not in _WHOLE_ANSWER + _CUT_OFF:
        raise Failure(f"it gave no complete answer (finish reason: {finish})")
    calls = message.get("tool_calls") or []
    extras = {"message": _sent_back(message), "calls": list(map(_sent_back, calls))}
    has_extras = extras["message"] or any(extras["calls"])
    usage = reader.usage or Usage()
    return ModelReply(
        text=_text(message.get("content")),
        tool_calls=[tool_call(call.get("id"), call.get("function") or {}) for call in calls],
        truncated=finish in _CUT_OFF,
        usage=token_counts(usage),
        charges=usage.charges,
        native=[{"type": _NATIVE_TYPE, **extras}] if has_extras else [],
    )


def _sent_back(holder: Object) -> Object:
    return {key: holder[key] for key in _SENT_BACK if holder.get(key) is not None}
