"""DSPy's modules, tools and cache.

A reply from DSPy's cache is a model call, since a replay elsewhere has no such cache. A replay
never reads or writes the real one, which the recording itself has filled.
"""

import sys
import traceback
from functools import partial
from typing import Any

from dspy import Module, Predict, Prediction, Tool
from dspy.clients.cache import Cache
from dspy.utils.parallelizer import ParallelExecutor

from tracebus.integrations._hooks import Patches
from tracebus.integrations._structure import (
    Function,
    StructureStep,
    hooked_scope,
    in_step,
    under_current_step,
)
from tracebus.integrations._tool_hooks import HookedCall, ToolProxy, swap_tool
from tracebus.integrations._trampolines import is_our_frame
from tracebus.recorder import Call, Scope, StepOptions, active_interceptor, ask, perform

# They say how to reach the model, and may hold credentials.
_CONNECTION_KEYS = ("api_key", "api_base", "base_url", "headers", "extra_headers", "extra_query")


def install(patches: Patches) -> None:
    if patches.module != "dspy":  # DSPy imports ReAct on first use.
        return patches.wrap(sys.modules[patches.module], "format_error_for_lm", _as_without_us)
    for name in ("__call__", "acall"):
        swap_tool(patches, f"dspy:Tool.{name}", {"func"}, _hooked_tool)
        patches.wrap(Module, name, partial(in_step, describe=_module_step, output=_fields))
    patches.wrap(Cache, "get", _recording_hits)
    patches.wrap(Cache, "put", _not_in_a_replay)
    patches.wrap(ParallelExecutor, "execute", _keeping_the_step)


def _hooked_tool(tool: Tool, /, *_: Any, **arguments: Any) -> Any:
    scope = hooked_scope()
    is_final_answer = getattr(tool.func, "__module__", None) == "dspy.predict.react"
    if scope is None or is_final_answer:
        return None
    return ToolProxy(tool, func=HookedCall(scope, tool.name, arguments, tool.func).body(tool.func))


def _module_step(scope: Scope, module: Any, /, *args: Any, **inputs: Any) -> StructureStep:
    if isinstance(module, Predict):  # Its inputs are in the model call below it.
        return StructureStep(scope, "node", type(module).__name__)
    shown = {"args": args, **inputs} if args else inputs
    return StructureStep(scope, "agent", type(module).__name__, shown)


def _fields(result: Any) -> object:
    if not isinstance(result, Prediction):
        return None
    return {name: value for name, value in result.items() if isinstance(value, str | int | float)}


def _recording_hits(get: Function) -> Function:
    def looked_up(cache: Any, request: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if hooked_scope() is None:
            return get(cache, request, *args, **kwargs)
        asked = {key: value for key, value in request.items() if key not in _CONNECTION_KEYS}
        call = Call("model", "dspy.cache", asked, optional=True)
        if active_interceptor():
            answer = ask(call)
            return answer.result()["cached"] if answer else None
        reply = get(cache, request, *args, **kwargs)
        if reply is not None:  # Under a key of its own, so that its tokens are not counted again.
            perform(call, lambda: {"cached": reply})
        return reply

    return looked_up


def _not_in_a_replay(put: Function) -> Function:
    def stored(*args: Any, **kwargs: Any) -> None:
        if not (hooked_scope() and active_interceptor()):
            put(*args, **kwargs)

    return stored


def _keeping_the_step(execute: Function) -> Function:
    def executed(executor: Any, function: Function, *args: Any, **kwargs: Any) -> Any:
        return execute(executor, under_current_step(function), *args, **kwargs)

    return executed


def _as_without_us(format_error: Function) -> Function:
    """ReAct shows the model a failed tool's traceback, so our frames must not be in it.

    A replay has none of the tool's frames, and perhaps other paths. It takes the recorded text.
    """

    def formatted(error: BaseException, *, traceback_frames: int = 0) -> str:
        if traceback_frames <= 0 or hooked_scope() is None:
            return str(format_error(error, traceback_frames=traceback_frames))

        def text() -> str:
            return "\n" + _traceback_without_ours(error, traceback_frames).strip()

        request = {"error": f"{type(error).__name__}: {error}"}
        options = StepOptions(phase="observe")
        return perform(Call("input", "dspy.traceback", request, options=options), text)

    return formatted


def _traceback_without_ours(error: BaseException, most_frames: int) -> str:
    described = traceback.TracebackException.from_exception(error)
    chain = [described]
    for link in chain:
        link.stack[:] = [frame for frame in link.stack if not is_our_frame(frame)][:most_frames]
        chain += filter(None, [link.__cause__, link.__context__, *(link.exceptions or ())])
    return "".join(described.format())
