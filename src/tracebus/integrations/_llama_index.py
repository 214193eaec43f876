"""LlamaIndex's tools, and the calls that its agents announce in their stream of events.

An agent's ``_call_tool`` awaits a tool's ``acall``. A workflow that the user wrote calls a
``FunctionTool`` itself.
"""

import copy
import logging
from contextlib import suppress
from functools import partial
from typing import Any

from llama_index.core.agent.workflow import AgentInput, AgentOutput, ToolCallResult
from llama_index.core.agent.workflow.multi_agent_workflow import handoff
from llama_index.core.tools import FunctionTool
from workflows.context.context import Context
from workflows.context.state_store import DictState
from workflows.events import Event

from tracebus.integrations._announcements import (
    Announcement,
    announce_tool,
    announced,
    model_output,
)
from tracebus.integrations._effects import note_effect, noting, refuse_other_answer
from tracebus.integrations._hooks import Patches
from tracebus.integrations._llama_workflows import Worker, current_worker
from tracebus.integrations._state import LentState
from tracebus.integrations._structure import Function, hooked_scope
from tracebus.integrations._tool_hooks import HookedCall, ToolProxy, swap_tool, tool_patches
from tracebus.models import ReplyReader, read_usage
from tracebus.recorder import Scope

_CONTEXT_METHODS = ("write_event_to_stream", "send_event")
# What the agents keep in the store for themselves.
_AGENTS_KEYS = (
    *("memory", "scratchpad", "current_reasoning", "current_tool_calls", "num_tool_calls"),
    *("current_agent_name", "next_agent", "num_iterations"),
)
_HOOKED = "_tracebus_hooked"

logger = logging.getLogger("tracebus")


def install(patches: Patches) -> None:
    patches.wrap(Context, "write_event_to_stream", _announcing)
    with tool_patches(patches, "llama_index") as own:
        for agent in ("BaseWorkflowAgent", "AgentWorkflow"):
            path = f"llama_index.core.agent.workflow:{agent}._call_tool"
            swap_tool(own, path, {"acall"}, _proxy_for_agent, position=2)
        for method, body in (("call", "_fn"), ("acall", "_async_fn")):
            path = f"llama_index.core.tools:FunctionTool.{method}"
            swap_tool(own, path, {body}, partial(_proxy_for_code, body))
        for name in _CONTEXT_METHODS:
            own.wrap(Context, name, noting)
        own.wrap(Context, "wait_for_event", _noting_waits)


def _proxy_for_agent(agent: Any, ctx: Any, tool: Any, tool_input: Any) -> Any:
    scope = hooked_scope()
    if scope is None:
        return None
    call = _hooked_call(scope, tool, tool_input, ctx)
    if type(tool) is not FunctionTool or "acall" in vars(tool):
        # Any other tool may build its ToolOutput itself.
        call.failure_in = lambda output: output.content if output.is_error else None
        return ToolProxy(tool, acall=call.body(tool.acall, awaited=True))
    if tool._async_fn is not handoff:
        return _with_body(tool, "_async_fn", call.body(tool._async_fn, awaited=True))

    async def hand_off(**kwargs: Any) -> str:
        """A hand-off only changes the workflow's own state, so it runs in a replay too."""
        message: str = await handoff(**kwargs)
        call.metadata = {"role": "handoff"}
        call.body(lambda: message)()
        return message

    return _with_body(tool, "_async_fn", hand_off)


