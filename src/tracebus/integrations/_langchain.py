"""LangChain's tools and models. ``BaseTool.run`` and ``arun`` call a tool's body, ``_run``."""

from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tracers.context import register_configure_hook

from tracebus.integrations._announcements import Announcement, announce_tool, model_output
from tracebus.integrations._hooks import Patches
from tracebus.integrations._structure import hooked_scope
from tracebus.integrations._tool_hooks import HookedCall, ToolProxy, swap_tool, tool_patches
from tracebus.models import langchain_usage
from tracebus.recorder import Scope, innermost

# Each is called with a tool's call before it is performed. LangGraph's file adds one.
on_tool_call: list[Callable[[HookedCall], None]] = []


def install(patches: Patches) -> None:
    source: Any = _HandlerSource()
    register_configure_hook(source, inheritable=True, handle_class=StepHandler)
    with tool_patches(patches, "langchain_core") as own:
        for method, body in (("run", "_run"), ("arun", "_arun")):
            needs = {body, "_filter_injected_args"}
            swap_tool(own, f"langchain_core.tools:BaseTool.{method}", needs, partial(_proxy, body))


def _proxy(body: str, tool: Any, /, tool_input: Any = None, *_: Any, **options: Any) -> Any:
    handlers = getattr(options.get("callbacks"), "handlers", ())
    handler = next((each for each in handlers if isinstance(each, StepHandler)), None)
    scope = handler.scope() if handler else hooked_scope()
    if scope is None:
        return None
    if isinstance(tool_input, dict):
        tool_input = tool._filter_injected_args(tool_input)
    coroutine = getattr(tool, "coroutine", None) if body == "_arun" else None
    function = coroutine or getattr(tool, "func", None) or getattr(tool, body)
    call = HookedCall(scope, tool.name, tool_input, function, _failure_in)
    for prepare in on_tool_call:
        prepare(call)
    return ToolProxy(tool, **{body: call.body(getattr(tool, body), awaited=body == "_arun")})


def _failure_in(result: Any) -> str | None:
    failed = isinstance(result, ToolMessage) and result.status == "error"
    return str(result.text) if failed else None


def shown_message(message: BaseMessage) -> dict[str, Any]:
    """Without the ids and metadata, which differ from run to run."""
    shown: dict[str, Any] = {"role": message.type, "content": message.content}
    if calls := getattr(message, "tool_calls", None):
        shown["tool_calls"] = [{"name": call["name"], "arguments": call["args"]} for call in calls]
    return shown


class _HandlerSource:
    """LangChain asks this, as it would a context variable, for a handler to add to each run."""

    def get(self) -> "StepHandler | None":
        scope = hooked_scope()
        return StepHandler(scope) if scope else None


class StepHandler(BaseCallbackHandler):
    """Announces model and tool calls. It is inherited by all that one run starts."""

    run_inline = True  # So that it is called in the context of the call.
    ignore_chain = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, scope: Scope) -> None:
        self._origin = scope
        self._open: dict[object, tuple[Announcement, str | None]] = {}

    def __deepcopy__(self, memo: object) -> "StepHandler":
        return self

    def scope(self) -> Scope | None:
        """A bare thread has no context, but it may have the config of a recorded run."""
        scope = hooked_scope()
        if scope or innermost():
            return scope
        with self._origin.copy():
            return hooked_scope() and self._origin

    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        shown = [shown_message(message) for conversation in messages for message in conversation]
        self._announce_model(serialized, {"messages": shown}, details)

    def on_llm_start(self, serialized: Any, prompts: Any, **details: Any) -> None:
        self._announce_model(serialized, {"prompts": prompts}, details)

    def _announce_model(self, serialized: Any, input: object, details: dict[str, Any]) -> None:
        if scope := self.scope():
            model = (details.get("metadata") or {}).get("ls_model_name")
            name = model or (serialized or {}).get("name") or "model"
            self._open[details["run_id"]] = Announcement(scope, "reason", name, input), model

    def on_llm_end(self, response: Any, *, run_id: object, **details: Any) -> None:
        if run_id not in self._open:
            return
        announcement, model = self._open.pop(run_id)
        generation = next((each for prompt in response.generations for each in prompt), None)
        message = getattr(generation, "message", None)
        calls = [(call["name"], call["args"]) for call in getattr(message, "tool_calls", ())]
        output = model_output(str(getattr(generation, "text", "")), calls)
        announcement.end(output, usage=langchain_usage(message), model=model)

    def on_llm_error(self, error: BaseException, *, run_id: object, **details: Any) -> None:
        if run_id in self._open:
            announcement, model = self._open.pop(run_id)
            announcement.end(error=error, model=model)

    def on_tool_start(self, serialized: Any, input_str: str, **details: Any) -> None:
        if scope := self.scope():
            inputs = details.get("inputs")
            call = announce_tool(scope, serialized["name"], input_str if inputs is None else inputs)
            self._open[details["run_id"]] = call, None

    def on_tool_end(self, output: Any, *, run_id: object, **details: Any) -> None:
        if run_id in self._open:
            shown = output.content if isinstance(output, ToolMessage) else output
            self._open.pop(run_id)[0].end(shown, error=_failure_in(output))

    on_tool_error = on_llm_error
