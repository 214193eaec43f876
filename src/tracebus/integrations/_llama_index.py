"""The tools of LlamaIndex's agents, whose ``_call_tool`` awaits the tool's ``acall``."""

import copy
from typing import Any

from tracebus.integrations._tool_hooks import HookedCall, ToolHook, ToolProxy


def _install() -> None:
    for agent in ("BaseWorkflowAgent", "AgentWorkflow"):
        path = f"llama_index.core.agent.workflow:{agent}._call_tool"
        hook.patch(path, {"acall"}, _proxy, position=2)


def _proxy(agent: Any, ctx: Any, tool: Any, tool_input: Any) -> Any:
    recorder = hook.recorder.get()
    if recorder is None:
        return None
    from llama_index.core.agent.workflow.multi_agent_workflow import handoff
    from llama_index.core.tools import FunctionTool

    call = HookedCall(recorder, tool.metadata.get_name(), tool_input)
    if type(tool) is not FunctionTool or "acall" in vars(tool):
        # Any other tool may build its ToolOutput itself, or keep state that a copy would lose.
        call.failure_in = lambda output: output.content if output.is_error else None
        return ToolProxy(tool, acall=call.body(tool.acall, awaited=True))

    async def hand_off(**kwargs: Any) -> str:
        """A hand-off only changes the workflow's own state, which a replay needs changed too."""
        message: str = await handoff(**kwargs)
        call.body(lambda: message)()
        return message

    hooked = copy.copy(tool)  # LlamaIndex shows the tool to its span handlers, so it is a real one.
    body = tool._async_fn
    hooked._async_fn = hand_off if body is handoff else call.body(body, awaited=True)
    return hooked


hook = ToolHook("llama_index.core", _install)
