"""LangGraph's graphs and nodes, and what a tool can do to the graph that runs it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import ensure_config
from langgraph.constants import TAG_HIDDEN
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.pregel import Pregel, _algo, _runner
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from tracebus.integrations._effects import note_effect, noting, refuse_other_answer
from tracebus.integrations._hooks import Patches
from tracebus.integrations._langchain import on_tool_call, shown_message
from tracebus.integrations._state import LentState
from tracebus.integrations._structure import Function, StructureStep, in_step
from tracebus.integrations._tool_hooks import HookedCall
from tracebus.recorder import OpenStep, Scope

_RUNTIME, _SCRATCHPAD, _READ = "__pregel_runtime", "__pregel_scratchpad", "__pregel_read"
# The channels that only steer the graph.
_STEERING = ("branch:", "join:", "__pregel", "__resume__", "__interrupt__", "__no_writes__")
# These lie behind `put`, which may first ask a model for embeddings.
_STORE_WRITES = ("_apply_put_ops", "_insertinmem_store")


def install(patches: Patches) -> None:
    for name in ("invoke", "ainvoke", "stream", "astream"):
        patches.wrap(Pregel, name, partial(in_step, describe=_graph_step, output=_graph_output))
    for name in ("run_with_retry", "arun_with_retry"):
        patches.wrap(_runner, name, partial(in_step, describe=_node_step))
    for name in _STORE_WRITES:
        patches.wrap(InMemoryStore, name, noting)
    patches.wrap(_algo.LazyAtomicCounter, "__call__", _noting_interrupts)
    on_tool_call.append(_lend_graph)
    patches.on_undo(lambda: on_tool_call.remove(_lend_graph))


class _GraphStep(StructureStep):
    """A graph, or with a *task* one of its nodes."""

    task: Any = None

    def fail(self, error: BaseException, *, wait: bool = True) -> None:
        if isinstance(error, ParentCommand):  # A hand-off to a node of the graph around this one.
            self.output = {"goto": _targets(error.args[0])}
            return self.finish(wait=wait)
        return super().fail(error, wait=wait)

    def finish(self, status: str = "success", error: Any = None, *, wait: bool = True) -> None:
        task, self.task = self.task, None
        if task and status == "success" and self.output is None:
            self.guarded(lambda: setattr(self, "output", _written_by(task)))
        super().finish(status, error, wait=wait)


def _graph_step(scope: Scope, graph: Any, /, input: Any = None, *_: Any, **__: Any) -> _GraphStep:
    return _GraphStep(scope, "agent", graph.get_name(), _shown(input), graph)


def _node_step(scope: Scope, task: Any, *_: Any, **__: Any) -> _GraphStep | None:
    if TAG_HIDDEN in task.config.get("tags", ()):
        return None
    settings = task.config["configurable"]
    runtime = settings.get(_RUNTIME)
    if runtime and not isinstance(runtime.stream_writer, _NotedWriter):
        settings[_RUNTIME] = runtime.override(stream_writer=_NotedWriter(runtime.stream_writer))
    step = _GraphStep(scope, "node", task.name)
    step.task = task
    return step


def _shown(value: Any) -> Any:
    """Without the ids of messages and interrupts, which differ from run to run."""
    if isinstance(value, BaseMessage):
        return shown_message(value)
    if isinstance(value, dict):
        return {key: _shown(item) for key, item in value.items() if key != "__interrupt__"}
    return [_shown(item) for item in value] if isinstance(value, list) else value


def _graph_output(result: Any) -> Any:
    """Of a conversation only the last message, since the steps below have the others."""
    state = getattr(result, "value", result) if type(result).__name__ == "GraphOutput" else result
    if isinstance(state, dict) and isinstance(state.get("messages"), list):
        state = state | {"messages": state["messages"][-1:]}
    return _shown(state)


def _written_by(task: Any) -> dict[str, Any]:
    written = {name: value for name, value in task.writes if not name.startswith(_STEERING)}
    return _shown(written)  # type: ignore[no-any-return]


def _targets(command: Any) -> list[Any]:
    goto = command.goto if isinstance(command.goto, list | tuple) else [command.goto]
    return [getattr(target, "node", target) for target in goto]


@dataclass(frozen=True, eq=False)
class _NotedWriter:
    """A graph's writer of custom events."""

    write: Function

    def __call__(self, chunk: object) -> Any:
        note_effect("stream_writer", self, lambda: [chunk])
        return self.write(chunk)


