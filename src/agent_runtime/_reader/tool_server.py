"""The HTTP end of tool callbacks: each request becomes a call in the run's own tasks.

Requests arrive on the web server's loop, and tools are called on the run's. A `_ToolRequest` is all
that passes between the two.
"""

import asyncio
import contextlib
import json
import math
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tracebus.concurrency import Signal, current_loop, suspend
from tracebus.web import BackgroundServer, LimitBody, RequireToken

from .._concurrency import task_group
from .._current_call import CallContext
from .._job import ANSWERS_HEADER, KEY_HEADER, SPAN_HEADER
from .._values import Object, parse_object

MAX_ARGUMENT_BYTES = 256 << 20
# A call that is sent just as an idle connection is closed fails, so none is.
_IDLE_SECONDS = 365 * 24 * 3600

Reply = tuple[int, Object]
Answer = Callable[[str, Object, CallContext], Awaitable[Reply]]


@dataclass(slots=True)
class _ToolRequest:
    ref: str
    args: Object
    context: CallContext
    reply: Reply | None = None
    settled: Signal = field(default_factory=Signal)  # There is a reply, or the engine has left.
    abandoned: bool = False
    scope: anyio.CancelScope | None = None

    def abandon(self) -> None:
        self.abandoned = True
        if self.scope:
            self.scope.cancel()


class ToolServer:
    """Serves the tools of one run, on loopback, to whoever has that run's secret."""

    def __init__(self, refs: list[str], answer: Answer) -> None:
        # By number, so that no tool's name has to survive a URL.
        self._refs = {f"/tools/{number}": ref for number, ref in enumerate(refs)}
        self._answer = answer
        self._secret = secrets.token_hex(16)
        self._port = 0
        run_loop = current_loop()
        assert run_loop
        self._run_loop = run_loop
        self._arrive, self._arrivals = anyio.create_memory_object_stream[_ToolRequest](math.inf)

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[Self]:
        """Keep the port open for the length of the block."""
        limited = LimitBody(self._handle, max_bytes=MAX_ARGUMENT_BYTES)
        with self._arrive, self._arrivals:
            guarded = RequireToken(limited, self._secret)
            server = BackgroundServer(guarded, idle_seconds=_IDLE_SECONDS, parser="httptools")
            try:
                self._port = server.port
                yield self
            finally:
                # Not `stop`, which would add uvicorn's 0.2 s of polling to every run.
                await suspend(server.hang_up(), shield=True)

    def arguments(self) -> list[str]:
        """Return the flags that register the tools. A URL is all that the Go binary takes."""
        base = f"http://run:{self._secret}@127.0.0.1:{self._port}"
        return [
            part for path, ref in self._refs.items() for part in ("--tool", f"{ref}={base}{path}")
        ]

    def hide_secret(self, text: str) -> str:
        return text.replace(f"run:{self._secret}@", "")

    async def serve(self) -> None:
        """Run calls as they arrive, in the caller's context, until cancelled."""
        idle = 1

        # Tasks are kept for later calls, since starting one costs more than a quick tool.
        async def work() -> None:
            nonlocal idle
            async for call in self._arrivals:
                if idle == 1:
                    group.start_soon(work)
                else:
                    idle -= 1
                await self._run(call)
                idle += 1

        async with task_group() as group:
            await work()

    async def _run(self, call: _ToolRequest) -> None:
        if not call.abandoned:
            with anyio.CancelScope() as call.scope:
                call.reply = await self._answer(call.ref, call.args, call.context)
                call.settled.set()

    def _on_run_loop(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # The run ended meanwhile, and so did its loop.
            self._run_loop.call_soon(callback)

    def _enqueue(self, call: _ToolRequest) -> None:
        with contextlib.suppress(anyio.ClosedResourceError):  # The run ended meanwhile.
            self._arrive.send_nowait(call)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        with contextlib.suppress(ClientDisconnect):
            if reply := await self._reply_to(Request(scope, receive)):
                status, body = reply
                response = Response(json.dumps(body), status, media_type="application/json")
                await response(scope, receive, send)

    async def _reply_to(self, request: Request) -> Reply | None:
        ref = self._refs.get(request.scope["path"])
        if ref is None or request.method != "POST":
            return 404, {"error": "unknown tool"}
        body = await request.body()
        args = {} if body.strip() == b"null" else parse_object(body)
        if args is None:
            return 400, {"error": "the arguments must be a JSON object"}
        headers = request.headers
        key = partial(str, headers[KEY_HEADER]) if KEY_HEADER in headers else None
        answers = json.loads(headers.get(ANSWERS_HEADER, "[]"))
        call = _ToolRequest(ref, args, CallContext(headers.get(SPAN_HEADER, ""), key, answers))
        self._on_run_loop(partial(self._enqueue, call))
        # An engine cancels a call by dropping its connection.
        dropped = asyncio.ensure_future(request.receive())
        dropped.add_done_callback(lambda _: call.settled.set())
        await call.settled.async_wait()
        dropped.cancel()
        if call.reply is None:
            self._on_run_loop(call.abandon)
        return call.reply
