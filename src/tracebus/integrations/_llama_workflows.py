"""LlamaIndex's workflows, of which its agents are one kind: runs, steps, and the order of events.

A workflow's own steps are nodes. Those of the agents that LlamaIndex ships are its plumbing, so
their calls lie right under the agent.
"""

import asyncio
import hashlib
import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from workflows.context.context import Context
from workflows.errors import WorkflowCancelledByUser
from workflows.events import Event
from workflows.runtime.types import step_function
from workflows.workflow import Workflow

from tracebus.integrations._hooks import Patches
from tracebus.integrations._structure import Function, StructureStep, hooked_scope, source_under
from tracebus.recorder import Call, OpenStep, Scope, StepOptions, perform

_AGENTS_PACKAGE = "llama_index.core.agent."


def install(patches: Patches) -> None:
    patches.wrap(Workflow, "run", _in_run_step)
    patches.wrap(step_function, "partial", _in_node_step)
    patches.wrap(Context, "collect_events", _in_recorded_order)


class WorkflowStep(StructureStep):
    """One run of a workflow. As a watcher, it counts the tool steps below it by name."""

    def __init__(self, scope: Scope, workflow: Any, input: object) -> None:
        is_agent = hasattr(workflow, "take_step")
        super().__init__(
            scope, "agent", workflow.name if is_agent else type(workflow).__name__, input
        )
        self.tool_steps: Counter[str] = Counter()
        self._member: StructureStep | None = None
        self.owner: Any = workflow

    def model_name(self, agent_name: str) -> str:
        agent = getattr(self.owner, "agents", {}).get(agent_name, self.owner)
        return str(getattr(getattr(agent, "llm", None), "model", None) or agent_name)

    def started(self, step: OpenStep, parent: Scope, input: object) -> None:
        if step.phase != "act":
            self.tool_steps[step.name] += 1

    def finished(self, step: OpenStep) -> None:
        pass

    def member_in_charge(self, name: str | None) -> Scope:
        """The step of the agent in an ``AgentWorkflow`` whose turn it is. *name* takes over."""
        if name and not (self._member and self._member.name == name):
            self._end_member(None)
            self._member = StructureStep(self, "agent", name)
            self._member.start()
            self.loose_ends[self._end_member] = None
        return self._member or self

    def _end_member(self, error: BaseException | None) -> None:
        if self._member and error:
            self._member.fail(error, wait=False)
        elif self._member:
            self._member.finish(wait=False)

    def end_with(self, result: "asyncio.Future[Any]") -> None:
        error = asyncio.CancelledError() if result.cancelled() else result.exception()
        if isinstance(error, WorkflowCancelledByUser):
            error = asyncio.CancelledError(str(error))
        if error:
            return self.fail(error, wait=False)
        self.guarded(lambda: setattr(self, "output", _outcome(result.result())))
        return self.finish(wait=False)


def _fields(event: Any) -> dict[str, Any]:
    declared = {name: getattr(event, name) for name in type(event).model_fields}
    return declared | dict(event.items())


def _outcome(stop_event: Any) -> dict[str, Any]:
    result = stop_event.result
    if type(result).__name__ == "AgentOutput":
        result = result.structured_response or result.response.content
    return _fields(stop_event) | {"output": result}


@dataclass
class Worker:
    """One call of a workflow's step. What is entered into *ending* lasts as long."""

    run: WorkflowStep
    ending: ExitStack
    #: Of a step that collects events, and has a node only in the call that gets them all.
    waiting_node: StructureStep | None = None


_current_run: ContextVar[WorkflowStep | None] = ContextVar("tracebus.workflow", default=None)
current_worker: ContextVar[Worker | None] = ContextVar("tracebus.worker", default=None)


