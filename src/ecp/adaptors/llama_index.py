"""LlamaIndex agents and workflows."""

from collections.abc import Callable, Mapping
from inspect import isawaitable
from typing import Any

from ecp._hosts import finish_on_hook_loop
from ecp.adaptors._core import Adaptor, Turn, TurnOutcome, mapped_inputs
from ecp.adaptors._reading import (
    calls_in,
    content_of,
    first,
    first_text,
    last_content,
    structured_text,
    thoughts_in,
)
from tracebus.events import Usage
from tracebus.models import ReplyReader, read_usage, value_at

__all__ = ["ECPLlamaIndexAdapter"]

_ANSWER_KEYS = ("response", "output", "content", "text")


class ECPLlamaIndexAdapter(Adaptor):
    """Makes a LlamaIndex agent or *workflow* an agent called *name*, for ``ecp.serve`` or ``step``.

    Each step calls ``run`` with *run_kwargs* and the text as ``user_msg``, or with the keyword
    arguments that *input_mapper* makes of the text.
    """

    _LIBRARIES = ("llama_index.core", "workflows.workflow")
    _REPORTS_STEPS = True

    def __init__(
        self,
        workflow: Any,
        name: str = "LlamaIndexAgent",
        input_mapper: Callable[[str], Any] | None = None,
        run_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name)
        self.workflow = workflow
        self.input_mapper = input_mapper or (lambda text: {"user_msg": text})
        self.run_kwargs = run_kwargs or {}

    def _invoke(self, input_text: str, turn: Turn) -> Any:
        options = {**self.run_kwargs, **mapped_inputs(self.input_mapper, input_text, "user_msg")}
        return finish_on_hook_loop(self._run(options))

    async def _run(self, options: dict[str, Any]) -> Any:
        handler = self.workflow.run(**options)
        return await handler if isawaitable(handler) else handler

    def _read(self, response: Any, turn: Turn) -> TurnOutcome:
        metadata = _metadata(response)
        found = first(metadata, ("tool_calls", "tools")) or first(response, ["tool_calls"])
        calls = turn.reported_calls() or calls_in(found or value_at(metadata, "events"))
        usage = turn.reported_usage() or _usage(value_at(response, "raw"))
        return TurnOutcome(_answer(response, turn), thoughts_in(metadata), calls, usage)


def _usage(raw: Any) -> Usage | None:
    """LlamaIndex has usage only in the provider's own reply."""
    reply = ReplyReader()
    reply.add(raw)
    return reply.usage or read_usage(first(raw, ("usage", "usage_metadata")))


def _metadata(response: Any) -> Any:
    for holder in (response, value_at(response, "raw")):
        if isinstance(metadata := value_at(holder, "metadata"), Mapping):
            return metadata
        if isinstance(holder, Mapping):
            return holder
    return None


def _answer(response: Any, turn: Turn) -> str:
    if structured := first(response, ["structured_response"]):
        return turn.text_of(structured, structured_text)
    keys = _ANSWER_KEYS if isinstance(response, Mapping) else (*_ANSWER_KEYS, "message")
    return (
        last_content(response)
        or last_content(value_at(response, "messages"))
        or first_text(response, keys)
        or (not isinstance(response, Mapping) and content_of(value_at(response, "response")))
        or turn.text_of(response)
    )
