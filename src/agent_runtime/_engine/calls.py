"""Calls to tools and models, with their events. A tool_call node is no more than one such call."""

from functools import partial
from typing import Any

import anyio

from tracebus.recorder import InterceptorError

from .._bundle.model import Template, ToolCall
from .._failure import Failure, describe, within
from .._providers.exchange import Block, ModelReply, ModelRequest
from .._values import Object
from .node_run import NodeRun
from .run import Span


async def run_tool_call(node: NodeRun, config: ToolCall) -> Object:
    values = await node.bind()
    args = {
        name: arg.render(values) if isinstance(arg, Template) else arg
        for name, arg in config.args.items()
    }
    if config.tool not in node.run.tools.refs:  # A hosted tool passes the checks before the run.
        raise Failure(f"tool {config.tool!r} is not registered")
    with within(f"tool {config.tool!r}"):
        return await call_tool(node, config.tool, args)


async def call_tool(node: NodeRun, ref: str, args: Object, **labels: Any) -> Object:
    """Return the tool's output. A `Failure` has the tool's own exception as its cause."""
    run = node.run
    span = Span(run, node, node.name)
    span.emit("tool_start", tool=ref, args=args, **labels)
    signature = run.bundle.signatures.get(ref)
    if signature and signature.timeout_seconds:
        call = partial(_call_within, signature.timeout_seconds, span, ref, args)
    else:
        call = partial(run.tools.call, ref, args, span.id)
    try:
        output: Object = await run.perform(span.id, call)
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


async def call_model(node: NodeRun, request: ModelRequest, **labels: Any) -> ModelReply:
    """Return a complete reply."""
    run, model, max_tokens = node.run, request.settings.name, request.settings.max_tokens
    span = Span(run, node, node.name)
    span.emit("llm_request", model=model, inputs=_show_request(request), **labels)
    try:
        reply: ModelReply = await run.perform(span.id, partial(run.models.complete, request))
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
        raise Failure(f"the answer was cut off at max_tokens ({max_tokens}). Raise it.")
    for tool in reply.hosted_tools_used:
        node.emit("builtin_tool_used", tool=tool, **labels)
    return reply


def _show_request(request: ModelRequest) -> Object:
    options = {
        "system": request.system or None,
        "temperature": request.settings.temperature,
        "thinking_budget": request.settings.thinking_budget,
        "reasoning_effort": request.settings.reasoning_effort,
    }
    messages = [{"role": m.role, "content": _show_content(m.content)} for m in request.messages]
    return {"messages": messages, **{k: v for k, v in options.items() if v is not None}}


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
