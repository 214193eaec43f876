"""pydantic-ai's agents and tools, through a capability that each run is given.

``wrap_tool_execute`` sees the model's arguments, but lies outside the retry budget and the error
hooks, which have to run in a replay. A toolset's ``call_tool`` lies inside them. The framework's
own tools, such as ``search_tools``, lie outside our toolset, and so run again.
"""

import logging
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from pydantic_ai import Agent, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.toolsets import WrapperToolset

from tracebus.integrations._announcements import Announcement, announce_tool, model_output
from tracebus.integrations._effects import note_effect, noting
from tracebus.integrations._hooks import Patches
from tracebus.integrations._state import LentState
from tracebus.integrations._structure import Function, StructureStep, hooked_scope
from tracebus.integrations._tool_hooks import HookedCall
from tracebus.models import read_usage
from tracebus.recorder import OpenStep, Scope

# What a tool can ask of its run.
_CONTEXT_METHODS = ("enqueue", "emit", "load_capability", "request_compaction", "cancel")

logger = logging.getLogger("tracebus")

_requested: ContextVar[Any] = ContextVar("tracebus.requested_call", default=None)


def install(patches: Patches) -> None:
    # Not the public `iter`, which names an agent after a variable of its caller's.
    patches.wrap(Agent, "_prepare_run", _with_capability)
    for name in filter(partial(hasattr, RunContext), _CONTEXT_METHODS):
        patches.wrap(RunContext, name, partial(noting, owner_of=lambda ctx: ctx.run_id))


def _with_capability(prepare_run: Function) -> Function:
    async def prepare(agent: Any, /, *args: Any, **options: Any) -> Any:
        if "capabilities" in options and hooked_scope() and not _is_durable(agent):
            options["capabilities"] = [*(options["capabilities"] or ()), StepCapability(agent)]
        elif "capabilities" not in options:
            _warn_once("tracebus does not fit this version of pydantic_ai. Upgrade tracebus")
        return await prepare_run(agent, *args, **options)

    return prepare


def _is_durable(agent: Any) -> bool:
    """An engine such as Temporal refuses a run that brings a toolset of its own."""
    parts: list[Any] = []
    agent.root_capability.apply(parts.append)
    modules = (base.__module__ for part in parts for base in type(part).__mro__)
    durable = any(module.startswith("pydantic_ai.durable_exec") for module in modules)
    if durable:
        _warn_once("A durable pydantic-ai agent cannot be hooked. Call it without its engine")
    return durable


@cache
def _warn_once(problem_and_remedy: str) -> None:
    logger.warning(
        "%s, or mark the tools with @tracebus.tool, so that a replay holds them back.",
        problem_and_remedy,
    )


class StepCapability(AbstractCapability):  # type: ignore[misc]
    def __init__(self, agent: Any) -> None:
        self._name = agent.name or "agent"
        self._model_request: Announcement | None = None

    def started(self, step: OpenStep, parent: Scope, input: object) -> None:
        """As a watcher. A streamed request is sent from another task than the one it wraps."""
        if self._model_request:
            self._model_request.notice(step, parent)

    def finished(self, step: OpenStep) -> None:
        pass

    def get_wrapper_toolset(self, toolset: Any) -> Any:
        return _RecordedToolset(toolset)

    async def wrap_run(self, ctx: Any, *, handler: Function) -> Any:
        scope = hooked_scope()
        if scope is None:
            return await handler()
        step = StructureStep(scope, "agent", self._name, {"prompt": ctx.prompt})
        with step.lasting(), step:
            step.watchers += (self,)
            result = await handler()
            step.output = {"output": result.output}
            return result

    async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Function) -> Any:
        scope = hooked_scope()
        if scope is None:
            return await handler(request_context)
        parts = [part for message in request_context.messages for part in message.parts]
        messages = [
            {"role": part.part_kind, "content": getattr(part, "content", None)} for part in parts
        ]
        name = request_context.model.model_name
        announcement = Announcement(scope, "reason", name, {"messages": messages})
        self._model_request = announcement
        try:
            reply = await handler(request_context)
        except BaseException as error:
            announcement.end(error=error, model=name)
            raise
        output = model_output(reply.text or "", [(c.tool_name, c.args) for c in reply.tool_calls])
        announcement.end(output, usage=read_usage(reply.usage), model=reply.model_name)
        return reply

    async def on_tool_validate_error(self, ctx: Any, *, call: Any, error: Any, **_: Any) -> Any:
        if scope := hooked_scope():
            announce_tool(scope, call.tool_name, call.args).end(error=error, may_have_run=False)
        raise error

    async def wrap_tool_execute(
        self, ctx: Any, *, call: Any, args: Any, handler: Function, **_: Any
    ) -> Any:
        scope = hooked_scope()
        if scope is None:
            return await handler(args)
        announcement = announce_tool(scope, call.tool_name, call.args)
        token = _requested.set(call)
        try:
            result = await handler(args)
        except BaseException as error:
            announcement.end(error=error)
            raise
        finally:
            _requested.reset(token)
        announcement.end(result, may_have_run=call.tool_kind is None)
        note_effect("tool_counted", ctx.usage, list)
        return result


class _RecordedToolset(WrapperToolset):  # type: ignore[misc]
    async def call_tool(self, name: str, tool_args: Any, ctx: Any, tool: Any) -> Any:
        body, scope, asked = self.wrapped.call_tool, hooked_scope(), _requested.get()
        if scope and asked:
            call = HookedCall(scope, asked.tool_name, asked.args, _function_of(tool))
            _lend_run(call, ctx)
            body = call.body(body, awaited=True)
        return await body(name, tool_args, ctx, tool)


def _function_of(tool: Any) -> object:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(schema, "function", None)


def _lend_run(call: HookedCall, ctx: Any) -> None:
    """An agent inside a tool may add to the run's usage. The run counts its own tools itself."""

    def count_tool() -> None:
        ctx.usage.tool_calls += 1

    call.effects.lent = [
        LentState("deps", ctx.deps),
        LentState("usage", ctx.usage, ignored=("tool_calls",)),
    ]
    call.effects.expect("tool_counted", ctx.usage, count_tool)
    call.effects.expect_calls(ctx.run_id, ctx, *_CONTEXT_METHODS)
