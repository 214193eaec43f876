"""What the forwarders over HTTP share: posting to one URL, and keeping its secrets out of logs."""

import base64
import logging
import re
import ssl
from collections.abc import Callable, Container, Mapping
from contextvars import ContextVar
from functools import cache
from urllib.parse import SplitResult, parse_qsl, unquote

import anyio

# httpx2 would import this later, on our loop's thread, where a fork could catch it half imported.
import httpcore2  # noqa: F401
import httpx2

from tracebus.concurrency import checked_seconds
from tracebus.sinks._addresses import server_of, without_secrets
from tracebus.sinks._forwarder import Forwarder
from tracebus.sinks._retry import ForwardingError, Unavailable, seconds_asked_for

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


class HTTPForwarder(Forwarder[httpx2.AsyncClient]):
    """Posts to *url*. Logs call the receiver *what*. Raises ValueError for a bad argument."""

    _retryable_statuses: Container[int]

    def __init__(
        self,
        what: str,
        url: SplitResult,
        headers: Mapping[str, str],
        timeout: float,
        retry_for: float,
        tls: ssl.SSLContext | None,
    ) -> None:
        super().__init__(f"the {what} at {server_of(url)}", retry_for, self._new_client)
        if not checked_seconds("timeout", timeout):
            raise ValueError("timeout must be more than 0 seconds.")
        self._timeout = timeout
        self._tls = tls
        self._headers = _checked_headers(headers)
        password = unquote(url.password or "")
        if url.username or password:
            login = base64.b64encode(f"{unquote(url.username or '')}:{password}".encode())
            self._headers.setdefault("authorization", f"Basic {login.decode()}")
        try:
            self._url = httpx2.URL(url._replace(netloc=url.netloc.rpartition("@")[2]).geturl())
        except httpx2.InvalidURL:
            raise ValueError(f"The URL at {server_of(url)} is malformed. Check its host.") from None
        self._secrets = [
            password or unquote(url.username or ""),
            url.query,
            *(value for _, value in parse_qsl(url.query)),
            *(part for part in url.path.split("/") if len(part) >= _SHORTEST_PATH_SECRET),
            *(word for value in self._headers.values() for word in value.split()),
        ]

    def _new_client(self) -> httpx2.AsyncClient:
        headers = {"user-agent": "tracebus", "accept-encoding": "identity", **self._headers}
        return httpx2.AsyncClient(headers=headers, verify=self._tls or _system_tls(), timeout=None)

    async def _post(self, body: bytes, headers: Callable[[], dict[str, str]]) -> httpx2.Response:
        """Return the first reply that is not worth a retry. Each attempt calls *headers* anew."""
        return await self._retrier.run(lambda: self._post_once(body, headers()))

    async def _post_once(self, body: bytes, headers: dict[str, str]) -> httpx2.Response:
        client, content = self._link, bytearray()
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
            why = without_secrets(f"{type(error).__name__}: {error}".rstrip(": "), self._secrets)
            raise Unavailable(why, reached=not isinstance(error, httpx2.ConnectError)) from None
        finally:
            _posting.reset(token)
        if reply.status_code in self._retryable_statuses:
            delay = seconds_asked_for(reply.headers.get("retry-after", ""))
            asked = f" and asked for a pause of {delay:.0f} s" if delay else ""
            raise Unavailable(f"it answered {reply.status_code}{asked}", retry_after=delay)
        reply.headers.pop("content-encoding", None)  # The content has been decoded.
        return httpx2.Response(reply.status_code, headers=reply.headers, content=bytes(content))

    def _refusal(self, what: str, status: int) -> ForwardingError:
        remedy = "The receiver's own log may say more."
        if status in (401, 403):
            remedy = "Check the credentials in its headers."
        elif status in (404, 405) or 300 <= status < 400:
            remedy = "Check the path of its URL. Redirects are not followed."
        return ForwardingError(
            f"{what} were refused by {self._destination} with status {status}. {remedy}"
        )


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """With names in lower case. The client would refuse a bad one too, but quote its value."""
    checked = {}
    for number, (name, value) in enumerate(headers.items(), 1):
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