def _in_run_step(run: Function) -> Function:
    def running(workflow: Any, /, *args: Any, **kwargs: Any) -> Any:
        scope = hooked_scope()
        if scope is None:
            return run(workflow, *args, **kwargs)
        step = WorkflowStep(scope, workflow, _given(kwargs))
        step.start()
        step.watchers += (step,)
        token = _current_run.set(step)
        try:
            with step.copy():  # The tasks that are made here keep this context.
                handler = run(workflow, *args, **kwargs)
        except BaseException as error:
            step.fail(error, wait=False)
            raise
        finally:
            _current_run.reset(token)
        handler._result_task.add_done_callback(step.end_with)
        return handler

    return running


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """What a run starts with, without the objects that hold a framework's state."""
    given = _fields(options["start_event"]) if options.get("start_event") is not None else options
    kept = (str, int, float, list, dict)
    return {
        name: value for name, value in given.items() if isinstance(value, kept) and name != "run_id"
    }


def _in_node_step(bind_arguments: Function) -> Function:
    async def binding(*args: Any, **options: Any) -> Any:
        bound, run = await bind_arguments(*args, **options), _current_run.get()
        if run is None or "func" not in options:
            return bound
        function, event = inspect.unwrap(options["func"]), options.get("event")

        async def awaited() -> Any:
            with _working(run, function, event) as returned:
                return returned(await bound())

        def plain() -> Any:
            with _working(run, function, event) as returned:
                return returned(bound())

        return awaited if inspect.iscoroutinefunction(function) else plain

    return binding


@contextmanager
def _working(run: WorkflowStep, function: Any, event: Any) -> Iterator[Callable[[Any], Any]]:
    """Gives a function that takes the step's result, and returns it."""
    node = None

    def returned(result: Any) -> Any:
        if node and result is not None:
            node.output = {"event": type(result).__name__}
        return result

    with ExitStack() as ending:
        worker = Worker(run, ending)
        ending.callback(current_worker.reset, current_worker.set(worker))
        if function.__module__.startswith(_AGENTS_PACKAGE):
            takes_over = function.__qualname__ == "AgentWorkflow.run_agent_step"
            agent = run.member_in_charge(event.current_agent_name if takes_over else None)
            ending.enter_context(agent.copy())
        else:
            node = StructureStep(run, "node", function.__name__, {"event": type(event).__name__})
            if "collect_events" in function.__code__.co_names:
                # How often such a step is called before it has all its events depends on timing.
                worker.waiting_node = node
                ending.enter_context(run.copy())
            else:
                _enter(node, ending)
        yield returned


def _enter(node: StructureStep, ending: ExitStack) -> None:
    ending.enter_context(node.lasting())
    ending.enter_context(node)


def _in_recorded_order(collect_events: Function) -> Function:
    def collecting(*args: Any, **kwargs: Any) -> Any:
        events, worker = collect_events(*args, **kwargs), current_worker.get()
        if not (events and worker):
            return events
        if worker.waiting_node:
            node, worker.waiting_node = worker.waiting_node, None
            _enter(node, worker.ending)
        scope = hooked_scope()
        is_a_race = len({type(event) for event in events}) < len(events)
        return _reordered(events, scope) if scope and is_a_race else events

    return collecting


def _reordered(events: list[Event], scope: Scope) -> list[Event]:
    """Events are collected as they arrive, and that order reaches the next prompt.

    So it is recorded like any other input. Events that a replay does not know stay as they are.
    """
    labels = [_label(event, scope) for event in events]
    request = {"events": sorted(map(_kind, events))}
    options = StepOptions(phase="observe")
    call = Call(
        "input", "order of events", request, None, options, source_under(scope), optional=True
    )
    recorded = perform(call, labels.copy)
    if sorted(recorded) != sorted(labels):
        return events
    pairs = sorted(zip(labels, events, strict=True), key=lambda pair: recorded.index(pair[0]))
    return [event for _, event in pairs]


def _is_tool_result(event: Event) -> bool:
    return type(event).__name__ == "ToolCallResult"


def _kind(event: Any) -> str:
    return str(event.tool_name) if _is_tool_result(event) else type(event).__name__


def _label(event: Any, scope: Scope) -> str:
    content = [event.tool_id, event.tool_kwargs] if _is_tool_result(event) else _fields(event)
    digest = hashlib.blake2s(scope.recording.freeze(content), digest_size=4).hexdigest()
    return f"{_kind(event)} {digest}"
