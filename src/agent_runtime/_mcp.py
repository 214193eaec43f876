"""An MCP server's tools as the tools of bundles.

The connection lives on a loop of its own, so it serves every run, on whichever loop that is.
"""

import atexit
import contextlib
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import anyio
import httpx2
import mcp
from mcp.client import streamable_http
from mcp.types import PaginatedRequestParams

from tracebus.concurrency import BackgroundCall, BackgroundLoop, Signal

from ._current_call import current_call
from ._failure import describe
from ._values import Object, parse_object

_SECONDS_TO_CONNECT = 120  # `npx` and `uvx` may have to fetch the server first.
_SECONDS_TO_CLOSE = 5

_loop = BackgroundLoop("MCP clients")


class McpConnection:
    """Connects at once, and stays connected until `close` or the program's end."""

    def __init__(
        self, server: str | Sequence[str], env: Mapping[str, str], headers: Mapping[str, str]
    ) -> None:
        self._closing, self._ready = Signal(), Signal()
        #: As the protocol spells them: `name`, `description` and `inputSchema`.
        self.tools: list[Object] = []
        self._task = _loop.start(BackgroundCall(self._stay_connected, server, env, headers))
        self._task.done.then(self._ready.set)
        self._ready.wait()
        if self._task.done.is_set:
            try:
                self._task.result()
            except Exception as error:
                cause: BaseException = error
                while isinstance(cause, BaseExceptionGroup):
                    cause = cause.exceptions[0]
                raise RuntimeError(
                    f"Cannot connect to the MCP server: {describe(cause)}"
                ) from error
        atexit.register(self.close)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._closing.set()
        self._task.done.wait(_SECONDS_TO_CLOSE)

    def function_for(self, name: str) -> Callable[..., Awaitable[Object]]:
        async def call_tool(**arguments: Any) -> Object:
            if self._task.done.is_set:
                raise RuntimeError("the connection to its MCP server is closed")
            call = BackgroundCall(self._session.call_tool, name, arguments)
            call.context.run(current_call.set, None)
            call.start_on(_loop.get())
            try:
                return _output(_as_sent(await call.async_result()))
            finally:
                call.cancel()

        return call_tool

    async def _stay_connected(
        self, server: str | Sequence[str], env: Mapping[str, str], headers: Mapping[str, str]
    ) -> None:
        async with contextlib.AsyncExitStack() as stack:
            transport: Any
            if isinstance(server, str) and server.startswith(("http://", "https://")):
                # mcp 1 is built on httpx, and mcp 2 on httpx2.
                library = getattr(streamable_http, "httpx", httpx2)
                timeout = library.Timeout(None, connect=30)
                http = library.AsyncClient(headers=headers, timeout=timeout, follow_redirects=True)
                await stack.enter_async_context(http)
                transport = streamable_http.streamable_http_client(server, http_client=http)
            else:
                command, *args = shlex.split(server) if isinstance(server, str) else server
                program = mcp.StdioServerParameters(command=command, args=args, env=dict(env))
                transport = mcp.stdio_client(program)
            reading, writing, *_ = await stack.enter_async_context(transport)
            self._session = await stack.enter_async_context(mcp.ClientSession(reading, writing))
            with anyio.fail_after(_SECONDS_TO_CONNECT):
                await self._session.initialize()
                self.tools = await self._list_tools()
            self._ready.set()
            await self._closing.async_wait()

    async def _list_tools(self) -> list[Object]:
        page = _as_sent(await self._session.list_tools())
        tools: list[Object] = page["tools"]
        while cursor := page.get("nextCursor"):
            params = PaginatedRequestParams(cursor=cursor)
            page = _as_sent(await self._session.list_tools(params=params))
            tools += page["tools"]
        return tools


def _as_sent(model: Any) -> Object:
    """The attributes have other names in mcp 2 than in mcp 1, but the protocol's are the same."""
    return dict(model.model_dump(mode="json", by_alias=True, exclude_unset=True))


def _output(result: Object) -> Object:
    content = result.get("content") or []
    text = "\n".join(block["text"] for block in content if block.get("type") == "text")
    if result.get("isError"):
        raise RuntimeError(text or "the MCP tool reported an error")
    if isinstance(result.get("structuredContent"), dict):
        return dict(result["structuredContent"])
    if any(block.get("type") != "text" for block in content):
        return {"text": text, "content": content}
    parsed = parse_object(text)
    return {"text": text} if parsed is None else parsed
