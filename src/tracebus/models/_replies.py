"""Telling the formats apart. Replies are known by their shape, so no client is imported."""

import contextlib
from collections.abc import Callable
from typing import Any

from tracebus.events import Usage
from tracebus.models import (
    _anthropic,
    _bedrock,
    _gemini,
    _gemini_interactions,
    _langchain,
    _openai_chat,
    _openai_responses,
    _other_endpoints,
)
from tracebus.models._billing import marked_incomplete
from tracebus.models._comparing import beyond_the_summary
from tracebus.models._conversation import ModelOutput, Part, TextPart, assistant_message
from tracebus.models._fields import as_list, list_at, text_at, value_at
from tracebus.models._framing import document
from tracebus.models._merging import ReplyAssembler, as_json
from tracebus.models._openai_chat_stream import ChatAssembler
from tracebus.models._providers import provider_at, served_by

Reader = Callable[[Any], ModelOutput]

# What an assembler raises for an event that is not as its format says.
MALFORMED_EVENT = (AttributeError, LookupError, TypeError, ValueError, RecursionError)

_FORMATS = (
    _openai_chat,
    _openai_responses,
    _anthropic,
    _langchain,
    _gemini,
    _gemini_interactions,
    _bedrock,
    _other_endpoints,
)
# Events of the clients' `stream()` helpers that only repeat others, some with all the text so far.
_REPEATS = frozenset({"text", "thinking", "input_json", "citation", "content_block_stop"})


def reader_of(response: Any) -> Reader | None:
    return next((known.read for known in _FORMATS if known.is_reply(response)), None)


def assembler_for(event: Any) -> ReplyAssembler | None:
    """A new one for the stream that *event* is part of, if its shape is known."""
    kind = text_at(event, "type")
    if _openai_chat.is_reply(event):
        return ChatAssembler()
    if kind.startswith("response.") or (kind == "error" and text_at(event, "message")):
        return _openai_responses.ResponsesAssembler()
    if kind.startswith(("message_", "content_block_")):
        return _anthropic.MessageAssembler()
    if _langchain.is_reply(event):
        return _langchain.AIMessageAssembler()
    if _gemini.is_reply(event):
        return _gemini.CandidatesAssembler()
    if text_at(event, "event_type").startswith(("interaction.", "step.", "content.")):
        return _gemini_interactions.InteractionAssembler()
    if isinstance(event, dict) and not _bedrock.EVENTS.isdisjoint(event):
        return _bedrock.ConverseAssembler()
    return None


def read_output(output: Any, metadata: Any = None) -> ModelOutput:
    """Read the output of a model call's step. One of no known shape has no choices.

    A flow's step has its tool calls in its *metadata*.
    """
    response = value_at(output, "response")
    if read := reader_of(response):
        return read(response)
    if reader_of(output) and value_at(output, "text") is None:  # A step that was filled by hand.
        return read_output({"response": output})
    text = output if isinstance(output, str) else value_at(output, "text")
    if not isinstance(text, str):
        return ModelOutput([])
    parts: list[Part] = [TextPart(text)] if text else []
    calls = list_at(output, "tool_calls") or list_at(metadata, "tool_calls")
    parts += map(_openai_chat.read_tool_call, as_list(calls))
    if not parts and isinstance(response, dict):
        return _other_endpoints.read(response)
    return ModelOutput([assistant_message(parts, None)])


def beyond_the_text(response: Any) -> dict[str, Any]:
    """What a step's ``response`` says that its ``text`` and ``tool_calls`` do not, without ids."""
    return beyond_the_summary((reader_of(response) or _other_endpoints.read)(response))


class ReplyReader:
    """Reads what a client returned: one reply, or the chunks of a stream, as objects or as dicts.

    *url* is the server's, where it is known.
    """

    def __init__(self, url: str = "") -> None:
        self.recognised = False
        self._url = url
        self._texts: list[str] = []
        self._wholes: list[ModelOutput] = []
        self._assembler: ReplyAssembler | None = None
        self._output: ModelOutput | None = None
        self._assembled: Any = None

    def add(self, item: Any, *, whole: bool = False) -> bool:
        """Take in a chunk or a whole reply, and say whether its shape is known.

        Gemini's look alike, so say *whole* where that is known.
        """
        self._output = None
        if isinstance(item, str):
            self._texts.append(item)
        elif (whole or not self._add_chunk(item)) and not self._add_whole(item):
            return False
        self.recognised = True
        return True

    def _add_chunk(self, item: Any) -> bool:
        kind = text_at(item, "type")
        if self._assembler and (kind in _REPEATS or kind.startswith(("content.", "tool_calls."))):
            return True
        if kind == "chunk":  # OpenAI's helper wraps the real one.
            item = value_at(item, "chunk")
        if _is_whole(item):
            return False
        self._assembler = self._assembler or assembler_for(item)
        if self._assembler is None:
            return False
        with contextlib.suppress(*MALFORMED_EVENT):
            self._assembler.add(as_json(item))
        return True

    def _add_whole(self, item: Any) -> bool:
        raw_body = value_at(item, "http_response", "_content")  # A client's with_raw_response.
        reply = document(raw_body) if isinstance(raw_body, bytes) else item
        if read := reader_of(reply):
            self._wholes.append(read(reply))
        return read is not None

    @property
    def output(self) -> ModelOutput:
        if self._output is None:
            self._output = _in_sequence(self._outputs())
            provider = provider_at(self._url) or self._output.provider
            self._output.provider = provider
            self._output.usage = served_by(self._output.usage, provider)
        return self._output

    def _outputs(self) -> list[ModelOutput]:
        outputs = [read_output("".join(self._texts))] if self._texts else []
        if self._assembler:
            self._assembled = self._assembler.reply()
            streamed = read_output({"response": self._assembled})
            if streamed.usage and not self._assembler.ended:
                streamed.usage = marked_incomplete(streamed.usage)
            outputs.append(streamed)
        return outputs + self._wholes

    @property
    def assembled(self) -> Any:
        """The chunks so far, as the whole reply of their format. None if there were none."""
        return self._assembler.reply() if self._assembler else None

    @property
    def model(self) -> str | None:
        return self.output.model

    @property
    def usage(self) -> Usage | None:
        return self.output.usage

    def summary(self) -> dict[str, Any]:
        """A stream that says more than its text and tool calls also gets the whole ``response``."""
        summary = self.output.summary()
        if self._assembled is not None and beyond_the_summary(self.output):
            summary["response"] = self._assembled
        return summary


def _is_whole(item: Any) -> bool:
    for choice in list_at(item, "choices"):
        return value_at(choice, "delta") is None and value_at(choice, "message") is not None
    return text_at(item, "type") in ("ai", "message") or _openai_responses.is_reply(item)


def _in_sequence(outputs: list[ModelOutput]) -> ModelOutput:
    """A function may yield several replies, or texts of its own. They count as one reply."""
    if len(outputs) == 1:
        return outputs[0]
    whole = ModelOutput([assistant_message([], None)])
    for output in outputs:
        whole.choices[0].parts += output.parts
        whole.model, whole.provider = output.model or whole.model, output.provider or whole.provider
        if output.usage:
            whole.usage = output.usage + (whole.usage or Usage())
    return whole
