"""Google's Gemini API."""

import json
import math
from collections.abc import Mapping
from contextlib import AsyncExitStack

import httpx2
from google import genai
from google.genai import errors, types

from tracebus.events import Usage
from tracebus.models import ReplyReader

from .._failure import Failure
from .._values import admit, parse_object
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
from .families import GEMINI_TAKES_BUDGET
from .network import connection_error, http_options

_HOSTED_TOOLS = {
    "gemini:code_execution": types.Tool(code_execution=types.ToolCodeExecution()),
    "gemini:google_search": types.Tool(google_search=types.GoogleSearch()),
    "gemini:url_context": types.Tool(url_context=types.UrlContext()),
}
_MADE_UP_ID = "gemini-"
# As Google's own OpenAI-compatible endpoint turns an effort into a budget.
_BUDGET_OF_EFFORT = {"none": 0, "minimal": 1024, "low": 1024, "medium": 8192}
_LARGEST_BUDGET = 24_576
_TIMEOUT_MS = 600_000  # As the other two clients have by default.


def connect(key: str, env: Mapping[str, str], cleanup: AsyncExitStack) -> Complete:
    url = env.get("GOOGLE_GEMINI_BASE_URL") or "https://generativelanguage.googleapis.com"
    # The client's own choice of transport works on asyncio only.
    http = httpx2.AsyncClient(limits=httpx2.Limits(max_connections=1000), **http_options(env, url))
    cleanup.push_async_callback(http.aclose)
    # The client's default, v1, has neither the "-latest" names nor the preview models.
    options = types.HttpOptions(
        base_url=url, api_version="v1beta", httpx_async_client=http, timeout=_TIMEOUT_MS
    )
    client = cleanup.enter_context(genai.Client(vertexai=False, api_key=key, http_options=options))

    async def complete(request: ModelRequest) -> ModelReply:
        contents: list[types.ContentUnion] = [_content(message) for message in request.messages]
        try:
            stream = await client.aio.models.generate_content_stream(
                model=request.settings.model, contents=contents, config=_config(request)
            )
            chunks = []
            async for chunk in stream:
                chunks.append(chunk)
                if request.listener and (text := _text(_parts([chunk]))):
                    request.listener.token(text)
            return _reply(chunks)
        except errors.APIError as error:
            raise Refusal(str(error), error.code, _retry_headers(error)) from error
        except httpx2.TransportError as error:
            raise connection_error(url, error) from error

    return complete


def _retry_headers(error: errors.APIError) -> Mapping[str, str]:
    """Google says in the error's body how long to wait, as in "40s"."""
    details = error.details.get("error", {}) if isinstance(error.details, dict) else {}
    for detail in details.get("details", []) if isinstance(details, dict) else []:
        if delay := detail.get("retryDelay"):
            return {"retry-after": str(math.ceil(float(delay.removesuffix("s"))))}
    return getattr(error.response, "headers", {})


def _thinking(settings: ModelSettings) -> types.ThinkingConfig | None:
    """The service refuses a budget and a level together."""
    budget, effort = settings.thinking_budget, settings.reasoning_effort
    if effort and (effort == "none" or GEMINI_TAKES_BUDGET.match(settings.model)):
        budget = _BUDGET_OF_EFFORT.get(effort, _LARGEST_BUDGET) if budget is None else budget
    elif effort:
        level = "XHIGH" if effort == "max" else effort.upper()
        return types.ThinkingConfig(thinking_level=types.ThinkingLevel(level))
    return None if budget is None else types.ThinkingConfig(thinking_budget=budget)


