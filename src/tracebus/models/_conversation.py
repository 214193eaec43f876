"""The one conversation model, into which every wire format is read.

What a provider makes up anew for each call is only ever in a field named ``id`` or ``signature``,
or inside the data that a part keeps as it came.
"""

from typing import Any

from msgspec import Struct

from tracebus.events import Usage


class TextPart(Struct, tag="text", omit_defaults=True):
    text: str
    citations: list[Any] = []


class ReasoningPart(Struct, tag="reasoning", omit_defaults=True):
    """``text`` is empty where the provider sends its thinking only encrypted, in ``signature``."""

    text: str
    signature: Any = None


class RefusalPart(Struct, tag="refusal"):
    text: str


class ToolCallPart(Struct, tag="tool_call", omit_defaults=True):
    """A ``hosted`` call is run by the provider. ``arguments`` that were JSON text are parsed."""

    name: str
    arguments: Any
    id: str | None = None
    hosted: bool = False


class ToolResultPart(Struct, tag="tool_result", omit_defaults=True):
    """``id`` is that of the call."""

    result: Any
    id: str | None = None
    name: str = ""
    failed: bool = False


class MediaPart(Struct, tag="media", omit_defaults=True):
    """An image, audio, video or document: either base64 ``data``, or a ``uri`` or file id."""

    modality: str
    media_type: str = ""
    data: str = ""
    uri: str = ""


class OtherPart(Struct, tag="other"):
    """A part of no known kind, as it came."""

    value: Any


Part = (
    TextPart | ReasoningPart | RefusalPart | ToolCallPart | ToolResultPart | MediaPart | OtherPart
)


class ChatMessage(Struct, omit_defaults=True):
    """``role`` is ``system``, ``developer``, ``user``, ``assistant``, ``tool``, or as it came.

    Only a reply has a ``finish_reason``: ``stop``, ``tool_call``, ``length``, ``content_filter``,
    ``error``, or the provider's own word. It has none if it ended early or does not say.
    """

    role: str
    parts: list[Part]
    name: str = ""
    finish_reason: str | None = None


class ModelInput(Struct):
    """``model`` is the one asked for. ``settings`` is all of the request but its messages."""

    messages: list[ChatMessage]
    model: str | None = None
    settings: dict[str, Any] = {}


class ModelOutput(Struct):
    """A reply, with a message for each choice. ``model`` is the one that answered.

    ``provider`` is the one that the reply's shape points to, and ``failure`` is set if the reply
    reports one.
    """

    choices: list[ChatMessage]
    model: str | None = None
    usage: Usage | None = None
    provider: str | None = None
    id: str | None = None
    failure: str | None = None

    @property
    def parts(self) -> list[Part]:
        """Those of the first choice."""
        return self.choices[0].parts if self.choices else []

    @property
    def finish_reason(self) -> str | None:
        return self.choices[0].finish_reason if self.choices else None

    def summary(self) -> dict[str, Any]:
        """A step's ``text``, and as its ``tool_calls`` those that the caller has to run."""
        parts = self.parts
        text = "".join([part.text for part in parts if isinstance(part, TextPart)])
        calls = [
            {"id": part.id, "name": part.name, "arguments": part.arguments}
            for part in parts
            if isinstance(part, ToolCallPart) and not part.hosted
        ]
        return {"text": text, "tool_calls": calls} if calls else {"text": text}


def is_callers_tool_call(part: Part) -> bool:
    return isinstance(part, ToolCallPart) and not part.hosted


def assistant_message(parts: list[Part], finish_reason: str | None) -> ChatMessage:
    """Some providers say ``stop`` also when the model waits for its tools."""
    if finish_reason == "stop" and any(map(is_callers_tool_call, parts)):
        finish_reason = "tool_call"
    return ChatMessage("assistant", parts, finish_reason=finish_reason or None)


def media_at(modality: str, address: str, media_type: str = "") -> MediaPart:
    """*address* is a URL, a file id, or a ``data:`` URL."""
    header, is_inline, data = address.partition(";base64,")
    if is_inline and header.startswith("data:"):
        return MediaPart(modality, header.removeprefix("data:"), data)
    return MediaPart(modality, media_type, uri=address)


def modality_of(media_type: str) -> str:
    kind = media_type.partition("/")[0]
    return kind if kind in ("image", "audio", "video") else "document"
