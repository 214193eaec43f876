"""CrewAI's tools: native calls go through ``run``, and those in text mode through ``invoke``."""

from functools import partial
from typing import Any

from tracebus.integrations._tool_hooks import HookedCall, ToolHook, ToolProxy

# Each method, and the attributes through which it calls the tool's body and its validation.
_METHODS = {
    "base_tool:BaseTool.run": ("_run", "_validate_kwargs"),
    "base_tool:BaseTool.arun": ("_arun", "_validate_kwargs"),
    "base_tool:Tool.run": ("func", "_validate_kwargs"),
    "base_tool:Tool.arun": ("_arun", "_validate_kwargs"),
    "structured_tool:CrewStructuredTool.invoke": ("func", "_parse_args"),
    "structured_tool:CrewStructuredTool.ainvoke": ("func", "_parse_args"),
}


def _install() -> None:
    for path, (body, validation) in _METHODS.items():
        hook.patch(f"crewai.tools.{path}", {body, validation}, partial(_proxy, body, validation))


def _proxy(body: str, validation: str, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    recorder = hook.recorder.get()
    if recorder is None:
        return None
    from crewai.tools.tool_failure import ToolFailure
    from crewai.utilities.string_utils import sanitize_tool_name

    def failure_in(result: Any) -> str | None:
        return result.message if isinstance(result, ToolFailure) else None

    if validation == "_parse_args":
        arguments = args[0] if args else kwargs.get("input")
    else:
        arguments = {"args": args, **kwargs} if args else kwargs
    call = HookedCall(recorder, sanitize_tool_name(tool.name), arguments, failure_in)
    replaced = {
        body: call.body(getattr(tool, body), awaited=body == "_arun"),
        validation: call.validation(getattr(tool, validation)),
    }
    return ToolProxy(tool, **replaced)


hook = ToolHook("crewai", _install)
