"""The stdio transport: one message a line, each answered before the next is looked at."""

import contextlib
import os
import shlex
import sys
from collections.abc import Awaitable, Callable, Iterator
from inspect import iscoroutinefunction
from queue import SimpleQueue

from ecp._agent import Agent
from ecp._hosts import BlockingHost, LoopHost, complete
from ecp._jobs import Job, on_hook_loop, on_thread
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
        self._start: bytearray | None = bytearray()  # None while a long line is being skipped.

    def feed(self, chunk: bytes) -> Iterator[bytes | bytearray | None]:
        """Yield the lines that *chunk* ends, and None for one that is too long. b"" ends all."""
        *ends, rest = (chunk or b"\n").split(b"\n")
        for end in ends:
            start, self._start = self._start, bytearray()
            if start is None:
                continue
            if start:
                start += end
            line = start or end
            if len(line) - line.endswith(b"\r") > self._limit:
                yield None
            elif line and not line.isspace():
                yield line
        if rest and self._start is not None:
            self._start += rest
            if len(self._start) > self._limit + len(b"\r"):
                self._start = None
                yield None


async def _converse(
    dispatcher: Dispatcher,
    read: Callable[[], Awaitable[bytes]],
    write: Callable[[bytes], Awaitable[None]],
) -> None:
    lines = Lines()
    # Hooks' own errors never get here: this is an evaluator that has gone away.
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        while True:
            chunk = await read()
            for line in lines.feed(chunk):
                try:
                    response = await dispatcher.answer(parse(line)) if line else _TOO_LARGE
                except Refusal as refusal:
                    response = refusal.response()
                if response:
                    await write(f"{response}\n".encode())
            if not chunk:
                return


async def _converse_blocking(dispatcher: Dispatcher, wire: Wire) -> None:
    async def read() -> bytes:
        return wire.read()

    async def write(data: bytes) -> None:
        wire.write(data)

    await _converse(dispatcher, read, write)


async def _converse_on_loop(dispatcher: Dispatcher, wire: Wire) -> None:
    async def read() -> bytes:
        if wire.descriptor is None:
            return await on_thread(Job(wire.read)).async_result()  # type: ignore[no-any-return]
        await _readable(wire.descriptor)
        return wire.read()

    async def write(data: bytes) -> None:
        if len(data) <= _SMALL_REPLY_BYTES:
            wire.write(data)
        else:
            await on_thread(Job(wire.write, data)).async_result()

    await _converse(dispatcher, read, write)


async def _readable(descriptor: int) -> None:
    """Not anyio's, whose asyncio backend takes longer to import than the rest of the start."""
    try:
        loop = sys.modules["asyncio"].current_task().get_loop()
    except (KeyError, AttributeError, RuntimeError):
        await sys.modules["trio"].lowlevel.wait_readable(descriptor)
        return
    ready = loop.create_future()
    loop.add_reader(descriptor, lambda: ready.done() or ready.set_result(None))
    try:
        await ready
    finally:
        loop.remove_reader(descriptor)


def _command() -> str:
    """The command that starts this program again, from any folder if it is a script."""
    script = sys.argv[0] if sys.argv and os.path.isfile(sys.argv[0]) else None
    words = [os.path.abspath(word) if word == script else word for word in sys.orig_argv[1:]]
    return shlex.join([sys.executable, *words])


def _loop_is_running() -> bool:
    asyncio = sys.modules.get("asyncio")
    return bool(current_loop() or (asyncio and asyncio._get_running_loop()))


def serve(agent: Agent, trace_dir: PathLike | None) -> None:
    """The thread that runs the step hook also reads and replies: a hop costs more than a step."""
    scenarios = Scenarios(agent.name, trace_dir, _command())
    with OrderlyExit() as orderly_exit, protocol_streams() as wire:
        try:
            if _loop_is_running():  # Then this thread is no place for a plain hook.
                dispatcher = Dispatcher(agent, scenarios, LoopHost())
                on_hook_loop(_converse_on_loop, dispatcher, wire).result()
            elif agent.step_hook and iscoroutinefunction(getattr(agent.instance, agent.step_hook)):
                _serve_from_hook_loop(agent, scenarios, wire, orderly_exit)
            else:
                dispatcher = Dispatcher(agent, scenarios, BlockingHost(orderly_exit))
                complete(_converse_blocking(dispatcher, wire))
        finally:
            block(scenarios.end())


def _serve_from_hook_loop(
    agent: Agent, scenarios: Scenarios, wire: Wire, orderly_exit: OrderlyExit
) -> None:
    """This thread stays free for a plain reset hook."""
    inbox: SimpleQueue[Job | None] = SimpleQueue()

    def hand_back(job: Job) -> Job:
        inbox.put(job)
        return job

    conversation = on_hook_loop(
        _converse_on_loop, Dispatcher(agent, scenarios, LoopHost(hand_back)), wire
    )
    conversation.done.then(lambda: inbox.put(None))
    while job := inbox.get():
        orderly_exit.call_killable(job.run)
        job.done.set()
    conversation.result()


async def aserve(agent: Agent, trace_dir: PathLike | None) -> None:
    import anyio

    loop, serving = current_loop(), anyio.CancelScope()
    assert loop
    scenarios = Scenarios(agent.name, trace_dir, _command())
    with OrderlyExit(lambda: loop.call_soon(serving.cancel)), protocol_streams() as wire, serving:
        try:
            await _converse_on_loop(Dispatcher(agent, scenarios, LoopHost()), wire)
        finally:
            await suspend(scenarios.end(), shield=True)
