"""Posting to one URL, with failures sorted into those worth a retry and the rest."""

import base64
import logging
import re
import ssl
from collections.abc import Container, Mapping
from contextvars import ContextVar
from functools import cache
from urllib.parse import SplitResult, parse_qsl, unquote

import anyio

# httpx2 would import this later, on our loop's thread, where a fork could catch it half imported.
import httpcore2  # noqa: F401
import httpx2
from msgspec import Struct

from tracebus.concurrency import checked_seconds
from tracebus.sinks._addresses import server_of, without_secrets
from tracebus.sinks._retry import Unavailable, seconds_asked_for

# OTLP's recommended cap.
_MOST_REPLY_BYTES = 4 * 2**20
# A shorter part of a path, such as "traces", is a word and not a token.
_SHORTEST_PATH_SECRET = 8

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")
_FRAMING_HEADERS = {"content-length", "content-encoding", "content-type", "transfer-encoding"}

# httpx2 logs the whole URL of each request, and a URL may be a credential.
_posting: ContextVar[bool] = ContextVar("tracebus.posting", default=False)
logging.getLogger("httpx2").addFilter(lambda record: not _posting.get())

_system_tls = cache(httpx2.create_ssl_context)


class HTTPReply(Struct, frozen=True):
    status: int
    content_type: str
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def remedy(self) -> str:
        if self.status in (401, 403):
            return "Check the credentials in its headers."
        if self.status in (404, 405) or 300 <= self.status < 400:
            return "Check the path of its URL. Redirects are not followed."
        return "The receiver's own log may say more."


class HTTPDestination:
    """A URL with the headers and limits of its requests. Raises ValueError for a bad one."""

    def __init__(
        self,
        url: SplitResult,
        headers: Mapping[str, str],
        timeout: float,
        tls: ssl.SSLContext | None,
    ) -> None:
        if not isinstance(tls, ssl.SSLContext | None):
            raise ValueError(f"tls must be an ssl.SSLContext, not a {type(tls).__name__}.")
        if not checked_seconds("timeout", timeout):
            raise ValueError("timeout must be more than 0 seconds.")
        self.server = server_of(url)
        self._timeout = timeout
        self._tls = tls
        self._headers = checked_headers(headers)
        password = unquote(url.password or "")
        if url.username or password:
            login = base64.b64encode(f"{unquote(url.username or '')}:{password}".encode())
            self._headers.setdefault("authorization", f"Basic {login.decode()}")
        try:
            self._url = httpx2.URL(url._replace(netloc=url.netloc.rpartition("@")[2]).geturl())
        except httpx2.InvalidURL:
            raise ValueError(f"The URL at {self.server} is malformed. Check its host.") from None
        self._secrets = [
            password or unquote(url.username or ""),
            url.query,
            *(value for _, value in parse_qsl(url.query)),
            *(part for part in url.path.split("/") if len(part) >= _SHORTEST_PATH_SECRET),
            *(word for value in self._headers.values() for word in value.split()),
        ]

    def new_client(self) -> httpx2.AsyncClient:
        headers = {"user-agent": "tracebus", "accept-encoding": "identity", **self._headers}
        return httpx2.AsyncClient(headers=headers, verify=self._tls or _system_tls(), timeout=None)

    async def post(
        self,
        client: httpx2.AsyncClient,
        body: bytes,
        headers: Mapping[str, str],
        retryable: Container[int],
    ) -> HTTPReply:
        """Raises Unavailable if no answer comes in time, or its status is *retryable*."""
        content = bytearray()
        token = _posting.set(True)
        try:
            # One limit for the whole exchange: a trickling reply would pass a per-read timeout.
            with anyio.fail_after(self._timeout):
                async with client.stream("POST", self._url, content=body, headers=headers) as reply:
                    async for piece in reply.aiter_bytes():
                        content += piece
                        if len(content) > _MOST_REPLY_BYTES:
                            break
        except TimeoutError:
            raise Unavailable(f"no answer came in {self._timeout:g} s", reached=False) from None
        except (httpx2.RequestError, OSError) as error:
            why = self.quote(f"{type(error).__name__}: {error}".rstrip(": "))
            raise Unavailable(why, reached=not isinstance(error, httpx2.ConnectError)) from None
        finally:
            _posting.reset(token)
        if reply.status_code in retryable:
            delay = seconds_asked_for(reply.headers.get("retry-after", ""))
            asked = f" and asked for a pause of {delay:.0f} s" if delay else ""
            raise Unavailable(f"it answered {reply.status_code}{asked}", retry_after=delay)
        return HTTPReply(reply.status_code, reply.headers.get("content-type", ""), bytes(content))

    def quote(self, text: str) -> str:
        return without_secrets(text, self._secrets)


def checked_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    """With names in lower case. No message repeats a name that may be a misplaced value."""
    if not isinstance(headers, Mapping | None):
        raise ValueError(f"headers must be a dict, not a {type(headers).__name__}.")
    checked = {}
    for number, (name, value) in enumerate((headers or {}).items(), 1):
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name.strip())):
            raise ValueError(f"The name of header {number} is not a word such as X-Api-Key.")
        name = name.strip().lower()
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value.strip())):
            raise ValueError(f"The value of the header {name} must be one line of ASCII text.")
        if name not in _FRAMING_HEADERS:
            checked[name] = value.strip()
    return checked


def parse_pairs(text: str, variable: str) -> dict[str, str]:
    """OpenTelemetry's form for a list in a variable: ``a=1,b=2``, with percent-encoded values."""
    pairs = {}
    for number, item in enumerate(filter(str.strip, text.split(",")), 1):
        name, equals, value = item.partition("=")
        if not (equals and name.strip()):
            raise ValueError(
                f"Item {number} of {variable} is not of the form name=value. Separate items with "
                "commas, and write a comma inside a value as %2C."
            )
        pairs[unquote(name.strip())] = unquote(value.strip())
    return pairs
