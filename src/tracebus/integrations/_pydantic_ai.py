"""pydantic-ai's tools, through a capability that wraps the toolset of a run.

``wrap_tool_execute`` sees the model's arguments, but lies outside the retry budget and the error
hooks, which have to run in a replay. A toolset's ``call_tool`` lies inside them.
"""

from contextvars import ContextVar
from typing import Any

from tracebus.integrations._tool_hooks import HookedCall, ToolHook

_requested: ContextVar[Any] = ContextVar("tracebus.requested_call", default=None)


def _install() -> None:
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.toolsets import WrapperToolset

    class RecordedToolset(WrapperToolset):  # type: ignore[misc]
        async def call_tool(self, name: str, tool_args: Any, ctx: Any, tool: Any) -> Any:
            body, recorder, asked = self.wrapped.call_tool, hook.recorder.get(), _requested.get()
            if recorder and asked:
                call = HookedCall(recorder, asked.tool_name, asked.args, lambda: asked.tool_call_id)
                body = call.body(body, awaited=True)
            return await body(name, tool_args, ctx, tool)

    class ToolCapability(AbstractCapability):  # type: ignore[misc]
        def get_wrapper_toolset(self, toolset: Any) -> Any:
            return RecordedToolset(toolset)

        async def wrap_tool_execute(
            self, ctx: Any, *, call: Any, args: Any, handler: Any, **_: Any
        ) -> Any:
            token = _requested.set(call)
            try:
                return await handler(args)
            finally:
                _requested.reset(token)

    hook.plugins.append(ToolCapability())


hook = ToolHook("pydantic_ai", _install)
