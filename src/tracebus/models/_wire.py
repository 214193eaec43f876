"""Model requests and replies as they travel over HTTP. A format is known by its path and body."""

import codecs
import itertools
import logging
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import msgspec

from tracebus.events import Usage
from tracebus.models import _framing, _other_endpoints
from tracebus.models._billing import billed, marked_incomplete
from tracebus.models._conversation import ModelOutput
from tracebus.models._fields import as_list, list_at, text_at, value_at
from tracebus.models._gemini import member
from tracebus.models._providers import provider_at, served_by
from tracebus.models._replies import MALFORMED_EVENT, assembler_for, reader_of


class WireFormat(msgspec.Struct, frozen=True):
    """One model API. ``name`` is that of its steps, and ``operation`` is OpenTelemetry's word.

    A request is of this format if its path ends in a match of ``path`` and its body has one of
    ``request_keys``. With none of those, the body may be anything, such as an upload.
    """

    name: str
    path: str
    request_keys: tuple[str, ...]
    operation: str = "chat"


class WireReply(msgspec.Struct):
    """What a reply gives to its step. ``failure`` is set if a 2xx reply reports one."""

    output: dict[str, Any]
    model: str | None = None
    usage: Usage | None = None
    failure: str | None = None
    metadata: dict[str, Any] = {}


_BEDROCK_INVOKE = "/model/.+/invoke(-with-response-stream)?"
_FORMATS = (
    WireFormat("openai.chat", "/chat/completions", ("messages",)),
    WireFormat("openai.responses", "/responses", ("model", "input", "prompt")),
    WireFormat("openai.responses.compact", "/responses/compact", ("model",)),
    WireFormat("openai.completions", "/completions", ("prompt",), "text_completion"),
    WireFormat("openai.embeddings", "/embeddings", ("input",), "embeddings"),
    WireFormat("openai.moderations", "/moderations", ("input",), "moderation"),
    WireFormat("openai.images", "/images/generations", ("prompt",), "generate_content"),
    WireFormat("openai.images", "/images/(edits|variations)", (), "generate_content"),
    WireFormat("openai.videos", "/v1/videos", ("prompt",), "generate_content"),
    WireFormat("openai.speech", "/audio/speech", ("input",), "generate_content"),
    WireFormat(
        "openai.transcriptions", "/audio/(transcriptions|translations)", (), "transcription"
    ),
    WireFormat("anthropic.messages", "/messages", ("max_tokens",)),
    WireFormat(
        "anthropic.messages", f":(streamR|r)awPredict|{_BEDROCK_INVOKE}", ("anthropic_version",)
    ),
    WireFormat("openai.chat", ":(streamR|r)awPredict", ("messages",)),
    WireFormat(
        "gemini.generate_content", ":(streamG|g)enerateContent", ("contents",), "generate_content"
    ),
    WireFormat(
        "gemini.embed_content",
        ":(embedContent|batchEmbedContents)",
        ("content", "requests"),
        "embeddings",
    ),
    WireFormat(
        "gemini.predict",
        "/(publishers/google|v1beta)/models/[^/]+:predict(LongRunning)?",
        ("instances",),
        "generate_content",
    ),
    WireFormat("gemini.interactions", "/interactions", ("model", "agent"), "generate_content"),
    WireFormat("bedrock.converse", "/model/.+/converse(-stream)?", ("messages", "promptVariables")),
    WireFormat(
        "bedrock.invoke",
        _BEDROCK_INVOKE,
        ("prompt", "messages", "inputText", "texts", "taskType"),
        "generate_content",
    ),
)
_PROVIDERS = {
    "openai": "openai",
    "anthropic": "anthropic",
    "gemini": "gcp.gemini",
    "bedrock": "aws.bedrock",
}
# Gemini and Vertex, Bedrock, and Azure name the model in the path.
_MODEL_IN_PATH = re.compile(
    r"/models/([^/]+):\w+$|/model/(.+)/(?:converse|invoke)[\w-]*$|/deployments/([^/]+)/"
)

_logger = logging.getLogger("tracebus")


def recognise(path: str, request: object) -> WireFormat | None:
    """The format of a POST to *path* whose JSON body is *request*, if it calls a model."""
    body = request if isinstance(request, dict) else {}
    for known in _formats_at(path):
        if not known.request_keys or not body.keys().isdisjoint(known.request_keys):
            return known
    return None


@lru_cache(maxsize=256)
def _formats_at(path: str) -> list[WireFormat]:
    path = unquote(path.partition("?")[0]).rstrip("/")
    return [known for known in _FORMATS if re.search(f"(?:{known.path})$", path)]


def format_named(step_name: str) -> WireFormat | None:
    return next((known for known in _FORMATS if known.name == step_name), None)


