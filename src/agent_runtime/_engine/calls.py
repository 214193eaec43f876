"""A node's calls to tools and models, with their events."""

from functools import partial
from typing import Any

import anyio

from tracebus.recorder import InterceptorError

from .._bundle.model import ModelSettings
from .._failure import Failure, describe
from .._providers.exchange import Block, Message, ModelReply, ModelRequest
from .._values import Object
from .node_run import NodeRun
from .run import Span


async def call_tool(step: NodeRun, ref: str, args: Object, **labels: Any) -> Object:
    """Return the tool's output. A `Failure` has the tool's own exception as its cause."""
    run = step.run
    span = Span(run, step, step.name)
    span.emit("tool_start", tool=ref, args=args, **labels)
    signature = run.bundle.signatures.get(ref)
    if signature and signature.timeout_seconds:
        call = partial(_call_within, signature.timeout_seconds, span, ref, args)
    else:
        call = partial(run.tools.call, ref, args, span.id)
    try:
        await run.observer.delivered()
        output = await run.observer.perform(span.id, call)
    except BaseException as error:
        span.fail("tool_error", error, tool=ref, **labels)
        if isinstance(error, Exception) and not isinstance(error, Failure | InterceptorError):
            raise Failure(describe(error)) from error
        raise
    span.finish("tool_done", tool=ref, output=output, **labels)
    return output


async def _call_within(seconds: int, span: Span, ref: str, args: Object) -> Object:
    with anyio.move_on_after(seconds):
        return await span.run.tools.call(ref, args, span.id)
    raise Failure(f"it did not finish within its signature's timeout_seconds ({seconds})")


def request_for(settings: ModelSettings, system: str, messages: list[Message]) -> ModelRequest:
    return ModelRequest(
        provider=settings.provider,
        model=settings.model,
        system=system,
        messages=messages,
        max_tokens=settings.max_tokens,
        temperature=settings.temperature,
        thinking_budget=settings.thinking_budget,
        reasoning_effort=settings.reasoning_effort,
    )


async def call_model(step: NodeRun, model: str, request: ModelRequest, **labels: Any) -> ModelReply:
    """Return a complete reply. *model* is the name as configured."""
    run = step.run
    span = Span(run, step, step.name)
    span.emit("llm_request", model=model, inputs=_show_request(request), **labels)
    try:
        await run.observer.delivered()
        reply = await run.observer.perform(span.id, partial(run.models.complete, request))
    except BaseException as error:
        span.fail("llm_error", error, model=model, **labels)
        if isinstance(error, Failure):
            error.within(f"model {model!r}")
        raise
    details: Object = dict(reply.usage)
    if reply.tool_calls:
        details["tool_calls"] = [_show_block(call) for call in reply.tool_calls]
    span.finish("llm_response", model=model, output={"text": reply.text}, **details, **labels)
    if reply.truncated:
        raise Failure(f"the answer was cut off at max_tokens ({request.max_tokens}). Raise it.")
    for tool in reply.hosted_tools_used:
        step.emit("builtin_tool_used", tool=tool, **labels)
    return reply


def _show_request(request: ModelRequest) -> Object:
    settings = {
        "system": request.system or None,
        "temperature": request.temperature,
        "thinking_budget": request.thinking_budget,
        "reasoning_effort": request.reasoning_effort,
    }
    messages = [{"role": m.role, "content": _show_content(m.content)} for m in request.messages]
    return {"messages": messages, **{k: v for k, v in settings.items() if v is not None}}


def _show_content(content: str | list[Block]) -> Any:
    return content if isinstance(content, str) else [_show_block(block) for block in content]


def _show_block(block: Block) -> Object:
    if block.type == "text":
        return {"type": "text", "text": block.text}
    if block.type == "tool_use":
        return {"type": "tool_use", "id": block.call_id, "tool": block.tool, "input": block.args}
    if block.type == "tool_result":
        return {"type": block.type, "id": block.call_id, "tool": block.tool, "content": block.text}
    return {"type": block.type, "media_type": block.media_type, "size_bytes": len(block.data)}
