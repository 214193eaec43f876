"""CrewAI crews."""

import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from ecp.adaptors._core import Adaptor, Turn, TurnOutcome, harmless, mapped_inputs, model_output
from ecp.adaptors._reading import (
    THOUGHT_KEYS,
    calls_in,
    content_of,
    first,
    first_text,
    get,
    growth,
    items,
    thoughts_in,
    tool_call,
    usage_in,
)
from tracebus.events import Usage
from tracebus.integrations import tool_hook

__all__ = ["ECPCrewAIAdapter"]

_CALL_KEYS = ("tool_calls", "tools", "actions", "events", "tool_usage")
_ANSWER_KEYS = ("raw", "output", "content", "result", "final_output", "response", "text")
_THOUGHT_KEYS = (*THOUGHT_KEYS, "logs")
_EVENTS = (
    *("LLMCallStartedEvent", "LLMCallCompletedEvent", "LLMCallFailedEvent"),
    *("ToolUsageStartedEvent", "ToolUsageFinishedEvent", "ToolUsageErrorEvent"),
)


class ECPCrewAIAdapter(Adaptor):
    """Makes a CrewAI *crew* an agent called *name*, for ``ecp.serve`` or for calling ``step``.

    Each step calls ``kickoff`` with *run_kwargs* and the inputs ``{"input": text}``, or with those
    that *input_mapper* makes of the text. A crew takes one step at a time.
    """

    _FRAMEWORK = "crewai"
    _HEARS_LATE = True

    def __init__(
        self,
        crew: Any,
        name: str = "CrewAIAgent",
        input_mapper: Callable[[str], Any] | None = None,
        run_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name)
        self.crew = crew
        self.input_mapper = input_mapper or (lambda text: {"input": text})
        self.run_kwargs = run_kwargs or {}
        self._one_at_a_time = threading.RLock()
        self._tokens_so_far: Usage | None = None

    def _invoke(self, input_text: str, turn: Turn) -> Any:
        mapped = mapped_inputs(self.input_mapper, input_text, "input")
        options = {**self.run_kwargs, "inputs": {**(self.run_kwargs.get("inputs") or {}), **mapped}}
        if isinstance(self.crew, get(sys.modules.get("crewai"), "Crew") or ()):
            with self._one_at_a_time:  # A crew keeps the state of its run in its tasks and agents.
                before = usage_in(self.crew.calculate_usage_metrics())
                response = self._kick_off(options)
            usage = growth(before, usage_in(get(response, "token_usage")))
        else:
            response = self._kick_off(options)
            after = usage_in(get(response, "token_usage"))
            # It may wrap one crew, whose `token_usage` is a running total, or build a new one.
            usage, self._tokens_so_far = growth(self._tokens_so_far, after) or after, after
        if not turn.reported("usage"):
            turn.report_usage(usage)
        return response

    def _kick_off(self, options: dict[str, Any]) -> Any:
        events = sys.modules.get("crewai.events")
        if events is None:  # The crew is a stand-in.
            return self.crew.kickoff(**options)
        for name in _EVENTS:
            events.crewai_event_bus.on(getattr(events, name))(_on_event)  # It keeps a set of them.
        try:
            return self.crew.kickoff(**options)
        finally:
            events.crewai_event_bus.flush()

    def _read(self, response: Any, turn: Turn) -> TurnOutcome:
        metadata = _metadata(response)
        thoughts = thoughts_in(metadata, _THOUGHT_KEYS)
        calls = calls_in(first(metadata, _CALL_KEYS))
        for task in items(get(response, "tasks_output")):
            for message in items(get(task, "messages")):
                if get(message, "role") == "assistant":
                    thoughts += filter(None, [content_of(message).strip()])
                    calls += calls_in(get(message, "tool_calls"))
        answer = first_text(response, _ANSWER_KEYS) or turn.text_of(response)
        return TurnOutcome(answer, thoughts, turn.reported_calls() or calls, turn.reported_usage())


def _metadata(response: Any) -> Mapping[str, Any]:
    if isinstance(metadata := get(response, "metadata"), Mapping):
        return metadata
    if isinstance(response, Mapping):
        return response
    merged = {key: get(response, key) for key in (*_THOUGHT_KEYS, *_CALL_KEYS)}
    for key in ("raw", "result", "output"):
        if isinstance(inner := get(response, key), Mapping):
            merged.update(inner)
    return merged


@harmless
def _hear(turn: Turn, event: Any) -> None:
    if event.type == "llm_call_started":
        turn.begin(event.call_id, event.model or "model", {"messages": event.messages}, event.model)
    elif event.type == "llm_call_completed":
        usage = usage_in(event.usage)
        turn.report_usage(usage)
        output = model_output(content_of(event.response), calls_in(event.response))
        turn.end(event.call_id, output, usage=usage)
    elif event.type == "llm_call_failed":
        turn.end(event.call_id, error=event.error)
    elif event.type == "tool_usage_started":
        turn.report("tool_call", tool_call(event.tool_name, event.tool_args))
        turn.announce_tool(event.event_id, event.tool_name, event.tool_args)
        if event.parent_event_id:  # A plan's step announces its call too, around this event.
            turn.hooked_call(event.tool_name, {}, event.parent_event_id)
    else:
        error = get(event, "error") or get(event, "failure", "message")
        turn.end(event.started_event_id, get(event, "output"), error=error)


async def _on_event(source: object, event: Any) -> None:
    """Async, because CrewAI runs such handlers in order, and plain ones on a pool of threads."""
    # A handler gets the context of the code that emitted its event.
    if turn := tool_hook("crewai").recorder.get():
        _hear(turn, event)
