"""MCP clients, on versions 1 and 2 of the ``mcp`` package.

- Each request of a session is a call: ``tools/call`` under the tool's name, any other under its
  method's. So a replay needs no server, and its transports open a pair of idle streams instead.
- The HTTP requests of a transport are not calls as well.
- What a server asks or tells during a tool call, such as sampling or progress, is part of it.
"""

import math
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import anyio
from mcp.client.session import ClientSession

from tracebus.integrations._hooks import Patches
from tracebus.integrations._http._client_call import unrecorded
from tracebus.integrations._structure import Function, hooked_scope
from tracebus.integrations._tool_hooks import HookedCall
from tracebus.recorder import Call, Scope, StepOptions, active_interceptor, aperform

_TRANSPORTS = {
    "stdio": "stdio_client",
    "sse": "sse_client",
    "streamable_http": "streamable_http_client",
}
_HANDSHAKES = ("initialize", "server/discover")
# They hold the client's version, and ids that are new in each run.
_NOT_COMPARED = ("_meta", "clientInfo", "capabilities", "protocolVersion", "requestState")
_LAUNCHER_WORDS = ("run", "exec", "tool")
_IS_VERSION_2 = hasattr(ClientSession, "_run_middleware")

# For the read stream of each open transport, a name for its server.
_servers: dict[int, str] = {}
_tool_calls_under_way: WeakKeyDictionary[Any, list[Scope]] = WeakKeyDictionary()


def install(patches: Patches) -> None:
    if _IS_VERSION_2:
        patches.wrap(ClientSession, "_run_middleware", _recording_raw_requests)
        patches.wrap(ClientSession, "_notify_raw", _unrecorded)
        handlers = ("_on_request", "_on_notify")
    else:
        patches.wrap(ClientSession, "send_request", _recording_typed_requests)
        handlers = ("_received_request", "_received_notification")
    for name in handlers:
        patches.wrap(ClientSession, name, _within_the_tool_call)
    for module, name in _TRANSPORTS.items():
        _replace_transport(patches, getattr(import_module(f"mcp.client.{module}"), name), module)


def _replace_transport(patches: Patches, transport: Any, kind: str) -> None:
    """Inside its ``asynccontextmanager``, since programs import the transport by name."""
    generator = transport.__wrapped__
    (cell,) = (each for each in transport.__closure__ if each.cell_contents is generator)
    cell.cell_contents = partial(_open_transport, kind, asynccontextmanager(generator))
    patches.on_undo(partial(setattr, cell, "cell_contents", generator))


async def _open_transport(
    kind: str, transport: Function, /, *args: Any, **kwargs: Any
) -> AsyncIterator[Any]:
    interceptor = active_interceptor()
    async with AsyncExitStack() as stack:
        if interceptor and not interceptor.lets_calls_run:
            streams = await stack.enter_async_context(_idle_streams(kind))
        else:
            streams = await stack.enter_async_context(_Unrecorded(transport(*args, **kwargs)))
        address = args[0] if args else kwargs.get("server", kwargs.get("url"))
        _servers[id(streams[0])] = _server_name(address)
        stack.callback(_servers.pop, id(streams[0]))
        yield streams


class _Unrecorded:
    """The tasks that a transport starts inherit this. The block that uses it does not."""

    def __init__(self, transport: Any) -> None:
        self._transport = transport

    async def __aenter__(self) -> Any:
        with unrecorded():
            return await self._transport.__aenter__()

    async def __aexit__(self, *exc_info: Any) -> Any:
        with unrecorded():
            return await self._transport.__aexit__(*exc_info)


@asynccontextmanager
async def _idle_streams(kind: str) -> AsyncIterator[tuple[Any, ...]]:
    to_client, read = anyio.create_memory_object_stream[Any]()
    write, from_client = anyio.create_memory_object_stream[Any](math.inf)
    gives_session_id = kind == "streamable_http" and not _IS_VERSION_2
    # A real transport's task group turns the block's error into a group, which programs catch.
    with to_client, read, write, from_client:
        async with anyio.create_task_group():
            yield (read, write, lambda: None) if gives_session_id else (read, write)


