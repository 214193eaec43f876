"""A request to a model and its reply, as plain data that is the same for every provider."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from tracebus.events import Charge, Usage

from .._values import Object


@dataclass(slots=True)
class Block:
    type: str  # text, image, document, tool_use or tool_result
    text: str = ""
    data: bytes = b""
    media_type: str = ""
    call_id: str = ""
    tool: str = ""
    args: Any = None
    is_error: bool = False


@dataclass(slots=True)
class Message:
    role: str
    content: str | list[Block]
    #: An assistant turn as its provider sent it, with the signed reasoning that must go back.
    native: list[Object] = field(default_factory=list)

    @property
    def blocks(self) -> list[Block]:
        return [Block("text", self.content)] if isinstance(self.content, str) else self.content


@dataclass(slots=True)
class ToolOffer:
    name: str
    description: str
    parameters: Object


@dataclass(slots=True)
class ModelSettings:
    name: str  # As configured.
    provider: str
    model: str
    max_tokens: int
    temperature: float | None
    thinking_budget: int | None
    reasoning_effort: str | None


class TokenListener(Protocol):
    def token(self, text: str) -> None: ...

    def restart(self) -> None:
        """The request is made again, so the tokens so far are void."""


@dataclass(slots=True)
class ModelRequest:
    settings: ModelSettings
    system: str
    messages: list[Message]
    tools: list[ToolOffer] = field(default_factory=list)
    hosted_tools: list[str] = field(default_factory=list)
    response_schema: Object | None = None
    listener: TokenListener | None = None


@dataclass(slots=True)
class ModelReply:
    text: str
    tool_calls: list[Block]
    truncated: bool
    #: `input_tokens` (cached ones included), `output_tokens`, and any finer counts.
    usage: dict[str, int]
    hosted_tools_used: list[str] = field(default_factory=list)
    native: list[Object] = field(default_factory=list)
    #: What else decides the price. It goes into the call's step, and into no event.
    charges: tuple[Charge, ...] = ()


def token_counts(usage: Usage) -> Object:
    """As a flow's events have them: the finer counts only where they are not zero."""
    counts = dict(zip(Usage.__struct_fields__, usage.counts, strict=False))
    totals = ("input_tokens", "output_tokens")
    return {name: count for name, count in counts.items() if count or name in totals}


class Refusal(Exception):
    """An HTTP error from a provider; with no status, a connection that failed or was cut."""

    def __init__(
        self, message: str, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


#: Makes one attempt. Raises `Refusal`, or `Failure` for what no retry can mend.
Complete = Callable[[ModelRequest], Awaitable[ModelReply]]