def _proxy_for_code(body: str, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    scope = None if _HOOKED in vars(tool) else hooked_scope()
    if scope is None:
        return None
    ctx = kwargs.pop(tool.ctx_param_name, None)
    call = _hooked_call(scope, tool, {"args": args, **kwargs} if args else kwargs, ctx)
    call.metadata = {"called_by": "code"}
    return _with_body(tool, body, call.body(getattr(tool, body), awaited=body == "_async_fn"))


def _with_body(tool: Any, name: str, body: Function) -> Any:
    """LlamaIndex shows a tool to its span handlers, so this is a real one where that is safe."""
    if type(tool) is not FunctionTool:  # It may keep state, which a copy would lose.
        return ToolProxy(tool, **{name: body})
    hooked = copy.copy(tool)
    vars(hooked).update({name: body, _HOOKED: True})
    return hooked


def _hooked_call(scope: Scope, tool: Any, arguments: object, ctx: Any) -> HookedCall:
    call = HookedCall(scope, tool.metadata.get_name(), arguments, getattr(tool, "_real_fn", None))
    if isinstance(ctx, Context) and getattr(tool, "requires_context", False):
        call.effects.expect_calls(ctx, ctx, *_CONTEXT_METHODS)
        call.effects.expect("wait_for_event", ctx, partial(_wait_again, call.name, ctx))
        # Any other store lies outside the process, and still has what the recording wrote.
        if storage := getattr(ctx.store, "_memory_storage", None):
            read = partial(_state_in, storage)
            call.effects.lent = [LentState("store", storage, read, _AGENTS_KEYS)]
    return call


def _state_in(storage: Any) -> object:
    state = storage.load_sync().data
    return state._data if isinstance(state, DictState) else state


def _noting_waits(wait_for_event: Function) -> Function:
    """A tool that waits is ended by an exception, and called again once the event has come."""

    async def waiting(ctx: Any, event_type: Any, *args: Any, **kwargs: Any) -> Any:
        answer = None
        try:
            answer = await wait_for_event(ctx, event_type, *args, **kwargs)
            return answer
        finally:
            wait = [_full_name(event_type), list(args), kwargs]
            note_effect("wait_for_event", ctx, lambda: [*wait, _content(answer)])

    return waiting


def _full_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _content(event: Any) -> object:
    return None if event is None else event.model_dump(mode="json")


def _event_classes(base: Any = Event) -> dict[str, type]:
    found = {_full_name(base): base}
    for subclass in base.__subclasses__():
        found |= _event_classes(subclass)
    return found


async def _wait_again(
    tool: str, ctx: Any, event_type: str, args: Any, kwargs: Any, recorded_answer: object
) -> None:
    answer = None
    with suppress(TimeoutError):
        answer = await ctx.wait_for_event(_event_classes()[event_type], *args, **kwargs)
    if _content(answer) != recorded_answer:
        refuse_other_answer(tool)


def _announcing(write_event_to_stream: Function) -> Function:
    def announce(ctx: Any, ev: Any) -> Any:
        if isinstance(ev, AgentInput | AgentOutput | ToolCallResult):
            worker, scope = current_worker.get(), hooked_scope()
            try:
                if worker and scope:
                    _hear(scope, worker, ev)
            except Exception:
                logger.exception("tracebus could not record LlamaIndex's %s.", type(ev).__name__)
        return write_event_to_stream(ctx, ev)

    return announce


def _hear(scope: Scope, worker: Worker, event: Any) -> None:
    if isinstance(event, AgentInput):
        messages = [{"role": each.role, "content": each.content} for each in event.input]
        name = worker.run.model_name(event.current_agent_name)
        request = Announcement(scope, "reason", name, {"messages": messages}, id(worker))
        worker.ending.push(lambda kind, error, traceback: request.abandon(error))
    elif isinstance(event, AgentOutput):
        if answered := announced(id(worker)):
            calls = [(call.tool_name, call.tool_kwargs) for call in event.tool_calls]
            reply = ReplyReader()
            reply.add(event.raw)
            usage = reply.usage or read_usage(event.response.additional_kwargs)
            output = model_output(event.response.content or "", calls)
            answered.end(output, usage=usage, model=reply.model)
    else:
        # A workflow may announce a result from another step than the one that ran the tool.
        unannounced, result = worker.run.tool_steps, event.tool_output
        if not unannounced[event.tool_name]:
            error = result.content if result.is_error else None
            call = announce_tool(scope, event.tool_name, event.tool_kwargs)
            call.end(result.raw_output, error=error)
        unannounced[event.tool_name] -= 1
