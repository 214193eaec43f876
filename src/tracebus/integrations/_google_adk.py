"""Google's Agent Development Kit.

A tool steers its agent through its ``tool_context``: state, actions, artifacts and requests for
confirmation. Those are stored as the call's effects. The kit's own tools that only steer, or that
run another agent, are not held back.
"""

import inspect
from functools import partial
from typing import Any

from google.adk.agents.base_agent import BaseAgent
from google.adk.agents.context import Context
from google.adk.flows.llm_flows.tools import _caller
from google.adk.tools.function_tool import FunctionTool
from google.adk.workflow._base_node import BaseNode
from google.adk.workflow._tool_node import _ToolNode

from tracebus.integrations._effects import note_effect
from tracebus.integrations._hooks import Patches
from tracebus.integrations._structure import Function, StructureStep, hooked_scope, in_step
from tracebus.integrations._tool_hooks import HookedCall, ToolProxy, swap_tool
from tracebus.recorder import Scope

# The methods of a context that a replay calls again.
_REPEATED_METHODS = (
    "request_confirmation",
    "request_credential",
    "save_artifact",
    "render_ui_widget",
    "add_session_to_memory",
)
_ACTIONS = ("skip_summarization", "transfer_to_agent", "transfer_reason", "escalate", "route")
# The modules of the tools that are not held back.
_STEERING_TOOLS = (
    "google.adk.tools.agent_tool",
    "google.adk.tools._node_tool",
    "google.adk.tools.transfer_to_agent_tool",
    "google.adk.tools.exit_loop_tool",
    "google.adk.tools.set_model_response_tool",
    "google.adk.agents.llm.task._finish_task_tool",
)


def install(patches: Patches) -> None:
    path = "google.adk.tools.function_tool:FunctionTool.run_async"
    swap_tool(patches, path, {"_invoke_callable"}, _hooked_function_tool)
    patches.wrap(_caller, "_call_tool_async", _with_hooked_tool)
    path = f"{_ToolNode.__module__}:_ToolNode._run_tool_with_plugin_callbacks"
    swap_tool(patches, path, {"tool", "run_async"}, _hooked_tool_node)
    for name in _REPEATED_METHODS:
        patches.wrap(Context, name, partial(_noting_calls, name))
    patches.wrap(BaseAgent, "run_async", partial(in_step, describe=_agent_step))
    patches.wrap(BaseNode, "run", partial(in_step, describe=_node_step))


def _only_steers(tool: Any) -> bool:
    makers = (getattr(tool, "func", None), type(tool).run_async)
    return any(getattr(each, "__module__", None) in _STEERING_TOOLS for each in makers)


def _hooked_function_tool(tool: Any, *, args: dict[str, Any], tool_context: Any) -> Any:
    """Only the function is held back, so the checks of arguments and confirmation run again."""
    scope = hooked_scope()
    if scope is None or _only_steers(tool):
        return None
    # A subclass may have added a credential.
    arguments = {name: value for name, value in args.items() if name not in tool._ignore_params}

    async def invoke(target: Any, bound: Any) -> Any:
        body = tool._invoke_callable
        if target is tool.func:  # And not the function that says whether to ask for confirmation.
            body = _held_back(scope, tool, arguments, tool_context, body)
        return await body(target, bound)

    return ToolProxy(tool, _invoke_callable=invoke)


def _hooked(tool: Any) -> Any:
    """*tool*, with a step for each call, unless it is a function tool and has one anyway."""

    async def run_async(*, args: dict[str, Any], tool_context: Any) -> Any:
        scope, body = hooked_scope(), tool.run_async
        if scope and _only_steers(tool):
            role = "node" if tool.name in ("exit_loop", "set_model_response") else "handoff"
            step = StructureStep(scope, role, tool.name, args)  # type: ignore[arg-type]
            body = in_step(body, lambda *_, **__: step, output=lambda result: result)
        elif scope and type(tool).run_async is not FunctionTool.run_async:
            body = _held_back(scope, tool, args, tool_context, body)
        return await body(args=args, tool_context=tool_context)

    return ToolProxy(tool, run_async=run_async)


def _with_hooked_tool(call_tool: Function) -> Function:
    return lambda tool, *args, **kwargs: call_tool(_hooked(tool), *args, **kwargs)


def _hooked_tool_node(node: Any, **_: Any) -> Any:
    return ToolProxy(node, tool=_hooked(node.tool)) if hooked_scope() else None


def _held_back(scope: Scope, tool: Any, arguments: Any, context: Any, body: Function) -> Function:
    async def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return await body(*args, **kwargs)
        finally:
            actions = context.actions  # Asking for them also finds changes inside state's values.
            if actions.state_delta:
                note_effect("state", context, lambda: [dict(actions.state_delta)])
            if taken := actions.model_dump(include=set(_ACTIONS), exclude_none=True):
                note_effect("actions", context, lambda: [taken])

    def take_actions(taken: dict[str, Any]) -> None:
        for name in taken.keys() & _ACTIONS:
            setattr(context.actions, name, taken[name])

    function = getattr(tool, "func", None)
    call = HookedCall(scope, tool.name, arguments, function, _failure_in)
    call.effects.expect_calls(context, context, *_REPEATED_METHODS)
    call.effects.expect("state", context, context.state.update)
    call.effects.expect("actions", context, take_actions)
    return call.body(run)


def _failure_in(result: Any) -> str | None:
    """An MCP tool's failure comes back as its result."""
    failed = isinstance(result, dict) and result.get("isError") is True
    return str(result.get("content")) if failed else None


def _noting_calls(name: str, method: Function) -> Function:
    def plain(context: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = method(context, *args, **kwargs)
        note_effect(name, context, lambda: [list(args), kwargs])
        return result

    async def awaited(context: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = await method(context, *args, **kwargs)
        note_effect(name, context, lambda: [list(args), kwargs])
        return result

    return awaited if inspect.iscoroutinefunction(method) else plain


def _agent_step(scope: Scope, agent: Any, *_: Any, **__: Any) -> StructureStep:
    return StructureStep(scope, "agent", agent.name, owner=agent)


def _node_step(scope: Scope, node: Any, **_: Any) -> StructureStep | None:
    """An agent is a node too, and has its own step."""
    return None if isinstance(node, BaseAgent) else StructureStep(scope, "node", node.name)