def _lend_graph(call: HookedCall) -> None:
    settings = ensure_config().get("configurable", {})
    runtime, effects = settings.get(_RUNTIME), call.effects
    if runtime is None or _SCRATCHPAD not in settings:
        return
    if runtime.context is not None:
        effects.lent = [LentState("context", runtime.context)]
    effects.expect("stream_writer", runtime.stream_writer, runtime.stream_writer)
    effects.expect_calls(runtime.store, runtime.store, *_STORE_WRITES)
    counter = settings[_SCRATCHPAD].interrupt_counter
    effects.expect("interrupt", counter, partial(_interrupt_again, call))
    effects.expect("message_ids", call, partial(_renew_ids, call, settings[_READ]))
    call.on_result = partial(_note_command, call, settings[_READ])


def _noting_interrupts(count: Function) -> Function:
    """Programs import ``interrupt`` by name, so the counter that it uses is patched instead."""

    def counting(counter: object) -> Any:
        number = count(counter)
        note_effect("interrupt", counter, partial(_answers_to, number))
        return number

    return counting


def _answers_to(number: int) -> list[Any]:
    """The value that the task's interrupt with this *number* will return, if it has one."""
    scratchpad = ensure_config()["configurable"][_SCRATCHPAD]
    if number < len(scratchpad.resume):
        return [scratchpad.resume[number]]
    answer = scratchpad.get_null_resume(False)
    return [] if answer is None else [answer]


def _interrupt_again(call: HookedCall, *answers: object) -> None:
    """A new interrupt has the id by which this run's graph can be resumed."""
    if answers:
        if interrupt(None) != answers[0]:
            refuse_other_answer(call.name)
    elif isinstance(call.outcome, GraphInterrupt):
        (asked,) = call.outcome.args[0]
        schema = getattr(asked, "response_schema", None)
        interrupt(asked.value, **({"response_schema": schema} if schema else {}))
        refuse_other_answer(call.name)


def _messages_in(value: Any) -> Iterator[BaseMessage]:
    """Those that a tool's ``Command`` hands to the graph."""
    if isinstance(value, BaseMessage):
        yield value
    elif isinstance(value, Command):
        yield from _messages_in([value.update, value.goto])
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _messages_in(item)
    elif type(value).__name__ == "Send":
        yield from _messages_in(value.arg)


def _conversation_ids(read: Function) -> list[str | None]:
    try:
        return [getattr(message, "id", None) for message in read("messages") or ()]
    except KeyError:  # The graph's state has no messages.
        return []


def _note_command(call: HookedCall, read: Function, step: OpenStep, result: Any) -> None:
    """A graph merges messages by id, and those of its state have other ids in a replay."""
    commands = result if isinstance(result, list) else [result]
    commands = [each for each in commands if isinstance(each, Command)]
    if any(command.goto for command in commands):
        step.metadata["role"] = "handoff"
    if any(message.id for message in _messages_in(commands)):
        note_effect("message_ids", call, lambda: _conversation_ids(read))


def _renew_ids(call: HookedCall, read: Function, *recorded_ids: str | None) -> None:
    renewed = dict(zip(recorded_ids, _conversation_ids(read), strict=False))
    for message in _messages_in(call.outcome):
        if message.id:
            message.id = renewed.get(message.id, message.id)
