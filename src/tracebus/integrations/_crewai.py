"""CrewAI's crews, tasks, agents, flows and tools.

A native tool call goes through ``run``, and one in text mode through ``invoke``. Delegating is a
hand-off and no call, so that a replay runs the coworker too.
"""

import logging
from contextvars import ContextVar
from functools import partial
from typing import Any

from crewai import Agent, Crew, Flow, Task
from crewai.events.event_bus import CrewAIEventsBus
from crewai.tools.agent_tools.base_agent_tools import BaseAgentTool
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.string_utils import sanitize_tool_name

from tracebus.concurrency import current_loop
from tracebus.integrations._announcements import (
    Announcement,
    announce_tool,
    announced,
    model_output,
)
from tracebus.integrations._hooks import Patches
from tracebus.integrations._structure import Function, StructureStep, hooked_scope, in_step
from tracebus.integrations._tool_hooks import (
    HookedCall,
    ToolProxy,
    named_arguments,
    swap_tool,
    tool_patches,
)
from tracebus.models import read_usage
from tracebus.recorder import Scope

# Each method, and the attribute through which it calls the tool's body.
_TOOL_METHODS = {
    "base_tool:BaseTool.run": "_run",
    "base_tool:BaseTool.arun": "_arun",
    "base_tool:Tool.run": "func",
    "base_tool:Tool.arun": "_arun",
    "structured_tool:CrewStructuredTool.invoke": "func",
    "structured_tool:CrewStructuredTool.ainvoke": "func",
}

logger = logging.getLogger("tracebus")

# In text mode CrewAI announces a call by the name that the model wrote, and so does its step.
_written_names: ContextVar[dict[str, str]] = ContextVar("tracebus.written_names")


def install(patches: Patches) -> None:
    for owner, names, describe, output in (
        (Crew, ("kickoff", "akickoff"), _crew_step, _answer),
        (Task, ("_execute_core", "_aexecute_core"), _task_step, _answer),
        (Agent, ("execute_task", "aexecute_task"), _agent_step, None),
        (Agent, ("kickoff",), _lone_agent_step_outside_a_loop, _answer),
        (Agent, ("kickoff_async",), _lone_agent_step, _answer),
        (Flow, ("kickoff_async",), _flow_step, _answer),
        (Flow, ("_execute_method",), _method_step, lambda ending: _answer(ending[0])),
    ):
        for name in names:
            patches.wrap(owner, name, partial(in_step, describe=describe, output=output))
    # Its listeners run late, on other threads, where they cannot tell whose call it is.
    patches.wrap(CrewAIEventsBus, "emit", _announcing)
    with tool_patches(patches, "crewai") as own:
        for path, body in _TOOL_METHODS.items():
            proxy_for = partial(_proxy, body, path.endswith("invoke"))
            swap_tool(own, f"crewai.tools.{path}", {body}, proxy_for)
        for name in ("_use", "_ause"):
            swap_tool(own, f"crewai.tools.tool_usage:ToolUsage.{name}", {"action"}, _note_name)


def _answer(result: Any) -> dict[str, Any]:
    is_crewais = type(result).__module__.startswith("crewai.")
    return {"output": getattr(result, "raw", result) if is_crewais else result}


def _crew_step(scope: Scope, crew: Any, /, inputs: Any = None, *_: Any, **__: Any) -> Any:
    if crew.stream:  # It returns at once, and kicks off again when the stream is read.
        return None
    return StructureStep(scope, "agent", crew.name or "crew", inputs, crew)


def _task_step(scope: Scope, task: Any, /, *_: Any, **__: Any) -> StructureStep:
    name = task.name if task.name and task.name != task.description else "task"
    return StructureStep(scope, "node", name, {"description": task.description}, task)


def _agent_step(scope: Scope, agent: Any, /, *_: Any, **__: Any) -> StructureStep:
    return StructureStep(scope, "agent", agent.role.strip(), owner=agent)