def _server_name(address: Any) -> str:
    """It tells a program's servers apart, holds no secret, and is the same in another checkout."""
    if not hasattr(address, "command"):
        return urlsplit(str(address)).hostname or ""
    words = (word for word in address.args if word[:1] != "-" and word not in _LAUNCHER_WORDS)
    is_launcher = os.path.basename(address.command).startswith(
        ("python", "uv", "npx", "node", "bun", "deno", "pipx")
    )
    return str(os.path.basename(next(words, "") if is_launcher else address.command))


def _recording_raw_requests(run_middleware: Function) -> Function:
    async def hooked(session: Any, method: str, params: Any, opts: Any, write: Function) -> Any:
        read_stream = getattr(session._dispatcher, "_read_stream", None)

        async def written(method: str, params: Any, opts: Any) -> Any:
            if report := opts.get("on_progress"):
                opts = {
                    **opts,
                    "on_progress": partial(_within_the_tool_call(_call), session, report),
                }
            send = partial(write, method, params, opts)
            return await _request(session, read_stream, method, params, send)

        return await run_middleware(session, method, params, opts, written)

    return hooked


async def _call(session: Any, callback: Function, *args: Any) -> Any:
    return await callback(*args)


def _recording_typed_requests(send_request: Function) -> Function:
    async def hooked(session: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        data = request.model_dump(by_alias=True, mode="json", exclude_none=True)
        send = partial(send_request, session, request, *args, **kwargs)
        params = data.get("params")
        return await _request(session, session._read_stream, data["method"], params, send)

    return hooked


async def _request(
    session: Any, read_stream: object, method: str, params: Any, send: Callable[[], Awaitable[Any]]
) -> Any:
    scope = hooked_scope()
    if scope is None or method == "ping":  # Pings come from timers.
        interceptor = active_interceptor()
        if scope and interceptor and not interceptor.lets_calls_run:
            return {} if _IS_VERSION_2 else sys.modules["mcp.types"].EmptyResult()
        return await _unrecorded(send)()
    server = _servers.get(id(read_stream))
    was_sent = False

    async def run() -> Any:
        nonlocal was_sent
        was_sent = True
        under_way, step = _tool_calls_under_way.setdefault(session, []), hooked_scope() or scope
        under_way.append(step)
        try:
            # Version 2 sends in this context. A server in this process is no transport.
            with unrecorded() if server else nullcontext():
                return await send()
        finally:
            under_way.remove(step)

    request = {key: value for key, value in (params or {}).items() if key not in _NOT_COMPARED}
    if method == "tools/call":
        call = HookedCall(scope, request["name"], request.get("arguments"), failure_in=_failure_in)
        return await call.body(run)()
    request = {"server": server, **request} if server else request
    options = StepOptions(phase="observe")
    result = await aperform(Call("http", f"mcp.{method}", request, options=options), run)
    interceptor = active_interceptor()
    if method in _HANDSHAKES and not was_sent and interceptor and interceptor.lets_calls_run:
        await run()  # The server has to be ready for the calls that go live.
    return result


def _failure_in(result: Any) -> str | None:
    if not isinstance(result, dict):
        result = result.model_dump() if getattr(result, "isError", False) else {}
    if not result.get("isError"):
        return None
    return "\n".join(part["text"] for part in result.get("content", ()) if "text" in part)


def _unrecorded(send: Function) -> Function:
    async def sent(*args: Any, **kwargs: Any) -> Any:
        with unrecorded():
            return await send(*args, **kwargs)

    return sent


def _within_the_tool_call(handle: Function) -> Function:
    """A message does not say which request it comes from, so the latest is taken."""

    async def handled(session: Any, /, *args: Any, **kwargs: Any) -> Any:
        under_way = _tool_calls_under_way.get(session)
        with under_way[-1].copy() if under_way else nullcontext():
            return await handle(session, *args, **kwargs)

    return handled
