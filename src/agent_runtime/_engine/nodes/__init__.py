"""What each type of node does in one attempt."""

from collections.abc import Awaitable, Callable
from typing import Any

from ..._bundle import model
from ..._values import Object
from ..calls import run_tool_call
from .containers import run_loop, run_map, run_parallel, run_subflow
from .prompt import run_prompt
from .router import run_router

HANDLERS: dict[type, Callable[[Any, Any], Awaitable[Object]]] = {
    model.ToolCall: run_tool_call,
    model.Prompt: run_prompt,
    model.Router: run_router,
    model.Map: run_map,
    model.Loop: run_loop,
    model.Parallel: run_parallel,
    model.Subflow: run_subflow,
}