def _lone_agent_step(scope: Scope, agent: Any, /, messages: Any, *_: Any, **__: Any) -> Any:
    return StructureStep(scope, "agent", agent.role.strip(), {"messages": messages}, agent)


def _lone_agent_step_outside_a_loop(*args: Any, **kwargs: Any) -> Any:
    """Inside a loop, ``kickoff`` returns the coroutine of ``kickoff_async``."""
    return None if current_loop() else _lone_agent_step(*args, **kwargs)


def _is_crewais_own(flow: Any) -> bool:
    """An agent's loop and its memory are flows too."""
    return type(flow).__module__.startswith("crewai.") and type(flow) is not Flow


def _flow_step(scope: Scope, flow: Any, /, inputs: Any = None, *_: Any, **__: Any) -> Any:
    if _is_crewais_own(flow) or flow.stream:
        return None
    return StructureStep(scope, "agent", flow.name or type(flow).__name__, inputs, flow)


def _method_step(scope: Scope, flow: Any, method_name: str, /, *_: Any, **__: Any) -> Any:
    return None if _is_crewais_own(flow) else StructureStep(scope, "node", method_name)


def _note_name(usage: Any, *, tool: Any = None, **_: Any) -> None:
    if tool and usage.action and hooked_scope():
        _written_names.set(_written_names.get({}) | {tool.name: usage.action.tool})


def _proxy(body: str, text_mode: bool, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    scope = hooked_scope()
    if scope is None:
        return None
    name = sanitize_tool_name(tool.name)
    if text_mode:
        name = _written_names.get({}).get(tool.name, name)
        arguments = args[0] if args else kwargs.get("input")
    else:
        arguments = {"args": args, **kwargs} if args else kwargs
    original = getattr(tool, "_original_tool", None) or tool
    if isinstance(original, BaseAgentTool):
        hand_off = StructureStep(scope, "handoff", name, named_arguments(arguments))
        hooked = in_step(getattr(tool, body), lambda *_, **__: hand_off, _answer)
    else:
        function = getattr(original, "func", None) or original._run
        call = HookedCall(scope, name, arguments, function, _failure_in)
        hooked = call.body(getattr(tool, body), awaited=body == "_arun")
    return ToolProxy(tool, **{body: hooked})


def _failure_in(result: Any) -> str | None:
    return result.message if isinstance(result, ToolFailure) else None


def _announcing(emit: Function) -> Function:
    def announce(bus: Any, source: Any, event: Any) -> Any:
        handling = emit(bus, source, event)  # It links an ending event to the starting one.
        if event.type.startswith(("llm_call_", "tool_usage_")) and (scope := hooked_scope()):
            try:
                _hear(scope, event)
            except Exception:
                logger.exception("tracebus could not record CrewAI's event %s.", event.type)
        return handling

    return announce


def _hear(scope: Scope, event: Any) -> None:
    if event.type == "llm_call_started":
        name = event.model or "model"
        Announcement(scope, "reason", name, {"messages": event.messages}, event.call_id)
    elif event.type == "tool_usage_started":
        announce_tool(scope, event.tool_name, event.tool_args, event.event_id)
    elif event.type == "llm_call_completed" and (call := announced(event.call_id)):
        call.end(_model_output(event.response), usage=read_usage(event.usage), model=event.model)
    elif event.type == "llm_call_failed" and (call := announced(event.call_id)):
        call.end(error=event.error, model=event.model)
    elif event.type.startswith("tool_usage_") and (call := announced(event.started_event_id)):
        error = getattr(event, "error", None) or _failure_in(getattr(event, "failure", None))
        cached = getattr(event, "from_cache", False)
        call.end(getattr(event, "output", None), error=error, may_have_run=not cached)


def _model_output(response: Any) -> dict[str, Any]:
    """The response is a text, or else the tool calls in the provider's own form."""
    if not isinstance(response, list):
        return model_output(str(response), [])
    calls = []
    for call in response:
        function = call.get("function", call) if isinstance(call, dict) else vars(call.function)
        calls.append((function.get("name"), function.get("arguments")))
    return model_output("", calls)
