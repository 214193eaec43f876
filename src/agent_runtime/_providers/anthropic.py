"""Anthropic's messages."""

import base64
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

import anthropic
import httpx2
from anthropic import types
from anthropic.resources import AsyncMessages

from tracebus.events import Usage
from tracebus.models import read_output

from .._failure import Failure
from .._values import Object, admit
from .exchange import (
    Block,
    Complete,
    Message,
    ModelReply,
    ModelRequest,
    ModelSettings,
    Refusal,
    token_counts,
)
from .families import CLAUDE_ALWAYS_THINKS, CLAUDE_CAN_ADAPT, CLAUDE_ONLY_ADAPTS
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
_WHOLE_ANSWER = ("end_turn", "stop_sequence", "tool_use")
# How a current model refuses the settings of older ones. A gateway's alias hides which it is.
_WANTS_ADAPTIVE = re.compile(r"thinking\.type\.enabled|temperature.{0,4} is deprecated")
# The type of a native entry that is no content block, but names the sandbox of the hosted tools.
_CONTAINER = "container"


def connect(key: str, env: Mapping[str, str], cleanup: AsyncExitStack) -> Complete:
    url = env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
    http = anthropic.DefaultAsyncHttpxClient(**http_options(env, url))
    client = anthropic.AsyncAnthropic(api_key=key, base_url=url, max_retries=0, http_client=http)
    cleanup.push_async_callback(client.close)

    found_to_adapt: set[str] = set()

    async def complete(request: ModelRequest) -> ModelReply:
        model = request.settings.model
        only_adapts = model in found_to_adapt or bool(CLAUDE_ONLY_ADAPTS.search(model))
        try:
            return _reply(await _whole_turn(client.messages, request, only_adapts))
        except anthropic.APIStatusError as error:
            status = error.status_code
            if status == 400 and not only_adapts and _WANTS_ADAPTIVE.search(str(error)):
                found_to_adapt.add(model)
                return await complete(request)
            if status == 200:
                status = _STATUS_OF_ERROR.get(error.type or "", 400)
            raise Refusal(str(error), status, error.response.headers) from error
        except (anthropic.APIConnectionError, httpx2.TransportError) as error:
            raise connection_error(url, error) from error

    return complete


async def _whole_turn(
    messages: AsyncMessages, request: ModelRequest, only_adapts: bool
) -> list[types.Message]:
    """Return the parts of the model's turn: one, and one more for each pause."""
    settings = request.settings
    turns = [_turn(message) for message in request.messages]
    tools: list[types.ToolUnionParam] = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]
    tools += [_HOSTED_TOOLS[name] for name in request.hosted_tools]
    options = _options(settings, only_adapts)
    if request.response_schema:
        schema = {**request.response_schema, "additionalProperties": False}
        options.setdefault("output_config", {})["format"] = {
            "type": "json_schema",
            "schema": schema,
        }
    for entry in (entry for message in request.messages for entry in message.native):
        if entry.get("type") == _CONTAINER:
            options["container"] = entry["id"]
    parts: list[types.Message] = []
    while len(parts) <= _MAX_PAUSES:
        so_far: types.MessageParam = {"role": "assistant", "content": _native(parts)}
        async with messages.stream(
            model=settings.model,
            max_tokens=settings.max_tokens,
            messages=[*turns, so_far] if parts else turns,
            system=request.system or anthropic.omit,
            tools=tools or anthropic.omit,
            **options,
        ) as stream:
            if request.listener:
                async for text in stream.text_stream:
                    request.listener.token(text)
            parts.append(await stream.get_final_message())
        if container := parts[-1].container:
            options["container"] = container.id
        if parts[-1].stop_reason != "pause_turn":
            return parts
    raise Failure(f"its hosted tools were still running after {_MAX_PAUSES} pauses")


def _options(settings: ModelSettings, only_adapts: bool) -> Object:
    """The arguments for thinking, effort and temperature."""
    budget, effort = settings.thinking_budget, settings.reasoning_effort
    options: Object = {}
    if only_adapts or (effort and not budget and CLAUDE_CAN_ADAPT.search(settings.model)):
        if budget == 0 or effort == "none":
            if not CLAUDE_ALWAYS_THINKS.search(settings.model):
                options["thinking"] = {"type": "disabled"}
        elif budget or effort:
            options["thinking"] = {"type": "adaptive"}
        if effort:
            options["output_config"] = {
                "effort": "low" if effort in ("none", "minimal") else effort
            }
    elif budget is not None:
        enabled = {"type": "enabled", "budget_tokens": budget}
        options["thinking"] = enabled if budget else {"type": "disabled"}
    # The client has no temperature parameter, and the service refuses one beside thinking.
    thinks = options.get("thinking", {}).get("type") in ("enabled", "adaptive")
    if settings.temperature is not None and not (thinks or only_adapts):
        options["extra_body"] = {"temperature": settings.temperature}
    return options


def _turn(message: Message) -> types.MessageParam:
    native = [entry for entry in message.native if entry.get("type") != _CONTAINER]
    content: Any = native or [_block(block) for block in message.blocks]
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
    source: Any
    if block.type == "image" or block.media_type == "application/pdf":
        data = base64.b64encode(block.data).decode()
        source = {"type": "base64", "media_type": block.media_type, "data": data}
    else:
        text = block.data.decode("utf-8-sig", errors="replace")
        source = {"type": "text", "media_type": "text/plain", "data": text}
    if block.type == "image":
        return {"type": "image", "source": source}
    return {"type": "document", "source": source}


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
    if stop is None:
        raise Refusal("the stream ended before the answer did")
    truncated = stop in ("max_tokens", "model_context_window_exceeded")
    if not (truncated or (blocks and stop in _WHOLE_ANSWER)):
        raise Failure(f"it gave no answer (stop reason: {stop})")
    containers = [{"type": _CONTAINER, "id": part.container.id} for part in parts if part.container]
    usages = (read_output({"response": part}).usage for part in parts)
    usage = sum(filter(None, usages), Usage())
    used = [_TOOL_OF_RESULT[block.type] for block in blocks if block.type in _TOOL_OF_RESULT]
    return ModelReply(
        text="".join(block.text for block in blocks if block.type == "text"),
        tool_calls=[
            Block("tool_use", call_id=block.id, tool=block.name, args=admit(block.input))
            for block in blocks
            if block.type == "tool_use"
        ],
        truncated=truncated,
        usage=token_counts(usage),
        charges=usage.charges,
        hosted_tools_used=list(dict.fromkeys(used)),
        native=_native(parts) + containers[-1:],
    )
