"""LangChain's and LangGraph's tools: ``BaseTool.run`` and ``arun`` call the body, ``_run``."""

from functools import partial
from typing import Any

from tracebus.integrations._tool_hooks import HookedCall, ToolHook, ToolProxy


def _install() -> None:
    for method, body in (("run", "_run"), ("arun", "_arun")):
        needs = {body, "_filter_injected_args", "set_config_context"}
        hook.patch(f"langchain_core.tools:BaseTool.{method}", needs, partial(_proxy, body))


def _proxy(body: str, tool: Any, /, tool_input: Any = None, *_: Any, **options: Any) -> Any:
    recorder = hook.recorder.get() or _recorder_in(options.get("callbacks"))
    if recorder is None:
        return None
    from langchain_core.runnables import ensure_config

    def run_id() -> object:
        return getattr(ensure_config().get("callbacks"), "parent_run_id", None)

    if isinstance(tool_input, dict):
        tool_input = tool._filter_injected_args(tool_input)
    call = HookedCall(recorder, tool.name, tool_input, run_id, _failure_in)
    return ToolProxy(tool, **{body: call.body(getattr(tool, body), awaited=body == "_arun")})


def _recorder_in(callbacks: Any) -> Any:
    """A bare thread has no context, but it may have been handed the config of a recorded run."""
    for handler in getattr(callbacks, "handlers", ()):
        if hasattr(type(handler), "_tool_recorder"):
            return handler._tool_recorder(callbacks.parent_run_id)
    return None


def _failure_in(result: Any) -> str | None:
    from langchain_core.messages import ToolMessage

    failed = isinstance(result, ToolMessage) and result.status == "error"
    return str(result.text) if failed else None


hook = ToolHook("langchain_core", _install)
