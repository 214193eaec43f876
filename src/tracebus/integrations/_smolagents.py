"""smolagents. A ``CodeAgent``'s code runs again in a replay, and the tools that it calls do not."""

import threading
from functools import partial
from typing import Any

from smolagents import FinalAnswerTool, MultiStepAgent, local_python_executor, monitoring
from smolagents.tools import PipelineTool

from tracebus.integrations._hooks import Patches
from tracebus.integrations._printing import output_not_compared
from tracebus.integrations._structure import (
    Function,
    StructureStep,
    hooked_scope,
    in_step,
    under_current_step,
)
from tracebus.integrations._tool_hooks import HookedCall, ToolProxy, swap_tool
from tracebus.recorder import Scope


def install(patches: Patches) -> None:
    swap_tool(patches, "smolagents.tools:Tool.__call__", {"forward", "setup"}, _hooked_tool)
    patches.wrap(PipelineTool, "__call__", _as_tool_call)
    patches.wrap(MultiStepAgent, "run", partial(in_step, describe=_run_step, output=_answer))
    patches.wrap(MultiStepAgent, "_run_stream", partial(in_step, describe=_agent_step))
    patches.wrap(local_python_executor, "timeout", _keeping_the_step)
    patches.wrap(monitoring.Monitor, "update_metrics", _printing_durations)
    patches.wrap(monitoring.AgentLogger, "log", _printing_from_threads)


def _arguments(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Code that the model wrote may pass them by position."""
    named = dict(zip(tool.inputs, args, strict=False)) | kwargs
    named.pop("sanitize_inputs_outputs", None)
    return named


def _hooked_tool(tool: Any, /, *_: Any, **__: Any) -> Any:
    scope = hooked_scope()
    # The final answer is only handed through, and may be any object.
    if scope is None or type(tool).forward is FinalAnswerTool.forward:
        return None

    def set_up_and_run(*args: Any, **kwargs: Any) -> Any:
        if not tool.is_initialized:  # This may load a model or connect, which a replay need not.
            tool.setup()
        return tool.forward(*args, **kwargs)

    def forward(*args: Any, **kwargs: Any) -> Any:
        call = HookedCall(scope, tool.name, _arguments(tool, args, kwargs), tool.forward)
        return call.body(set_up_and_run)(*args, **kwargs)

    return ToolProxy(tool, is_initialized=True, forward=forward)


def _as_tool_call(run: Function) -> Function:
    def hooked(tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        scope, body = hooked_scope(), run
        if scope:
            body = HookedCall(scope, tool.name, _arguments(tool, args, kwargs)).body(run)
        return body(tool, *args, **kwargs)

    return hooked


def _run_step(
    scope: Scope, agent: Any, task: str, stream: bool = False, *_: Any, **__: Any
) -> StructureStep | None:
    """A streamed run has done nothing yet when it returns."""
    return None if stream else _agent_step(scope, agent, task)


def _agent_step(scope: Scope, agent: Any, task: str, *_: Any, **__: Any) -> StructureStep:
    return StructureStep(scope, "agent", agent.name or type(agent).__name__, {"task": task}, agent)


def _answer(result: Any) -> object:
    answer = result.output if type(result).__name__ == "RunResult" else result
    return str(answer) if isinstance(answer, str) else answer


def _keeping_the_step(timeout: Function) -> Function:
    """The model's code runs in a thread of its own, so that it can be timed out."""
    return lambda seconds: lambda function: timeout(seconds)(under_current_step(function))


def _printing_durations(update_metrics: Function) -> Function:
    """The line with a step's duration differs from run to run."""
    return output_not_compared()(update_metrics)


def _printing_from_threads(log: Function) -> Function:
    """So does the order of the lines about tools that run at once."""

    def logged(*args: Any, **kwargs: Any) -> Any:
        in_pool = threading.current_thread().name.startswith("ThreadPoolExecutor")
        return (output_not_compared()(log) if in_pool else log)(*args, **kwargs)

    return logged
