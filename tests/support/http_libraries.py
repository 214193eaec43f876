"""One way to make a request for each HTTP library, as its docs show it.

Each function fills in a `Seen`, line by line as the reply arrives. It stops after `most` lines.
"""

import asyncio
import contextlib
import functools
import urllib.error
import urllib.request
from dataclasses import dataclass, field

import aiohttp
import httpx
import httpx2
import requests
import trio
import urllib3


@dataclass
class Seen:
    status: int = 0
    headers: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)
    error: str | None = None


@dataclass
class Request:
    url: str
    body: bytes | None = None
    headers: dict = field(default_factory=dict)
    streamed: bool = False
    timeout: float = 20
    most: int | None = None
    on_line: object = None

    @property
    def method(self):
        return "GET" if self.body is None else "POST"

    def saw_head(self, seen, status, headers):
        seen.status, seen.headers = status, {k.lower(): v for k, v in headers.items()}

    def saw_line(self, seen, line):
        """True when the caller has had enough."""
        line = (line.encode() if isinstance(line, str) else line).strip()
        if line:
            seen.lines.append(line)
            if self.on_line:
                self.on_line()
        return len(seen.lines) == self.most

    def saw_lines(self, seen, lines):
        for line in lines:
            if self.saw_line(seen, line):
                break


def with_httpx(library, request, seen):
    given = {"content": request.body, "headers": request.headers, "timeout": request.timeout}
    with library.Client(verify=False) as client:  # Loading certificates takes most of a test.
        if not request.streamed:
            reply = client.request(request.method, request.url, **given)
            request.saw_head(seen, reply.status_code, reply.headers)
            return request.saw_lines(seen, reply.content.splitlines())
        with client.stream(request.method, request.url, **given) as reply:
            request.saw_head(seen, reply.status_code, reply.headers)
            request.saw_lines(seen, reply.iter_lines())


async def with_async_httpx(library, request, seen):
    given = {"content": request.body, "headers": request.headers, "timeout": request.timeout}
    async with library.AsyncClient(verify=False) as client:
        if not request.streamed:
            reply = await client.request(request.method, request.url, **given)
            request.saw_head(seen, reply.status_code, reply.headers)
            return request.saw_lines(seen, reply.content.splitlines())
        async with client.stream(request.method, request.url, **given) as reply:
            request.saw_head(seen, reply.status_code, reply.headers)
            async for line in reply.aiter_lines():
                if request.saw_line(seen, line):
                    break


def with_requests(request, seen):
    given = {"data": request.body, "headers": request.headers, "timeout": request.timeout}
    with requests.request(request.method, request.url, stream=request.streamed, **given) as reply:
        request.saw_head(seen, reply.status_code, reply.headers)
        request.saw_lines(seen, reply.iter_lines(1 if request.streamed else 512))


def with_urllib3(request, seen):
    given = {"body": request.body, "headers": request.headers, "timeout": request.timeout}
    with urllib3.PoolManager(retries=False) as pool:
        whole = not request.streamed
        reply = pool.request(request.method, request.url, preload_content=whole, **given)
        with contextlib.closing(reply):
            request.saw_head(seen, reply.status, reply.headers)
            request.saw_lines(seen, reply.data.splitlines() if whole else _lines(reply.read1))


def _lines(read):
    pending = b""
    while data := read(65536, decode_content=True):
        *lines, pending = (pending + data).split(b"\n")
        yield from lines
    yield pending


def with_urllib(request, seen):
    given = urllib.request.Request(request.url, request.body, request.headers)
    try:
        reply = urllib.request.urlopen(given, timeout=request.timeout)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        request.saw_head(seen, reply.status, reply.headers)
        request.saw_lines(seen, reply if request.streamed else reply.read().splitlines())


async def with_aiohttp(request, seen):
    given = {"data": request.body, "headers": request.headers}
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(request.timeout)) as session,
        session.request(request.method, request.url, **given) as reply,
    ):
        request.saw_head(seen, reply.status, reply.headers)
        if not request.streamed:
            return request.saw_lines(seen, (await reply.read()).splitlines())
        async for line in reply.content:
            if request.saw_line(seen, line):
                break


LIBRARIES = {
    "httpx": functools.partial(with_httpx, httpx),
    "httpx2": functools.partial(with_httpx, httpx2),
    "httpx on trio": lambda *given: trio.run(with_async_httpx, httpx, *given),
    "httpx2 on asyncio": lambda *given: asyncio.run(with_async_httpx(httpx2, *given)),
    "requests": with_requests,
    "urllib3": with_urllib3,
    "urllib": with_urllib,
    "aiohttp": lambda *given: asyncio.run(with_aiohttp(*given)),
}


def fetch(library, request):
    seen = Seen()
    try:
        LIBRARIES[library](request, seen)
    except Exception as error:
        seen.error = f"{type(error).__module__}.{type(error).__name__}"
    return seen
