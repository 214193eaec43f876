"""Telling the wire formats apart. Replies are known by their shape, so no client is imported."""

import json
from typing import Any

from tracebus.models import _anthropic, _gemini, _langchain, _openai_chat, _openai_responses
from tracebus.models._partial import PartialReply, count_at, list_at, text_at, value_at


class ReplyReader(PartialReply):
    """What one reply, or the chunks of one stream, add up to. Of several choices, the first."""

    recognised = False

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"text": "".join(self.pieces)}
        if self.calls:
            summary["tool_calls"] = [call.as_dict() for call in self.calls.values()]
        return summary

    def add(self, part: Any) -> bool:
        """Take in a whole reply or a chunk, and say whether its shape is known."""
        kind = text_at(part, "type")
        if isinstance(part, str):
            self.pieces.append(part)
        elif isinstance(value_at(part, "choices"), list):
            _openai_chat.read(self, part)
        elif kind == "chunk":  # The stream helper's other events only repeat what is in this one.
            _openai_chat.read(self, value_at(part, "chunk"))
        elif text_at(part, "object") == "response":
            _openai_responses.read(self, part)
        elif kind.startswith("response."):
            _openai_responses.read_event(self, part, kind)
        elif kind == "message" and isinstance(value_at(part, "content"), list):
            _anthropic.read(self, part)
        elif kind.startswith(("message_", "content_block_")):
            _anthropic.read_event(self, part, kind)
        elif kind in ("ai", "AIMessageChunk"):
            _langchain.read(self, part)
        elif list_at(part, "candidates") or count_at(part, "usage_metadata.prompt_token_count"):
            _gemini.read(self, part)
        elif isinstance(content := value_at(part, "http_response._content"), bytes):
            try:  # A client's with_raw_response.
                return self.add(json.loads(content))
            except ValueError:
                return False
        else:
            return False
        self.recognised = True
        return True
