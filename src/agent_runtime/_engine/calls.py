"""Calls to tools and models, with their events. A tool_call node is no more than one such call."""

import contextlib
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
import msgspec

from tracebus.concurrency import BackgroundCall
from tracebus.recorder import InterceptorError

from .._bundle.model import Template, ToolCall
from .._current_call import CallContext, question_in
from .._failure import Failure, describe
from .._providers.exchange import Block, ModelReply, ModelRequest
from .._tools import tool_output
from .._values import Object
from .journal import Journal, digest, without_attempts
from .journal_file import Failed, Finished, Started
from .node_run import NodeRun
from .run import Span, Waiting

_Make = Callable[[], Awaitable[Any]]


async def run_tool_call(node: NodeRun, config: ToolCall) -> Object:
    values = await node.bind()
    args = {
        name: arg.render(values) if isinstance(arg, Template) else arg
        for name, arg in config.args.items()
    }
    if config.tool not in node.run.tools.refs:  # A hosted tool passes the checks before the run.
        raise Failure(f"tool {config.tool!r} is not registered")
    try:
        return await call_tool(node, config.tool, args)
    except Failure as failure:
        failure.within(f"tool {config.tool!r}")
        raise


async def call_tool(node: NodeRun, ref: str, args: Object, turn: str = "", **labels: Any) -> Object:
    """Return the tool's output. A `Failure` has the tool's own exception as its cause.

    *turn* tells apart the calls of one node.
    """
    run, journal = node.run, node.run.journal
    span = Span(run, node, node.name)
    context = CallContext(span.id, partial(_key, node, turn, ref, args), commuter=node.commuter)
    signature = run.bundle.signatures.get(ref)
    make: _Make = partial(run.tools.call, ref, args, context)
    if signature and signature.timeout_seconds:
        make = partial(_call_within, signature.timeout_seconds, make)
    call = its_digest = ""
    earlier = None
    if journal.is_kept:
        call, its_digest = node.place + turn, digest((ref, args))
        context.answers = journal.answers(call, its_digest)
        node.doubtful_calls.append(call)
        if earlier := journal.recall(call, its_digest):
            make, labels = partial(_serve, earlier), labels | {"reused": True}
        else:
            make = partial(_journaled, journal, Started(call, ref), its_digest, make, context)

    span.emit("tool_start", tool=ref, args=args, **labels)
    try:
        output: Object = await run.perform(span.id, make)
        if question_in(output) and not journal.is_kept:
            raise Failure(
                "it asks a question, but only a run with a checkpoint can wait", fatal=True
            )
    except BaseException as error:
        span.fail("tool_error", error, tool=ref, **labels)
        if isinstance(error, Exception) and not isinstance(error, Failure | InterceptorError):
            raise Failure(describe(error)) from error
        raise
    if question_in(output):
        asked = Finished(call, its_digest, output)
        if not (earlier or context.open_question):  # As from a replay, which passes the journal by.
            journal.write(asked)
        span.finish("tool_paused", tool=ref, output=output, **labels)
        raise Waiting(list(filter(None, [journal.question(asked)])))
    node.doubtful_calls.clear()
    span.finish("tool_done", tool=ref, output=output, **labels)
    return output


def _key(node: NodeRun, turn: str, ref: str, args: Object) -> str:
    call = without_attempts(node.place + turn)
    return str(uuid.UUID(digest((node.run.state.run_id, call, ref, args)), version=4))


async def _call_within(seconds: int, make: _Make) -> Any:
    with anyio.move_on_after(seconds):
        return await make()
    raise Failure(f"it did not finish within its signature's timeout_seconds ({seconds})")


async def _serve(outcome: Finished | Failed) -> Object:
    if isinstance(outcome, Failed):
        raise Failure(outcome.error)
    return outcome.output


async def _journaled(
    journal: Journal, start: Started, its_digest: str, make: _Make, context: CallContext | None
) -> Any:
    journal.write(start)
    try:
        result = await make()
    except Exception as error:
        journal.write(Failed(start.call, its_digest, describe(error)))
        raise
    except BaseException:
        if context and (running := context.on_thread):
            running.done.then(partial(_write_late, journal, start.call, its_digest, running))
        raise
    output = result if context else msgspec.to_builtins(result)
    journal.write(Finished(start.call, its_digest, output))
    return result


def _write_late(journal: Journal, call: str, its_digest: str, ended: BackgroundCall) -> None:
    with contextlib.suppress(BaseException):  # Unless it succeeded, a resume makes it again.
        journal.write_late(Finished(call, its_digest, tool_output(ended.result())))


class _Tokens:
    """Turns a model's text into events as it arrives."""

    def __init__(self, span: Span, model: str, labels: Object) -> None:
        self._span, self._labels = span, {"model": model, **labels}
        self.has_begun = False

    def token(self, text: str) -> None:
        self.has_begun = True
        self._span.emit("llm_token", text=text, **self._labels)

    def restart(self) -> None:
        if self.has_begun:
            self._span.emit("llm_restart", **self._labels)
        self.has_begun = False


async def call_model(
    node: NodeRun, request: ModelRequest, turn: str = "/1", **labels: Any
) -> ModelReply:
    """Return a complete reply."""
    run, model, max_tokens = node.run, request.settings.name, request.settings.max_tokens
    span = Span(run, node, node.name)
    make: _Make = partial(run.models.complete, request)
    if run.journal.is_kept:
        call = node.place + turn
        node.doubtful_calls.append(call)
        if earlier := run.journal.recall(call):
            make, labels = partial(_serve_reply, earlier), labels | {"reused": True}
        else:
            make = partial(_journaled, run.journal, Started(call, model), "", make, None)
    request.listener = tokens = _Tokens(span, model, labels) if run.job.stream_tokens else None

    span.emit("llm_request", model=model, inputs=_show_request(request), **labels)
    try:
        reply: ModelReply = await run.perform(span.id, make)
    except BaseException as error:
        span.fail("llm_error", error, model=model, **labels)
        if isinstance(error, Failure):
            error.within(f"model {model!r}")
        raise
    if tokens and reply.text and not tokens.has_begun:  # From the journal, or from a replay.
        tokens.token(reply.text)
    details: Object = dict(reply.usage)
    if reply.tool_calls:
        details["tool_calls"] = [_show_block(call) for call in reply.tool_calls]
    span.finish("llm_response", model=model, output={"text": reply.text}, **details, **labels)
    if reply.truncated:
        raise Failure(f"the answer was cut off at max_tokens ({max_tokens}). Raise it.")
    for tool in reply.hosted_tools_used:
        node.emit("builtin_tool_used", tool=tool, **labels)
    return reply


async def _serve_reply(outcome: Finished | Failed) -> ModelReply:
    """Its tokens were counted when it was made."""
    return msgspec.convert(await _serve(outcome) | {"usage": {}, "charges": ()}, ModelReply)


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
