"""Taking requests from a wire, one a line, and answering each before the next is looked at."""

import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from ecp._protocol import INVALID_REQUEST, MAX_MESSAGE_BYTES, Dispatcher, RefusedRequest, parse
from ecp._streams import Wire
from tracebus.concurrency import BackgroundCall, run_in_thread, running_asyncio_loop, unlimited_pool

# A reply that fits into any pipe is written from the loop itself.
_SMALL_REPLY_BYTES = 2**14

_TOO_LARGE = RefusedRequest(
    INVALID_REQUEST, f"Invalid request: a message may have at most {MAX_MESSAGE_BYTES >> 20} MiB."
).response()


class Lines:
    """Cuts chunks into lines, and never holds more than the longest line allowed."""

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._start = bytearray()
        self._skipping = False

    def feed(self, chunk: bytes) -> list[bytes | bytearray | None]:
        """The lines that *chunk* ends, and None for one that is too long. b"" ends the input."""
        lines: list[bytes | bytearray | None] = []
        ends = (chunk or b"\n").split(b"\n")
        rest = ends.pop()
        for end in ends:
            line: bytes | bytearray = end
            if self._skipping:
                self._skipping = False
                continue
            if self._start:
                self._start += end
                line, self._start = self._start, bytearray()
            if len(line) > self._limit and len(line) - line.endswith(b"\r") > self._limit:
                lines.append(None)
            elif line and not line.isspace():
                lines.append(line)
        if rest and not self._skipping:
            self._start += rest
            if len(self._start) > self._limit + len(b"\r"):
                self._start, self._skipping = bytearray(), True
                lines.append(None)
        return lines


class Conversation:
    """With *on_loop*, it never holds up the loop of its task. Without, it never suspends."""

    def __init__(self, dispatcher: Dispatcher, wire: Wire, *, on_loop: bool = True) -> None:
        self._dispatcher = dispatcher
        self._wire = wire
        self._input = _Input(wire.descriptor, self._receive) if on_loop else None
        self._lines = Lines()
        self._unanswered: deque[bytes | bytearray | None] = deque()
        self._ended = False

    async def run(self) -> None:
        try:
            while await self.take_turn():
                pass
        finally:
            self.close()

    async def take_turn(self) -> bool:
        """Answer the next line, and say whether there was one."""
        try:
            while not self._unanswered:
                if self._ended:
                    return False
                if self._input:
                    await self._input.receive()
                else:
                    self._receive()
            line = self._unanswered.popleft()
            try:
                response = await self._dispatcher.answer(parse(line)) if line else _TOO_LARGE
            except RefusedRequest as refusal:
                response = refusal.response()
            if response is not None:
                data = f"{response}\n".encode()
                if self._input and len(data) > _SMALL_REPLY_BYTES:
                    await run_in_thread(self._wire.write, data)
                else:
                    self._wire.write(data)
        except (BrokenPipeError, ConnectionResetError):
            return False  # Hooks' own errors never get here: the evaluator has gone away.
        return True

    def _receive(self) -> None:
        chunk = self._wire.read()
        self._unanswered += self._lines.feed(chunk)
        self._ended = not chunk

    def close(self) -> None:
        if self._input:
            self._input.close()


class _Input:
    """Calls a blocking *receive* for a task of asyncio or trio, without holding up its loop.

    Not through anyio, whose asyncio backend takes longer to import than the rest of the start.
    """

    def __init__(self, descriptor: int | None, receive: Callable[[], None]) -> None:
        self._descriptor = descriptor
        self._receive = receive
        self._loop: Any = running_asyncio_loop()
        self._ready: Any = None  # Set while the loop watches the descriptor.
        self._reading: BackgroundCall | None = None

    async def receive(self) -> None:
        if self._descriptor is None:
            self._reading = self._reading or unlimited_pool.start(BackgroundCall(self._receive))
            await self._reading.async_result()  # If this is cancelled, the next call waits on.
            self._reading = None
        elif self._loop is None:
            await sys.modules["trio"].lowlevel.wait_readable(self._descriptor)
            self._receive()
        else:
            if self._ready is None:
                self._loop.add_reader(self._descriptor, self._on_readable)
            self._ready = self._loop.create_future()
            await self._ready

    def _on_readable(self) -> None:
        if self._ready.done():  # A request is in progress, and the loop would spin.
            return self.close()
        try:  # Now, or the loop would report the same bytes again and the next read would block.
            self._receive()
        except OSError as error:
            self._ready.set_exception(error)
        else:
            self._ready.set_result(None)

    def close(self) -> None:
        if self._ready is not None:
            self._ready = None
            self._loop.remove_reader(self._descriptor)
