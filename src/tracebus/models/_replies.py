"""Text, tool calls, model and token usage in the replies and streams of model clients.

Replies are known by their shape, as objects or as dicts, so no client is imported.
"""

import contextlib
import json
from dataclasses import dataclass, field
from typing import Any

from tracebus.events import Usage

_ANTHROPIC_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens_details.thinking_tokens",
)


def _get(value: Any, path: str) -> Any:
    try:
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
    except Exception:
        return None
    return value


def _text(value: Any, path: str) -> str:
    found = _get(value, path)
    return found if isinstance(found, str) else ""


def _list(value: Any, path: str) -> list[Any]:
    found = _get(value, path)
    return found if isinstance(found, list) else []


def _count(value: Any, path: str) -> int:
    found = _get(value, path)
    return found if type(found) is int else 0


@dataclass
class _PartialToolCall:
    id: str = ""
    name: str = ""
    arguments: Any = None
    pieces: list[str] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        arguments = "".join(self.pieces) or self.arguments
        # A cut-off stream, or a model that wrote no JSON, keeps its text.
        with contextlib.suppress(ValueError, RecursionError):
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        return {"id": self.id or None, "name": self.name, "arguments": arguments}


class ReplyReader:
    """What one reply, or the chunks of one stream, add up to. Of several choices, the first."""

    def __init__(self) -> None:
        self.recognised = False
        self.model = ""
        self.usage: Usage | None = None
        self._pieces: list[str] = []
        self._calls: dict[object, _PartialToolCall] = {}
        self._anthropic_counts = [0] * len(_ANTHROPIC_COUNTS)

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"text": "".join(self._pieces)}
        if self._calls:
            summary["tool_calls"] = [call.as_dict() for call in self._calls.values()]
        return summary

    def add(self, part: Any) -> bool:
        """Take in a whole reply or a chunk, and say whether its shape is known."""
        kind = _text(part, "type")
        if isinstance(part, str):
            self._pieces.append(part)
        elif isinstance(_get(part, "choices"), list):
            self._openai_chat(part)
        elif kind == "chunk":  # The helper's other events only repeat what is in this one.
            self._openai_chat(_get(part, "chunk"))
        elif _text(part, "object") == "response":
            self._openai_response(part)
        elif kind.startswith("response."):
            self._openai_response_event(part, kind)
        elif kind == "message" and isinstance(_get(part, "content"), list):
            self._anthropic_message(part)
        elif kind.startswith(("message_", "content_block_")):
            self._anthropic_event(part, kind)
        elif kind in ("ai", "AIMessageChunk"):
            self._langchain(part)
        elif _list(part, "candidates") or _count(part, "usage_metadata.prompt_token_count"):
            self._gemini(part)
        elif (content := _get(part, "http_response._content")) and isinstance(content, bytes):
            try:  # A client's with_raw_response.
                return self.add(json.loads(content))
            except ValueError:
                return False
        else:
            return False
        self.recognised = True
        return True

    def _tool_call(
        self, key: object, id: str, name: str, arguments: Any = None
    ) -> _PartialToolCall:
        """With no *key*, a new call."""
        call = self._calls.setdefault(object() if key is None else key, _PartialToolCall())
        call.id, call.name = call.id or id, call.name or name
        if arguments is not None:
            call.arguments = arguments
        return call

    def _set_usage(self, carrier: object, path: str, *counts: str) -> None:
        if (usage := _get(carrier, path)) is not None:
            self.usage = Usage(*(_count(usage, count) for count in counts))

    def _openai_chat(self, reply: Any) -> None:
        self.model = _text(reply, "model") or self.model
        for choice in _list(reply, "choices"):
            if _count(choice, "index"):
                continue
            delta = _get(choice, "delta")
            message = _get(choice, "message") if delta is None else delta
            self._pieces.append(_text(message, "content") or _text(choice, "text"))
            for call in _list(message, "tool_calls"):
                key = None if delta is None else _count(call, "index")
                found = self._tool_call(key, _text(call, "id"), _text(call, "function.name"))
                found.pieces.append(_text(call, "function.arguments"))
        self._set_usage(
            reply,
            "usage",
            "prompt_tokens",
            "completion_tokens",
            "prompt_tokens_details.cached_tokens",
            "prompt_tokens_details.cache_write_tokens",
            "completion_tokens_details.reasoning_tokens",
        )

    def _openai_response(self, response: Any) -> None:
        self.model = _text(response, "model") or self.model
        if output := _list(response, "output"):
            self._pieces, self._calls = [], {}
        for item in output:
            self._openai_output_item(item)
            parts = _list(item, "content")
            self._pieces += [_text(p, "text") for p in parts if _text(p, "type") == "output_text"]
        self._set_usage(
            response,
            "usage",
            "input_tokens",
            "output_tokens",
            "input_tokens_details.cached_tokens",
            "input_tokens_details.cache_write_tokens",
            "output_tokens_details.reasoning_tokens",
        )

    def _openai_output_item(self, item: Any) -> None:
        if _text(item, "type") == "function_call":
            arguments = _text(item, "arguments")
            self._tool_call(None, _text(item, "call_id"), _text(item, "name"), arguments)

    def _openai_response_event(self, event: Any, kind: str) -> None:
        if kind == "response.output_text.delta":
            self._pieces.append(_text(event, "delta"))
        elif kind == "response.output_item.done":
            self._openai_output_item(_get(event, "item"))
        elif (response := _get(event, "response")) is not None:
            self._openai_response(response)

    def _anthropic_message(self, message: Any) -> None:
        self.model = _text(message, "model") or self.model
        for block in _list(message, "content"):
            self._anthropic_block(None, block)
        self._anthropic_usage(message)

    def _anthropic_block(self, index: int | None, block: Any) -> None:
        if _text(block, "type") == "text":
            self._pieces.append(_text(block, "text"))
        elif _text(block, "type") == "tool_use":
            self._tool_call(index, _text(block, "id"), _text(block, "name"), _get(block, "input"))

    def _anthropic_event(self, event: Any, kind: str) -> None:
        index = _count(event, "index")
        if kind == "message_start":
            self._anthropic_message(_get(event, "message"))
        elif kind == "message_delta":
            self._anthropic_usage(event)
        elif kind == "content_block_start":
            self._anthropic_block(index, _get(event, "content_block"))
        elif kind == "content_block_delta":
            self._pieces.append(_text(event, "delta.text"))
            if call := self._calls.get(index):
                call.pieces.append(_text(event, "delta.partial_json"))

    def _anthropic_usage(self, carrier: Any) -> None:
        """The counts are running totals, and the input count leaves out cached tokens."""
        if (usage := _get(carrier, "usage")) is None:
            return
        earlier = zip(_ANTHROPIC_COUNTS, self._anthropic_counts, strict=True)
        self._anthropic_counts = [_count(usage, name) or count for name, count in earlier]
        fresh, output, read, written, thinking = self._anthropic_counts
        self.usage = Usage(fresh + read + written, output, read, written, thinking)

    def _gemini(self, reply: Any) -> None:
        self.model = _text(reply, "model_version") or self.model
        for candidate in _list(reply, "candidates")[:1]:
            for part in [] if _count(candidate, "index") else _list(candidate, "content.parts"):
                if not _get(part, "thought"):
                    self._pieces.append(_text(part, "text"))
                if (call := _get(part, "function_call")) is not None:
                    arguments = _get(call, "args") or {}
                    self._tool_call(None, _text(call, "id"), _text(call, "name"), arguments)
        if (usage := _get(reply, "usage_metadata")) is not None:
            thoughts = _count(usage, "thoughts_token_count")
            self.usage = Usage(
                _count(usage, "prompt_token_count") + _count(usage, "tool_use_prompt_token_count"),
                _count(usage, "candidates_token_count") + thoughts,
                cached_tokens=_count(usage, "cached_content_token_count"),
                reasoning_tokens=thoughts,
            )

    def _langchain(self, message: Any) -> None:
        self.model = (
            _text(message, "response_metadata.model_name")
            or _text(message, "response_metadata.model")
            or self.model
        )
        self._pieces.append(_text(message, "content"))
        for block in _list(message, "content"):
            if isinstance(block, str):
                self._pieces.append(block)
            elif _text(block, "type") == "text":
                self._pieces.append(_text(block, "text"))
        chunks = _list(message, "tool_call_chunks")
        for chunk in chunks:
            call = self._tool_call(_get(chunk, "index"), _text(chunk, "id"), _text(chunk, "name"))
            call.pieces.append(_text(chunk, "args"))
        for whole in [] if chunks else _list(message, "tool_calls"):
            self._tool_call(None, _text(whole, "id"), _text(whole, "name"), _get(whole, "args"))
        earlier, self.usage = self.usage, None
        self._set_usage(
            message,
            "usage_metadata",
            "input_tokens",
            "output_tokens",
            "input_token_details.cache_read",
            "input_token_details.cache_creation",
            "output_token_details.reasoning",
        )
        if earlier:  # LangChain's chunks each carry a share.
            self.usage = earlier + (self.usage or Usage())
