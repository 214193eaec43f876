"""CrewAI's tools: native calls go through ``run``, and those in text mode through ``invoke``."""

from contextvars import ContextVar
from functools import partial
from typing import Any

from tracebus.integrations._tool_hooks import HookedCall, ToolHook, ToolProxy

# Each method, and the attribute through which it calls the tool's body.
_METHODS = {
    "base_tool:BaseTool.run": "_run",
    "base_tool:BaseTool.arun": "_arun",
    "base_tool:Tool.run": "func",
    "base_tool:Tool.arun": "_arun",
    "structured_tool:CrewStructuredTool.invoke": "func",
    "structured_tool:CrewStructuredTool.ainvoke": "func",
}

# In text mode CrewAI announces a call by the name that the model wrote, and so does its step.
_written_names: ContextVar[dict[str, str]] = ContextVar("tracebus.written_names")


def _install() -> None:
    for path, body in _METHODS.items():
        hook.patch(f"crewai.tools.{path}", {body}, partial(_proxy, body, path.endswith("invoke")))
    for method in ("_use", "_ause"):
        hook.patch(f"crewai.tools.tool_usage:ToolUsage.{method}", {"action"}, _note_written_name)


def _note_written_name(usage: Any, *, tool: Any, **_: Any) -> None:
    if hook.recorder.get() and usage.action:
        _written_names.set(_written_names.get({}) | {tool.name: usage.action.tool})


def _proxy(body: str, text_mode: bool, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    recorder = hook.recorder.get()
    if recorder is None:
        return None
    from crewai.events.event_context import get_current_parent_id
    from crewai.tools.tool_failure import ToolFailure
    from crewai.utilities.string_utils import sanitize_tool_name

    def failure_in(result: Any) -> str | None:
        return result.message if isinstance(result, ToolFailure) else None

    name = sanitize_tool_name(tool.name)
    if text_mode:
        name = _written_names.get({}).get(tool.name, name)
        arguments = args[0] if args else kwargs.get("input")
    else:
        arguments = {"args": args, **kwargs} if args else kwargs
    call = HookedCall(recorder, name, arguments, get_current_parent_id, failure_in)
    return ToolProxy(tool, **{body: call.body(getattr(tool, body), awaited=body == "_arun")})


hook = ToolHook("crewai", _install)
