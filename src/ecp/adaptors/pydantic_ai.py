"""pydantic-ai agents."""

import sys
from collections.abc import Mapping
from typing import Any

from ecp._hosts import finish_on_hook_loop
from ecp.adaptors._core import Adaptor, Turn, TurnOutcome
from ecp.adaptors._reading import (
    ToolCall,
    first_text,
    flatten,
    growth,
    items,
    structured_text,
    tool_call,
)
from tracebus.events import Usage
from tracebus.models import read_usage, value_at

__all__ = ["ECPPydanticAIAdapter"]


class ECPPydanticAIAdapter(Adaptor):
    """Makes *pydantic_agent* an agent called *name*, for ``ecp.serve`` or for calling ``step``.

    Each step runs it with the text as its prompt, and with *run_kwargs*, such as ``deps``. With
    *include_all_messages*, the thoughts and calls of a ``message_history`` are reported too.
    """

    _LIBRARIES = ("pydantic_ai",)

    def __init__(
        self,
        pydantic_agent: Any,
        name: str = "PydanticAIAgent",
        run_kwargs: Mapping[str, Any] | None = None,
        include_all_messages: bool = False,
    ) -> None:
        super().__init__(name)
        self.agent = pydantic_agent
        self.run_kwargs = run_kwargs or {}
        self.include_all_messages = include_all_messages

    def _invoke(self, input_text: str, turn: Turn) -> Any:
        agent, options = self.agent, dict(self.run_kwargs)
        base = value_at(sys.modules.get("pydantic_ai.agent"), "AbstractAgent")
        if not (base and isinstance(agent, base)):
            return agent.run_sync(input_text, **options)
        before = read_usage(options.get("usage"))  # The caller's own running total.
        if value_at(agent.run_sync, "__func__") is base.run_sync:
            # It would take a loop for each thread, and the model's connections belong to one.
            response = finish_on_hook_loop(agent.run(input_text, **options))
        else:
            response = agent.run_sync(input_text, **options)
        if before:
            turn.report_usage(growth(before, _usage(response)))
        return response

    def _read(self, response: Any, turn: Turn) -> TurnOutcome:
        read_messages = value_at(
            response, "all_messages" if self.include_all_messages else "new_messages"
        )
        messages = items(read_messages() if callable(read_messages) else read_messages)
        replies = [
            items(value_at(each, "parts"))
            for each in messages
            if value_at(each, "kind") == "response"
        ]
        thoughts, calls = [], []
        for parts in replies:
            requested = _calls(parts)
            calls += requested
            is_answer = parts is replies[-1] and not requested
            for part in parts:
                kind, text = value_at(part, "part_kind"), flatten(value_at(part, "content"))
                if text.strip() and kind == "thinking":
                    thoughts.append(text)
                elif text.strip() and kind == "text" and not is_answer:
                    thoughts.append(text.strip())
        answer = value_at(response, "data")
        if answer is None:
            answer = getattr(response, "output", "")
        output = turn.text_of(answer, structured_text)
        return TurnOutcome(output, thoughts, calls, turn.reported_usage() or _usage(response))


def _usage(response: Any) -> Usage | None:
    """It was a method, and is now a property whose value warns when it is called."""
    usage = value_at(response, "usage")
    is_method = callable(usage) and type(value_at(usage, "input_tokens")) is not int
    return read_usage(usage() if is_method else usage)


def _calls(parts: list[Any]) -> list[ToolCall]:
    return [
        tool_call(name, _arguments(part))
        for part in parts
        if value_at(part, "part_kind") in ("tool-call", "tool_call")
        and (name := first_text(part, ["tool_name"]))
    ]


def _arguments(part: Any) -> Any:
    try:
        return part.args_as_dict()
    except Exception:
        return value_at(part, "args")
