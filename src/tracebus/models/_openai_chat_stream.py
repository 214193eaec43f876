"""Putting the chunks of a chat completion together."""

from typing import Any

from tracebus.models._fields import as_list, count_at, parsed, text_at, value_at
from tracebus.models._merging import (
    Json,
    ReplyAssembler,
    TextPieces,
    grow,
    joined,
    merge,
    overwrite,
)

_LABELS = frozenset({"role", "id", "type", "name", "format", "channel", "thought_signature"})


class ChatAssembler(ReplyAssembler):
    def __init__(self) -> None:
        self._completion: Json = {}
        self._choices: dict[int, Json] = {}
        # The latest tool call under each choice and index.
        self._calls: dict[tuple[int, object], Json] = {}
        # The first choice's text, and the number of members in the last chunk that added to it.
        self._text: list[str] = []
        self._plain_size = -1

    def add(self, chunk: Json) -> None:
        choices: Any = chunk.get("choices") or ()
        # Nearly every chunk is like the one before, and only adds to the text.
        if len(chunk) == self._plain_size and len(choices) == 1 and not chunk.get("usage"):
            choice = choices[0]
            delta = choice.get("delta")
            says_more = choice.get("finish_reason") or choice.get("index") or choice.get("logprobs")
            if delta and len(delta) == 1 and not says_more and type(delta.get("content")) is str:
                self._text.append(delta["content"])
                return
        self._plain_size = -1
        overwrite(self._completion, chunk, left_out=("choices", "obfuscation"))
        # Some servers send a running count with each piece of text.
        self.ended |= bool(chunk.get("usage")) and not choices
        for choice in choices:
            self._add_choice(choice)
        text = value_at(self._choices.get(0), "message", "content")
        if isinstance(text, TextPieces):
            self._text, self._plain_size = text, len(chunk)

    def _add_choice(self, piece: Json) -> None:
        index = count_at(piece, "index")
        choice = self._choices.setdefault(index, {"index": index, "finish_reason": None})
        self.ended |= bool(piece.get("finish_reason"))
        overwrite(choice, piece, left_out=("delta", "text", "logprobs", "message"))
        if piece.get("logprobs"):
            merge(choice, {"logprobs": piece["logprobs"]})
        delta = piece.get("delta")
        if delta is None:
            if isinstance(piece.get("text"), str):
                grow(choice, "text", piece["text"])
            delta = piece.get("message")
        if delta is None:
            return
        message = choice.setdefault("message", {"role": "assistant", "content": None})
        for call in delta.pop("tool_calls", None) or ():
            self._add_call(message, index, call)
        for detail in delta.pop("reasoning_details", None) or ():
            _continue_or_add(message.setdefault("reasoning_details", []), detail)
        for run in delta.pop("executed_tools", None) or ():  # Sent again once it has its output.
            runs = message.setdefault("executed_tools", [])
            runs[:] = [each for each in runs if each.get("index") != run.get("index")] + [run]
        if type(delta.get("content")) is list or type(message["content"]) is list:
            _add_blocks(message, delta.pop("content", None))
        merge(message, delta, _LABELS)

    def _add_call(self, message: Json, choice: int, piece: Json) -> None:
        key = (choice, piece.pop("index", None))
        call = self._calls.get(key)
        if call is None or _opens_another_call(call, piece):
            call = self._calls[key] = {}
            message.setdefault("tool_calls", []).append(call)
        if call.get("id"):
            piece.pop("id", None)
        merge(call, piece, _LABELS)

    def reply(self) -> Json:
        choices = [self._choices[index] for index in sorted(self._choices)]
        completion: Json = joined(self._completion | {"choices": choices})
        if kind := text_at(completion, "object"):
            completion["object"] = kind.removesuffix(".chunk")
        return completion


def _opens_another_call(call: Json, piece: Json) -> bool:
    """Some servers give every call the same index, or none, and some give no ids either."""
    if not (text_at(piece, "function", "name") or text_at(piece, "custom", "name")):
        return False
    if piece.get("id") and call.get("id"):
        return bool(piece["id"] != call["id"])
    return isinstance(parsed(joined(value_at(call, "function", "arguments"))), dict)


def _add_blocks(message: Json, content: Any) -> None:
    """Mistral streams its thinking as lists of blocks, and then its answer as plain text."""
    if type(message["content"]) is not list:
        earlier = joined(message["content"])
        message["content"] = [{"type": "text", "text": earlier}] if earlier else []
    for block in as_list(content):
        block = {"type": "text", "text": block} if isinstance(block, str) else block
        if block.get("type") in ("text", "thinking"):
            _continue_or_add(message["content"], block)
        else:
            message["content"].append(block)


def _continue_or_add(blocks: list[Json], block: Json) -> None:
    if blocks and all(blocks[-1].get(key) == block.get(key) for key in ("type", "index")):
        merge(blocks[-1], block, _LABELS)
    else:
        blocks.append(block)
