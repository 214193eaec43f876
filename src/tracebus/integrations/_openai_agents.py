"""The OpenAI Agents SDK.

The SDK opens a span for each agent even while its tracing is off, and our step follows that span.
A tool's body is replaced inside the SDK's error handler, so that a tool that raised is a failure.
An agent that serves as a tool is not held back: its own calls are, and so its approvals, usage and
events reach the outer run in a replay too.
"""

import dataclasses
import inspect
import sys
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from agents import tool as tools
from agents.run import AgentRunner
from agents.run_internal import run_loop, tool_actions, tool_execution, turn_resolution
from agents.tracing import AgentSpanData, spans

from tracebus.concurrency import set_meanwhile
from tracebus.events import ErrorInfo
from tracebus.integrations._effects import Effects
from tracebus.integrations._hooks import Patches
from tracebus.integrations._state import LentState
from tracebus.integrations._structure import Function, StructureStep, hooked_scope, in_step
from tracebus.integrations._tool_hooks import HookedCall, ToolProxy, named_arguments, swap_tool
from tracebus.recorder import Scope

# A streamed run stores these errors and raises them later. Until then only its span knows of them.
_ERROR_OF_SPAN = {
    "Max turns exceeded": "MaxTurnsExceeded",
    "Guardrail tripwire triggered": "InputGuardrailTripwireTriggered",
}


@dataclasses.dataclass
class _RunningAgent:
    step: StructureStep
    earlier_error: BaseException | None  # The one that was being handled at its start.
    stored_error: ErrorInfo | Exception | None = None


_running: dict[int, _RunningAgent] = {}  # By the id of its span.
_run_input: ContextVar[object] = ContextVar("tracebus.openai_agents_input", default=None)


def install(patches: Patches) -> None:
    invoker = "agents.tool:_FailureHandlingFunctionToolInvoker.__call__"
    swap_tool(patches, invoker, {"_invoke_tool_impl", "_function_tool"}, _hooked_invoker)
    for module in (tools, tool_execution):
        patches.wrap(module, "_invoke_function_tool_with_metadata", _with_hooked_bare_tool)
    for action in _LOCAL_TOOLS:
        _wrap_class_method(patches, action, "execute", partial(_with_hooked_local_tool, action))
    _wrap_class_method(patches, "ComputerAction", "_execute_action_and_capture", _as_computer_call)
    for span_class in (spans.NoOpSpan, spans.SpanImpl):
        patches.wrap(span_class, "start", _starting_step)
        patches.wrap(span_class, "finish", _finishing_step)
        patches.wrap(span_class, "set_error", _noting_error)
    patches.wrap(run_loop, "run_input_guardrails_with_queue", _noting_guardrails_error)
    for name in ("run", "run_streamed"):
        patches.wrap(AgentRunner, name, _noting_input)
    for module in (turn_resolution, run_loop):
        patches.wrap(module, "run_final_output_hooks", _noting_output)
    patches.wrap(turn_resolution, "execute_handoffs", partial(in_step, describe=_handoff_step))


def _wrap_class_method(patches: Patches, action: str, name: str, make: Function) -> None:
    owner = getattr(tool_actions, action)
    patches.set(owner, name, classmethod(make(getattr(owner, name).__func__)))


def _tool_call(scope: Scope, name: str, arguments: object, context: Any) -> HookedCall:
    return HookedCall(
        scope, name, arguments, effects=Effects([LentState("context", context.context)])
    )


def _hooked_invoker(invoker: Any, ctx: Any, input: str) -> Any:
    """For the tools that ``function_tool``, ``as_tool`` and MCP servers make."""
    scope, tool, body = hooked_scope(), invoker._function_tool, invoker._invoke_tool_impl
    if scope is None or tool is None:
        return None
    if tool._is_agent_tool:
        step = StructureStep(scope, "handoff", tool.name, named_arguments(input))
        body = in_step(body, lambda *_: step, output=lambda result: result)
    else:
        call = _tool_call(scope, tool.name, input, ctx)
        call.function = invoker._get_wrapped_callable()
        body = call.body(body, awaited=True)
    return ToolProxy(invoker, _invoke_tool_impl=body)


def _with_hooked_bare_tool(invoke: Function) -> Function:
    """For a ``FunctionTool`` that was given its ``on_invoke_tool`` by hand."""

    async def hooked(*, function_tool: Any, context: Any, arguments: str) -> Any:
        scope, body = hooked_scope(), function_tool.on_invoke_tool
        if scope and not hasattr(body, "__agents_bind_function_tool__"):
            call = _tool_call(scope, function_tool.name, arguments, context)
            function_tool = ToolProxy(function_tool, on_invoke_tool=call.body(body, awaited=True))
        return await invoke(function_tool=function_tool, context=context, arguments=arguments)

    return hooked


def _member(item: Any, name: str) -> Any:
    """The SDK passes the model's calls on as objects or as dicts."""
    value: Any = item.get(name) if isinstance(item, dict) else getattr(item, name, None)
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value


def _hooked_shell(tool: Any, asked: Any, call_with: Function) -> Any:
    if tool.executor is None:
        return tool
    return ToolProxy(tool, executor=call_with(_member(asked, "action")).body(tool.executor))


