"""Anthropic's messages."""

import base64
from collections.abc import Mapping
from typing import Any

import anthropic
import httpx2
from anthropic import types

from .._failure import Failure
from .._values import admit
from .exchange import Block, Message, ModelReply, ModelRequest, Refusal, token_counts
from .network import connection_error, http_options

_HOSTED_TOOLS: dict[str, types.ToolUnionParam] = {
    "anthropic:web_search": {"type": "web_search_20260209", "name": "web_search"},
    "anthropic:code_execution": {"type": "code_execution_20260120", "name": "code_execution"},
    "anthropic:bash": {"type": "bash_20250124", "name": "bash"},
    "anthropic:text_editor": {
        "type": "text_editor_20250728",
        "name": "str_replace_based_edit_tool",
    },
}
_TOOL_OF_RESULT = {
    "web_search_tool_result": "anthropic:web_search",
    "web_fetch_tool_result": "anthropic:web_fetch",
    "code_execution_tool_result": "anthropic:code_execution",
    "bash_code_execution_tool_result": "anthropic:bash",
    "text_editor_code_execution_tool_result": "anthropic:text_editor",
}
# An error within a stream comes under status 200; its type says what the status would have been.
_STATUS_OF_ERROR = {
    "rate_limit_error": 429,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}
# A long turn of hosted tools is paused, and goes on when it is sent back.
_MAX_PAUSES = 10


class AnthropicClient:
    def __init__(self, key: str, env: Mapping[str, str]) -> None:
        self._url = env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
        self._client = anthropic.AsyncAnthropic(
            api_key=key,
            base_url=self._url,
            max_retries=0,
            http_client=anthropic.DefaultAsyncHttpxClient(**http_options(env, self._url)),
        )
        self._messages = self._client.messages  # Imports more, off the loop.

    async def aclose(self) -> None:
        await self._client.close()

    async def complete(self, request: ModelRequest) -> ModelReply:
        turns = [_turn(message) for message in request.messages]
        parts = [await self._stream(request, turns)]
        while parts[-1].stop_reason == "pause_turn":
            if len(parts) > _MAX_PAUSES:
                raise Failure(f"its hosted tools were still running after {_MAX_PAUSES} pauses")
            so_far: types.MessageParam = {"role": "assistant", "content": _native(parts)}
            parts.append(await self._stream(request, [*turns, so_far]))
        return _reply(parts)

    async def _stream(
        self, request: ModelRequest, turns: list[types.MessageParam]
    ) -> types.Message:
        tools = [_HOSTED_TOOLS[name] for name in request.hosted_tools]
        offered: list[types.ToolUnionParam] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
        # The client has no temperature parameter, and the service refuses one beside thinking.
        tempered = request.temperature is not None and not request.thinking_budget
        try:
            async with self._messages.stream(
                model=request.model,
                max_tokens=request.max_tokens,
                messages=turns,
                system=request.system or anthropic.omit,
                tools=(offered + tools) or anthropic.omit,
                thinking=_thinking(request.thinking_budget),
                output_config=_output_config(request),
                extra_body={"temperature": request.temperature} if tempered else None,
            ) as stream:
                message = await stream.get_final_message()
        except anthropic.APIStatusError as error:
            status = error.status_code
            if status == 200:
                status = _STATUS_OF_ERROR.get(error.type or "", 400)
            raise Refusal(str(error), status, error.response.headers) from error
        except (anthropic.APIConnectionError, httpx2.TransportError) as error:
            raise connection_error(self._url, error) from error
        if message.stop_reason is None:
            raise Refusal("the stream ended before the answer did")
        return message


def _thinking(budget: int | None) -> types.ThinkingConfigParam | anthropic.Omit:
    if budget:
        return {"type": "enabled", "budget_tokens": budget}
    return anthropic.omit if budget is None else {"type": "disabled"}


def _output_config(request: ModelRequest) -> types.OutputConfigParam | anthropic.Omit:
    if not request.response_schema:
        return anthropic.omit
    schema = {**request.response_schema, "additionalProperties": False}
    return {"format": {"type": "json_schema", "schema": schema}}


def _turn(message: Message) -> types.MessageParam:
    content: Any = message.native or [_block(block) for block in message.blocks]
    if message.role == "assistant":
        return {"role": "assistant", "content": content}
    return {"role": "user", "content": content}


def _block(block: Block) -> types.ContentBlockParam:
    if block.type == "text":
        return {"type": "text", "text": block.text}
    if block.type == "tool_use":
        return {"type": "tool_use", "id": block.call_id, "name": block.tool, "input": block.args}
    if block.type == "tool_result":
        return {
            "type": "tool_result",
            "tool_use_id": block.call_id,
            "content": block.text,
            "is_error": block.is_error,
        }
    if block.type == "image" or block.media_type == "application/pdf":
        data = base64.b64encode(block.data).decode()
        source: Any = {"type": "base64", "media_type": block.media_type, "data": data}
        if block.type == "image":
            return {"type": "image", "source": source}
        return {"type": "document", "source": source}
    text = block.data.decode("utf-8-sig", errors="replace")
    return {
        "type": "document",
        "source": {"type": "text", "media_type": "text/plain", "data": text},
    }


def _native(parts: list[types.Message]) -> Any:
    return [
        block.model_dump(mode="json", exclude_none=True, exclude={"parsed_output"})
        for part in parts
        for block in part.content
        if block.type != "text" or block.text  # The service refuses empty text blocks.
    ]


def _reply(parts: list[types.Message]) -> ModelReply:
    blocks = [block for part in parts for block in part.content]
    stop = parts[-1].stop_reason
    truncated = stop in ("max_tokens", "model_context_window_exceeded")
    if stop == "refusal" or not (blocks or truncated):
        raise Failure(f"it gave no answer (stop reason: {stop})")
    usages = [part.usage for part in parts]
    read = sum(usage.cache_read_input_tokens or 0 for usage in usages)
    written = sum(usage.cache_creation_input_tokens or 0 for usage in usages)
    used = [_TOOL_OF_RESULT[block.type] for block in blocks if block.type in _TOOL_OF_RESULT]
    return ModelReply(
        text="".join(block.text for block in blocks if block.type == "text"),
        tool_calls=[
            Block("tool_use", call_id=block.id, tool=block.name, args=admit(block.input))
            for block in blocks
            if block.type == "tool_use"
        ],
        truncated=truncated,
        usage=token_counts(
            sum(usage.input_tokens for usage in usages) + read + written,
            sum(usage.output_tokens for usage in usages),
            cached_tokens=read,
            cache_write_tokens=written,
        ),
        hosted_tools_used=list(dict.fromkeys(used)),
        native=_native(parts),
    )
