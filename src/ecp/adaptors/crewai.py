"""CrewAI crews."""

import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from ecp.adaptors._core import Adaptor, Turn, TurnOutcome, mapped_inputs
from ecp.adaptors._reading import (
    THOUGHT_KEYS,
    calls_in,
    content_of,
    first,
    first_text,
    growth,
    items,
    thoughts_in,
)
from tracebus.events import Usage
from tracebus.models import read_usage, value_at

__all__ = ["ECPCrewAIAdapter"]

_CALL_KEYS = ("tool_calls", "tools", "actions", "events", "tool_usage")
_ANSWER_KEYS = ("raw", "output", "content", "result", "final_output", "response", "text")
_THOUGHT_KEYS = (*THOUGHT_KEYS, "logs")


class ECPCrewAIAdapter(Adaptor):
    """Makes a CrewAI *crew* an agent called *name*, for ``ecp.serve`` or for calling ``step``.

    Each step calls ``kickoff`` with *run_kwargs* and the inputs ``{"input": text}``, or with those
    that *input_mapper* makes of the text. A crew takes one step at a time.
    """

    _LIBRARIES = ("crewai",)
    _REPORTS_STEPS = True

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
        if isinstance(self.crew, value_at(sys.modules.get("crewai"), "Crew") or ()):
            with self._one_at_a_time:  # A crew keeps the state of its run in its tasks and agents.
                before = read_usage(self.crew.calculate_usage_metrics())
                response = self.crew.kickoff(**options)
            usage = growth(before, read_usage(value_at(response, "token_usage")))
        else:
            response = self.crew.kickoff(**options)
            after = read_usage(value_at(response, "token_usage"))
            # It may wrap one crew, whose `token_usage` is a running total, or build a new one.
            usage, self._tokens_so_far = growth(self._tokens_so_far, after) or after, after
        if not turn.reported("usage"):
            turn.report_usage(usage)
        return response

    def _read(self, response: Any, turn: Turn) -> TurnOutcome:
        metadata = _metadata(response)
        thoughts = thoughts_in(metadata, _THOUGHT_KEYS)
        calls = calls_in(first(metadata, _CALL_KEYS))
        for task in items(value_at(response, "tasks_output")):
            for message in items(value_at(task, "messages")):
                if value_at(message, "role") == "assistant":
                    thoughts += filter(None, [content_of(message).strip()])
                    calls += calls_in(value_at(message, "tool_calls"))
        answer = first_text(response, _ANSWER_KEYS) or turn.text_of(response)
        return TurnOutcome(answer, thoughts, turn.reported_calls() or calls, turn.reported_usage())


def _metadata(response: Any) -> Mapping[str, Any]:
    if isinstance(metadata := value_at(response, "metadata"), Mapping):
        return metadata
    if isinstance(response, Mapping):
        return response
    merged = {key: value_at(response, key) for key in (*_THOUGHT_KEYS, *_CALL_KEYS)}
    for key in ("raw", "result", "output"):
        if isinstance(inner := value_at(response, key), Mapping):
            merged.update(inner)
    return merged
