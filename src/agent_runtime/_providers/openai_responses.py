"""Requests and replies of OpenAI's Responses API, which its newest models need for tools."""

from collections.abc import Iterator
from dataclasses import asdict

from tracebus.events import Usage
from tracebus.models import ReplyReader

from .._failure import Failure
from .._values import Object, compact_json
from .exchange import Block, Message, ModelReply, ModelRequest, Refusal, token_counts
from .openai_chat import assistant_text, image_url, strict_schema, tool_call

_ITEM_TYPES = ("reasoning", "message", "function_call")


def parameters(request: ModelRequest, remedies: set[str]) -> Object:
    settings = request.settings
    body: Object = {
        "model": settings.model,
        "input": [item for message in request.messages for item in _items(message)],
        "max_output_tokens": settings.max_tokens,
        "stream": True,
        # The service keeps nothing, so the reasoning travels with the conversation.
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    if request.system:
        body["instructions"] = request.system
    if settings.reasoning_effort and "no reasoning_effort" not in remedies:
        body["reasoning"] = {"effort": settings.reasoning_effort}
    if settings.temperature is not None and "no temperature" not in remedies:
        body["temperature"] = settings.temperature
    if request.tools:
        # Here strict is the default, and it would make every optional argument required.
        body["tools"] = [{"type": "function", **asdict(t), "strict": False} for t in request.tools]
    if request.response_schema:
        body["text"] = {"format": {"type": "json_schema", **strict_schema(request.response_schema)}}
    return body


def _items(message: Message) -> Iterator[Object]:
    if message.native and message.native[0].get("type") in _ITEM_TYPES:
        yield from message.native
    elif message.role == "assistant":
        if text := assistant_text(message):
            yield {"role": "assistant", "content": text}
        for block in message.blocks:
            if block.type == "tool_use":
                call = {"name": block.tool, "arguments": compact_json(block.args)}
                yield {"type": "function_call", "call_id": block.call_id, **call}
    elif any(block.type == "tool_result" for block in message.blocks):
        for block in message.blocks:
            yield {"type": "function_call_output", "call_id": block.call_id, "output": block.text}
    else:
        yield {"role": "user", "content": [_user_part(block) for block in message.blocks]}


def _user_part(block: Block) -> Object:
    if block.type == "text":
        return {"type": "input_text", "text": block.text}
    return {"type": "input_image", "image_url": image_url(block), "detail": "auto"}


def text_in(event: Object) -> str:
    return event["delta"] if event.get("type") == "response.output_text.delta" else ""


def reply(reader: ReplyReader) -> ModelReply:
    response = reader.assembled or {}
    if response.get("status") not in ("completed", "incomplete"):
        raise Refusal("the stream ended before the answer did")
    items = response.get("output") or []
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    if refusal := "".join(part["refusal"] for part in parts if part["type"] == "refusal"):
        raise Failure(f"it refused to answer: {refusal}")
    reason = (response.get("incomplete_details") or {}).get("reason")
    if response["status"] == "incomplete" and reason != "max_output_tokens":
        raise Failure(f"it gave no complete answer (reason: {reason})")
    usage = reader.usage or Usage()
    return ModelReply(
        text="".join(part["text"] for part in parts if part["type"] == "output_text"),
        tool_calls=[tool_call(i["call_id"], i) for i in items if i["type"] == "function_call"],
        truncated=response["status"] == "incomplete",
        usage=token_counts(usage),
        charges=usage.charges,
        native=items,
    )