def _hooked_custom_tool(tool: Any, asked: Any, call_with: Function) -> Any:
    call = call_with({"input": _member(asked, "input")})
    return ToolProxy(tool, on_invoke_tool=call.body(tool.on_invoke_tool))


def _hooked_editor(tool: Any, asked: Any, call_with: Function) -> Any:
    def edit(method: str, operation: Any) -> Any:
        arguments = {name: getattr(operation, name) for name in ("type", "path", "diff")}
        return call_with(arguments).body(getattr(tool.editor, method))(operation)

    methods = {name: partial(edit, name) for name in ("create_file", "update_file", "delete_file")}
    return ToolProxy(tool, editor=ToolProxy(tool.editor, **methods))


# For each class that runs such a tool, the tool's field in the call, and what hooks it.
_LOCAL_TOOLS: dict[str, tuple[str, Function]] = {
    "ShellAction": ("shell_tool", _hooked_shell),
    "LocalShellAction": ("local_shell_tool", _hooked_shell),
    "CustomToolAction": ("custom_tool", _hooked_custom_tool),
    "ApplyPatchAction": ("apply_patch_tool", _hooked_editor),
}


def _with_hooked_local_tool(action: str, execute: Function) -> Function:
    field, hook = _LOCAL_TOOLS[action]

    async def hooked(cls: type, *, call: Any, **others: Any) -> Any:
        if scope := hooked_scope():
            tool = getattr(call, field)
            call_with = partial(_tool_call, scope, tool.name, context=others["context_wrapper"])
            call = dataclasses.replace(call, **{field: hook(tool, call.tool_call, call_with)})
        return await execute(cls, call=call, **others)

    return hooked


def _as_computer_call(act: Function) -> Function:
    async def hooked(cls: type, computer: Any, tool_call: Any) -> Any:
        scope, body = hooked_scope(), act
        if scope:
            arguments = tool_call.model_dump(include={"action", "actions"}, exclude_none=True)
            body = HookedCall(scope, "computer", arguments).body(act)
        return await body(cls, computer, tool_call)

    return hooked


def _starting_step(start: Function) -> Function:
    def started(span: Any, mark_as_current: bool = False) -> None:
        start(span, mark_as_current)
        is_agent = mark_as_current and isinstance(span.span_data, AgentSpanData)
        scope = hooked_scope() if is_agent and id(span) not in _running else None
        if scope:
            step = StructureStep(scope, "agent", span.span_data.name, _run_input.get())
            _running[id(span)] = _RunningAgent(step, sys.exception())
            step.start().__enter__()

    return started


def _finishing_step(finish: Function) -> Function:
    def finished(span: Any, reset_current: bool = False) -> None:
        with suppress(KeyError):
            agent = _running.pop(id(span))
            agent.step.__exit__()
            error = sys.exception()  # The SDK finishes its spans in a `finally`.
            error = None if error is agent.earlier_error else error
            if agent.stored_error and not isinstance(error, Exception):
                agent.step.finish("failure", agent.stored_error, wait=False)
            elif error is not None:
                agent.step.fail(error, wait=False)
            else:
                agent.step.finish(wait=False)
        finish(span, reset_current)

    return finished


def _noting_error(set_error: Function) -> Function:
    def noted(span: Any, error: Any) -> None:
        agent, message = _running.get(id(span)), _member(error, "message")
        if agent and message in _ERROR_OF_SPAN:
            agent.stored_error = ErrorInfo(_ERROR_OF_SPAN[message], message, "agents.exceptions")
        set_error(span, error)

    return noted


def _noting_guardrails_error(run_guardrails: Function) -> Function:
    """Those of a streamed run may have a task of their own, whose error is raised only later."""

    async def noted(*args: Any, **options: Any) -> Any:
        try:
            return await run_guardrails(*args, **options)
        except Exception as error:
            if running := _current_agent():
                running.stored_error = error
            raise

    return noted


def _current_agent() -> _RunningAgent | None:
    step = hooked_scope()
    return next((each for each in list(_running.values()) if each.step is step), None)


def _noting_input(run: Function) -> Function:
    def asked(input: object) -> AbstractContextManager[None]:
        """Of a conversation only the last item, since the model's step has the others."""
        shown = input[-1:] if isinstance(input, list) else input
        is_shown = isinstance(shown, str | list)
        return set_meanwhile(_run_input, {"input": shown} if is_shown else None)

    async def awaited(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
        with asked(input):
            return await run(runner, starting_agent, input, **options)

    def streamed(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
        with asked(input):  # The task that it starts keeps a copy of this context.
            return run(runner, starting_agent, input, **options)

    return awaited if inspect.iscoroutinefunction(run) else streamed


def _noting_output(run_hooks: Function) -> Function:
    async def noted(agent: Any, hooks: Any, context_wrapper: Any, final_output: Any) -> None:
        if running := _current_agent():
            running.step.output = {"output": final_output}
            if getattr(running.stored_error, "type", None) == "MaxTurnsExceeded":
                running.stored_error = None  # A handler has answered in its place.
        await run_hooks(agent, hooks, context_wrapper, final_output)

    return noted


def _handoff_step(scope: Scope, *, run_handoffs: list[Any], **_: Any) -> StructureStep:
    first = run_handoffs[0]  # The SDK refuses any others.
    arguments = named_arguments(first.tool_call.arguments)
    return StructureStep(scope, "handoff", first.handoff.tool_name, arguments)
