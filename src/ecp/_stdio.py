"""The stdio transport: one message a line, each answered before the next is looked at."""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator
from inspect import iscoroutinefunction
from queue import SimpleQueue
from typing import Any

from ecp._agent import Agent
from ecp._hosts import BlockingHost, LoopHost, complete
from ecp._jobs import Job, on_hook_loop, on_thread, running_asyncio_loop
from ecp._protocol import INVALID_REQUEST, MAX_MESSAGE_BYTES, Dispatcher, Refusal, parse
from ecp._scenario import Scenarios
from ecp._sigterm import OrderlyExit
from ecp._streams import Wire, protocol_streams
from tracebus.bus import block, current_loop, suspend
from tracebus.recorder import PathLike

# A reply that fits into any pipe is written from the loop itself.
_SMALL_REPLY_BYTES = 2**14

_TOO_LARGE = Refusal(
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


async def _converse(dispatcher: Dispatcher, wire: Wire, *, on_loop: bool = True) -> None:
    lines, source = Lines(), _Input(wire)
    # Hooks' own errors never get here: this is an evaluator that has gone away.
    with contextlib.suppress(BrokenPipeError, ConnectionResetError), contextlib.closing(source):
        while True:
            chunk = await source.read() if on_loop else wire.read()
            for line in lines.feed(chunk):
                try:
                    response = await dispatcher.answer(parse(line)) if line else _TOO_LARGE
                except Refusal as refusal:
                    response = refusal.response()
                if response is None:
                    continue
                data = f"{response}\n".encode()
                if on_loop and len(data) > _SMALL_REPLY_BYTES:
                    await on_thread(Job(wire.write, data)).async_result()
                else:
                    wire.write(data)
            if not chunk:
                return


class _Input:
    """Reads for a task of asyncio or trio, without holding up its loop.

    Not through anyio, whose asyncio backend takes longer to import than the rest of the start.
    """

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._loop = running_asyncio_loop()
        self._ready: Any = None  # Set while the loop watches the descriptor.

    async def read(self) -> Any:
        descriptor = self._wire.descriptor
        if descriptor is None:
            return await on_thread(Job(self._wire.read)).async_result()
        if self._loop is None:
            await sys.modules["trio"].lowlevel.wait_readable(descriptor)
            return self._wire.read()
        if self._ready is None:
            self._loop.add_reader(descriptor, self._on_readable)
        self._ready = self._loop.create_future()
        return await self._ready

    def _on_readable(self) -> None:
        if self._ready.done():  # A request is in progress, and the loop would spin.
            return self.close()
        try:  # Now, or the loop would report the same bytes again and the next read would block.
            self._ready.set_result(self._wire.read())
        except OSError as error:
            self._ready.set_exception(error)

    def close(self) -> None:
        if self._loop and self._ready is not None:
            self._ready = None
            self._loop.remove_reader(self._wire.descriptor)


def _command() -> str:
    """The command that starts this program again, from any folder if it is a script."""
    script = sys.argv[0] if sys.argv and os.path.isfile(sys.argv[0]) else None
    words = [os.path.abspath(word) if word == script else word for word in sys.orig_argv[1:]]
    return shlex.join([sys.executable, *words])


def serve(agent: Agent, trace_dir: PathLike | None) -> None:
    """The thread that runs the step hook also reads and replies: a hop costs more than a step."""
    scenarios = Scenarios(agent.name, trace_dir, _command())
    with OrderlyExit() as orderly_exit, protocol_streams() as wire, _callers_loop_hidden():
        try:
            if agent.step_hook and iscoroutinefunction(agent.step()):
                _serve_from_hook_loop(agent, scenarios, wire, orderly_exit)
            else:
                dispatcher = Dispatcher(agent, scenarios, BlockingHost(orderly_exit))
                complete(_converse(dispatcher, wire, on_loop=False))
        finally:
            block(scenarios.end())


@contextlib.contextmanager
def _callers_loop_hidden() -> Iterator[None]:
    """It is blocked meanwhile, and would only keep a plain hook from running a loop of its own."""
    with contextlib.ExitStack() as stack:
        if loop := running_asyncio_loop():
            set_running_loop = sys.modules["asyncio"]._set_running_loop
            set_running_loop(None)
            stack.callback(set_running_loop, loop)
        yield


def _serve_from_hook_loop(
    agent: Agent, scenarios: Scenarios, wire: Wire, orderly_exit: OrderlyExit
) -> None:
    """This thread stays free for a plain reset hook."""
    inbox: SimpleQueue[Job | None] = SimpleQueue()

    def hand_back(job: Job) -> Job:
        inbox.put(job)
        return job

    conversation = on_hook_loop(_converse, Dispatcher(agent, scenarios, LoopHost(hand_back)), wire)
    conversation.done.then(lambda: inbox.put(None))
    try:
        while job := inbox.get():
            orderly_exit.call_killable(job.run)
            job.done.set()
    finally:
        conversation.cancel()
    conversation.result()


async def aserve(agent: Agent, trace_dir: PathLike | None) -> None:
    import anyio

    loop, serving = current_loop(), anyio.CancelScope()
    assert loop
    scenarios = Scenarios(agent.name, trace_dir, _command())
    with OrderlyExit(lambda: loop.call_soon(serving.cancel)), protocol_streams() as wire, serving:
        try:
            await _converse(Dispatcher(agent, scenarios, LoopHost()), wire)
        finally:
            await suspend(scenarios.end(), shield=True)