def _config(request: ModelRequest) -> types.GenerateContentConfig:
    settings = request.settings
    tools: types.ToolListUnion = [_HOSTED_TOOLS[name] for name in request.hosted_tools]
    if request.tools:
        functions = [
            types.FunctionDeclaration(
                name=tool.name, description=tool.description, parameters_json_schema=tool.parameters
            )
            for tool in request.tools
        ]
        tools.append(types.Tool(function_declarations=functions))
    config = types.GenerateContentConfig(
        system_instruction=request.system or None,
        max_output_tokens=settings.max_tokens,
        temperature=settings.temperature,
        thinking_config=_thinking(settings),
        tools=tools or None,
        automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
    )
    if request.tools and request.hosted_tools:
        config.tool_config = types.ToolConfig(include_server_side_tool_invocations=True)
    if request.response_schema:
        config.response_mime_type = "application/json"
        config.response_schema = types.Schema.model_validate(request.response_schema)
    return config


def _content(message: Message) -> types.Content:
    # By way of JSON, in which a thought signature is base64.
    native = [types.Part.model_validate_json(json.dumps(part)) for part in message.native]
    parts = native or [_part(block) for block in message.blocks]
    return types.Content(role="model" if message.role == "assistant" else "user", parts=parts)


def _part(block: Block) -> types.Part:
    call_id = None if block.call_id.startswith(_MADE_UP_ID) else block.call_id
    if block.type == "text":
        return types.Part(text=block.text)
    if block.type == "tool_use":
        call = types.FunctionCall(id=call_id, name=block.tool, args=block.args)
        return types.Part(function_call=call)
    if block.type == "tool_result":
        response = {"error": block.text} if block.is_error else parse_object(block.text)
        result = types.FunctionResponse(id=call_id, name=block.tool, response=response)
        return types.Part(function_response=result)
    return types.Part.from_bytes(data=block.data, mime_type=block.media_type)


def _parts(chunks: list[types.GenerateContentResponse]) -> list[types.Part]:
    contents = [chunk.candidates[0].content for chunk in chunks if chunk.candidates]
    return [part for content in contents if content for part in content.parts or []]


def _text(parts: list[types.Part]) -> str:
    return "".join(part.text or "" for part in parts if not part.thought)


def _reply(chunks: list[types.GenerateContentResponse]) -> ModelReply:
    candidates = [chunk.candidates[0] for chunk in chunks if chunk.candidates]
    parts = _parts(chunks)
    finish = next((one.finish_reason for one in reversed(candidates) if one.finish_reason), None)
    for chunk in chunks:
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            raise Failure(f"it refused the prompt: {chunk.prompt_feedback.block_reason.value}")
    if finish is None:
        raise Refusal("the stream ended before the answer did")
    truncated = finish == types.FinishReason.MAX_TOKENS
    if not truncated and (finish != types.FinishReason.STOP or not parts):
        raise Failure(f"it gave no complete answer (finish reason: {finish.value})")

    calls = [
        Block(
            "tool_use",
            call_id=call.id or f"{_MADE_UP_ID}{call.name}-{index}",
            tool=call.name or "",
            args=admit(call.args or {}),
        )
        for index, part in enumerate(parts)
        if (call := part.function_call)
    ]
    used = {
        "gemini:code_execution": any(part.code_execution_result for part in parts),
        "gemini:google_search": any(one.grounding_metadata for one in candidates),
    }
    reader = ReplyReader()
    for chunk in chunks:
        reader.add(chunk)
    usage = reader.usage or Usage()
    return ModelReply(
        text=_text(parts),
        tool_calls=calls,
        truncated=truncated,
        usage=token_counts(usage),
        charges=usage.charges,
        hosted_tools_used=[name for name, ran in used.items() if ran],
        native=_native(parts),
    )


def _native(parts: list[types.Part]) -> list[dict[str, object]]:
    """Return the parts to send back, with the pieces of streamed text joined again."""
    native: list[dict[str, object]] = []
    for part in parts:
        fields = part.model_dump(mode="json", exclude_none=True)
        if native and fields.keys() == native[-1].keys() == {"text"}:
            native[-1]["text"] = f"{native[-1]['text']}{part.text}"
        elif fields != {"text": ""}:
            native.append(fields)
    return native
