"""OpenAI's chat completions, and any server that speaks them."""

import base64
import re
from collections.abc import AsyncIterable, Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import asdict
from typing import Any, cast

import httpx2
import openai
from openai.types import ReasoningEffort, chat
from openai.types.chat.chat_completion_chunk import ChoiceDeltaToolCall
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from tracebus.events import Usage
from tracebus.models import ReplyReader

from .._failure import Failure
from .._values import compact_json, parse_object
from .exchange import Block, Complete, Message, ModelReply, ModelRequest, Refusal, token_counts
from .network import connection_error, http_options

# Reasoning models refuse `max_tokens`, which many compatible servers still need.
_REASONING_MODEL = re.compile(r"o[1-9]|gpt-[5-9]")


def connect(key: str, env: Mapping[str, str], cleanup: AsyncExitStack) -> Complete:
    url = env.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    client = openai.AsyncOpenAI(
        api_key=key,
        base_url=url,
        organization=env.get("OPENAI_ORG_ID"),
        project=env.get("OPENAI_PROJECT_ID"),
        max_retries=0,
        http_client=openai.DefaultAsyncHttpxClient(**http_options(env, url)),
    )
    cleanup.push_async_callback(client.close)
    completions = client.chat.completions  # Imports more, off the loop.

    async def complete(request: ModelRequest) -> ModelReply:
        try:
            async with await completions.create(**_parameters(request)) as stream:
                # The client stops reading at [DONE], losing the connection; trio also warns.
                await stream.response.aread()
                return await _assemble(stream, url)
        except openai.APIStatusError as error:
            raise Refusal(str(error), error.status_code, error.response.headers) from error
        except (openai.APIConnectionError, httpx2.TransportError) as error:
            raise connection_error(url, error) from error
        except openai.APIError as error:  # Sent within a stream, so it has a type and no status.
            raise Refusal(str(error), 500 if error.type == "server_error" else 400) from error

    return complete


def _parameters(request: ModelRequest) -> CompletionCreateParamsStreaming:
    settings = request.settings
    messages = [part for message in request.messages for part in _messages(message)]
    if request.system:
        messages.insert(0, {"role": "system", "content": request.system})
    parameters: CompletionCreateParamsStreaming = {
        "model": settings.model,
        "messages": messages,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if _REASONING_MODEL.match(settings.model):
        parameters["max_completion_tokens"] = settings.max_tokens
        if settings.reasoning_effort:
            parameters["reasoning_effort"] = cast(ReasoningEffort, settings.reasoning_effort)
    else:
        parameters["max_tokens"] = settings.max_tokens
    if settings.temperature is not None:
        parameters["temperature"] = settings.temperature
    if request.tools:
        functions: list[Any] = [asdict(tool) for tool in request.tools]
        parameters["tools"] = [{"type": "function", "function": each} for each in functions]
    if request.response_schema:
        schema = {**request.response_schema, "additionalProperties": False}
        parameters["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "response", "strict": True, "schema": schema},
        }
    return parameters


def _messages(message: Message) -> Iterator[chat.ChatCompletionMessageParam]:
    if message.role == "assistant":
        yield _assistant_message(message.blocks)
    elif isinstance(message.content, str):
        yield {"role": "user", "content": message.content}
    elif any(block.type == "tool_result" for block in message.content):
        for block in message.content:
            yield {"role": "tool", "tool_call_id": block.call_id, "content": block.text}
    else:
        yield {"role": "user", "content": [_user_part(block) for block in message.content]}


def _user_part(block: Block) -> chat.ChatCompletionContentPartParam:
    if block.type == "text":
        return {"type": "text", "text": block.text}
    if block.type != "image":
        raise Failure(
            f"OpenAI models are sent images only, not a document ({block.media_type}). "
            "Use an Anthropic or Gemini model."
        )
    url = f"data:{block.media_type};base64,{base64.b64encode(block.data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _assistant_message(blocks: list[Block]) -> chat.ChatCompletionAssistantMessageParam:
    if any(block.type in ("image", "document") for block in blocks):
        raise Failure("OpenAI takes no image or document in an assistant turn.")
    text = "".join(block.text for block in blocks)
    calls: list[chat.ChatCompletionMessageFunctionToolCallParam] = [
        {
            "type": "function",
            "id": block.call_id,
            "function": {"name": block.tool, "arguments": compact_json(block.args)},
        }
        for block in blocks
        if block.type == "tool_use"
    ]
    if calls:
        return {"role": "assistant", "content": text or None, "tool_calls": calls}
    return {"role": "assistant", "content": text}


def _opens_call(piece: ChoiceDeltaToolCall) -> bool:
    return bool(piece.id and piece.function and piece.function.name)


async def _assemble(stream: AsyncIterable[chat.ChatCompletionChunk], url: str) -> ModelReply:
    text, refusal = [], []
    calls: list[Block] = []
    latest: dict[int, Block] = {}
    finish, counter = None, ReplyReader(url)
    async for chunk in stream:
        if chunk.usage or not chunk.choices or chunk.choices[0].finish_reason:
            counter.add(chunk)
        for choice in (chunk.choices or [])[:1]:
            finish = choice.finish_reason or finish
            if choice.delta is None:  # As in Azure's content filter notes.
                continue
            text.append(choice.delta.content or "")
            refusal.append(choice.delta.refusal or "")
            for piece in choice.delta.tool_calls or []:
                call = latest.get(piece.index)
                # Some compatible servers give all calls one index, and only their ids differ.
                if call is None or (_opens_call(piece) and call.call_id not in ("", piece.id)):
                    call = latest[piece.index] = Block("tool_use", args="")
                    calls.append(call)
                call.call_id = piece.id or call.call_id
                if piece.function:
                    call.tool = piece.function.name or call.tool
                    call.args += piece.function.arguments or ""
    if finish is None:
        raise Refusal("the stream ended before the answer did")
    if any(refusal) or finish == "content_filter":
        raise Failure(f"it refused to answer: {''.join(refusal) or finish}")
    for call in calls:
        parsed = parse_object(call.args or "{}")
        call.args = call.args if parsed is None else parsed
    usage = counter.usage or Usage()
    truncated = finish == "length"
    return ModelReply("".join(text), calls, truncated, token_counts(usage), charges=usage.charges)
