"""OpenAI, and any server that speaks its chat completions.

A model's name does not always tell what it takes: it may be a fine-tune's, a deployment's or a
gateway's. So a request that the server refuses for a known reason is mended and sent again, and
the run remembers the remedy for that model.
"""

import logging
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai

from tracebus.models import ReplyReader, server_sent_events

from .._failure import Failure
from .._values import Object
from . import openai_chat, openai_responses
from .exchange import Complete, ModelReply, ModelRequest, Refusal
from .families import OPENAI_NEVER_REASONS, OPENAI_REASONS, OPENAI_TOOLS_NEED_RESPONSES
from .network import connection_error, http_options

# Each remedy, and the words by which a refusal asks for it.
_ASKED_FOR_BY = {
    "responses": r"v1/responses",
    "max_completion_tokens": r"Use 'max_completion_tokens'",
    "no temperature": r"Unsupported (value|parameter): 'temperature'",
    "no reasoning_effort": r"(Unsupported parameter|argument supplied): '?reasoning[_.]effort",
}
_STATUS_OF_ERROR = {"server_error": 500, "rate_limit_exceeded": 429}
_NO_CREDIT = "insufficient_quota"  # It comes with status 429, but no wait mends it.

_log = logging.getLogger("agent_runtime")


def connect(key: str, env: Mapping[str, str], cleanup: AsyncExitStack) -> Complete:
    url = env.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    client = openai.AsyncOpenAI(
        api_key=key,
        base_url=url,
        organization=env.get("OPENAI_ORG_ID"),
        project=env.get("OPENAI_PROJECT_ID"),
        max_retries=0,
        http_client=openai.DefaultAsyncHttpxClient(**http_options(env, url)),
    )
    cleanup.push_async_callback(client.close)
    return _Connection(client, url).complete


class _Connection:
    def __init__(self, client: openai.AsyncOpenAI, url: str) -> None:
        self._url = url
        # These import more, which is done here, off the loop.
        self._chat: Any = client.chat.completions.with_streaming_response
        self._responses: Any = client.responses.with_streaming_response
        self._learned: dict[str, set[str]] = {}

    async def complete(self, request: ModelRequest) -> ModelReply:
        model = request.settings.model
        learned = self._learned.setdefault(model, set())
        while True:
            remedies = self._known_remedies(request) | learned
            try:
                return await self._ask(request, remedies)
            except openai.APIStatusError as error:
                text, status = str(error), error.status_code
                if _NO_CREDIT in (error.code, error.type):
                    raise Failure(text) from error
                asked = {name for name, words in _ASKED_FOR_BY.items() if re.search(words, text)}
                if status not in (400, 404) or asked <= remedies:
                    raise Refusal(text, status, error.response.headers) from error
                for remedy in asked - learned:
                    if remedy.startswith("no "):
                        _log.warning("model %r takes %s, so none is sent", model, remedy)
                learned |= asked
            except (openai.APIConnectionError, httpx2.TransportError) as error:
                raise connection_error(self._url, error) from error

    def _known_remedies(self, request: ModelRequest) -> set[str]:
        model = request.settings.model
        is_openai = (urlsplit(self._url).hostname or "").endswith("api.openai.com")
        applies = {
            "responses": is_openai and request.tools and OPENAI_TOOLS_NEED_RESPONSES.match(model),
            # Many compatible servers know only `max_tokens`.
            "max_completion_tokens": OPENAI_REASONS.match(model),
            "no reasoning_effort": OPENAI_NEVER_REASONS.match(model),
        }
        return {remedy for remedy, is_needed in applies.items() if is_needed}

    async def _ask(self, request: ModelRequest, remedies: set[str]) -> ModelReply:
        uses_responses = "responses" in remedies
        form: Any = openai_responses if uses_responses else openai_chat
        endpoint = self._responses if uses_responses else self._chat
        reader, errors, unfinished = ReplyReader(self._url), [], b""

        def take(whole_events: bytes) -> None:
            for event in server_sent_events(whole_events)[0]:
                errors.extend(_errors_in(event))
                if request.listener and (text := form.text_in(event)):
                    request.listener.token(text)
                reader.add(event)

        # The client's own reader stops at [DONE], which loses the connection.
        async with endpoint.create(**form.parameters(request, remedies)) as response:
            async for chunk in response.iter_bytes():
                received = (unfinished + chunk).replace(b"\r\n", b"\n")
                whole_events, _, unfinished = received.rpartition(b"\n\n")
                take(whole_events)
        take(unfinished)
        if errors:
            raise _refusal_for(errors[0])
        reply: ModelReply = form.reply(reader)
        return reply


def _errors_in(event: Object) -> list[Object]:
    """An error that comes within a stream, under status 200."""
    places = [event, event.get("response") or {}, *(event.get("choices") or [])]
    errors = [place["error"] for place in places if place.get("error")]
    errors = errors or ([event] if event.get("type") == "error" else [])
    return [error if isinstance(error, dict) else {"message": str(error)} for error in errors]


def _refusal_for(error: Object) -> Refusal:
    code, kind = str(error.get("code")), str(error.get("type"))
    status = int(code) if code.isdecimal() else _STATUS_OF_ERROR.get(code)
    return Refusal(str(error.get("message") or error), status or _STATUS_OF_ERROR.get(kind, 400))