def offered_tools(wire_format: WireFormat, request: object) -> list[str]:
    """The names of the caller's own tools that *request* offers to the model."""
    if not isinstance(request, dict) or request.keys().isdisjoint(
        ("tools", "functions", "toolConfig")
    ):
        return []
    tools = list_at(request, "tools") + list_at(request, "functions")
    tools += list_at(request, "toolConfig", "tools")
    # Gemini's declarations and the namespaces of Responses each hold several.
    groups = (
        as_list(member(tool, "function_declarations")) or list_at(tool, "tools") or [tool]
        for tool in tools
    )
    names = (_tool_name(tool) for group in groups for tool in group)
    return [name for name in names if name]


def _tool_name(tool: Any) -> str:
    if text_at(tool, "type").startswith(
        ("web_", "code_execution", "tool_search", "advisor", "mcp")
    ):
        return ""  # The provider runs these.
    holders = (value_at(tool, key) for key in ("function", "custom", "toolSpec"))
    return text_at(next(filter(None, holders), tool), "name")


def describe_request(wire_format: WireFormat, url: str, request: object) -> dict[str, Any]:
    """A step's ``provider``, and its ``requested_model`` if only the URL names that."""
    maker = _PROVIDERS[wire_format.name.partition(".")[0]]
    described = {"provider": provider_at(url) or maker}
    if not text_at(request, "model") and (
        match := _MODEL_IN_PATH.search(unquote(url.partition("?")[0]))
    ):
        described["requested_model"] = match[1] or match[2] or match[3]
    return described


def read_reply(
    wire_format: WireFormat, url: str, request: object, content_type: str, body: bytes
) -> WireReply:
    """Read as much of a 2xx reply as arrived. Never raises."""
    metadata = describe_request(wire_format, url, request)
    requested = metadata.get("requested_model") or text_at(request, "model") or None
    try:
        response, is_whole = _put_together(content_type.lower(), body)
        output = (reader_of(response) or _other_endpoints.read)(response)
    except Exception:  # The hook has the bytes, so the step can still be replayed.
        _logger.exception("tracebus could not read a reply of %s.", wire_format.name)
        response, is_whole, output = None, False, ModelOutput([])

    # The host says most, then the reply, whose shape may be that of a compatible server.
    if output.provider in ("groq", "openrouter") and not provider_at(url):
        metadata["provider"] = output.provider
    if output.finish_reason:
        metadata["finish_reason"] = output.finish_reason
    usage = output.usage or _usage_without_tokens(wire_format, request)
    if not is_whole:
        usage = marked_incomplete(usage)
    summary = output.summary()
    if response is not None:
        summary["response"] = response
    usage = served_by(usage, metadata["provider"])
    return WireReply(summary, output.model or requested, usage, output.failure, metadata)


def _put_together(content_type: str, body: bytes) -> tuple[Any, bool]:
    """The reply as JSON data, or else as text, and whether all of it arrived."""
    if content_type.startswith(("audio/", "image/", "video/", "application/octet-stream")):
        return None, True
    if "amazon.eventstream" in content_type:
        return _assemble(_framing.aws_events(body), done=False)
    body = body.removeprefix(codecs.BOM_UTF8)
    start = body[:64].lstrip()
    if start.startswith(b"[") and (items := _framing.array_items(body)):
        return _assemble(items, done=False)
    # Some servers label a stream as JSON, or answer a request for a stream with a whole reply.
    if start.startswith((b"data:", b"event:", b":")) or (
        "event-stream" in content_type and not start.startswith(b"{")
    ):
        events, done = _framing.server_sent_events(body)
        if first := list(itertools.islice(events, 1)):
            return _assemble(itertools.chain(first, events), done=done)
    elif (response := _framing.document(body)) is not None:
        return response, True
    text = body.decode(errors="replace")
    if content_type.startswith("text/plain"):  # A transcript may be asked for as text.
        return {"text": text}, True
    return text or None, False


def _assemble(events: Iterable[Any], *, done: bool) -> tuple[Any, bool]:
    events, ahead = itertools.tee(events)
    assembler = next(filter(None, map(assembler_for, ahead)), None)
    del ahead  # Or every event would be kept for it.
    assembler = assembler or _other_endpoints.EventsAssembler()
    add = assembler.add
    for event in events:
        try:
            add(event)
        except MALFORMED_EVENT:
            continue
    return assembler.reply(), done or assembler.ended


def _usage_without_tokens(wire_format: WireFormat, request: object) -> Usage | None:
    """None if the call used tokens that its reply does not count."""
    if wire_format.name == "openai.moderations":
        return Usage()
    if wire_format.name == "openai.speech" and text_at(request, "model").startswith("tts-"):
        return billed(Usage(), characters=len(text_at(request, "input")))
    return None
