"""Keeping the standard streams for the protocol, out of reach of hooks and their children."""

import contextlib
import io
import os
import stat
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from tracebus.concurrency import Inbox, Signal, start_thread
from tracebus.recorder import output_listeners

_CHUNK_BYTES = 2**16
# What waits for a slow reader of stderr. Beyond this, output is dropped.
_BACKLOG_BYTES = 16 * 2**20
# A reader that takes nothing for this long at the end is taken not to be reading.
_STALL_SECONDS = 0.5


@dataclass(slots=True)
class Wire:
    """``read`` returns no bytes at the end. ``descriptor`` is its source, if that can be polled."""

    read: Callable[[], bytes]
    write: Callable[[bytes], None]
    descriptor: int | None


@contextlib.contextmanager
def protocol_streams() -> Iterator[Wire]:
    """Inside the block, stdin is empty, and stdout leads to a stderr that never blocks."""
    with contextlib.ExitStack() as stack:
        _ensure_stderr()
        _relieve_stderr(stack)
        read, descriptor = _take_stdin(stack)
        yield Wire(read, _take_stdout(stack), descriptor)


def _is_on(stream: Any, descriptor: int) -> bool:
    """False of a stream that the program, or its test, has put in place of the real one."""
    try:
        return bool(stream.fileno() == descriptor)
    except (AttributeError, OSError, ValueError):
        return False


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _divert(stack: contextlib.ExitStack, descriptor: int, destination: int) -> io.FileIO:
    """Point *descriptor* at *destination* for now, and return a private copy of what it was.

    As a file, so that a straggler finds it closed, and not its number in other hands.
    """
    private = stack.enter_context(io.FileIO(os.dup(descriptor), "w" if descriptor else "r"))
    os.dup2(destination, descriptor)
    stack.callback(os.dup2, private.fileno(), descriptor)
    return private


def _take_stdin(stack: contextlib.ExitStack) -> tuple[Callable[[], bytes], int | None]:
    stdin = sys.stdin
    if not _is_on(stdin, 0):
        stack.callback(setattr, sys, "stdin", stdin)
        sys.stdin = io.StringIO()
        return lambda: stdin.readline(_CHUNK_BYTES).encode(errors="surrogatepass"), None
    with open(os.devnull, "rb") as nothing:
        private = _divert(stack, 0, nothing.fileno())
    can_poll = os.name == "posix" and (_is_pipe(private.fileno()) or private.isatty())
    return partial(private.read, _CHUNK_BYTES), private.fileno() if can_poll else None


def _take_stdout(stack: contextlib.ExitStack) -> Callable[[bytes], None]:
    stdout = sys.stdout
    if not _is_on(stdout, 1):
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        return lambda data: print(data.decode(), end="", file=stdout, flush=True)
    private = _divert(stack, 1, 2)
    stack.callback(_flush, stdout)
    if isinstance(stdout, io.TextIOWrapper) and not stdout.line_buffering:
        stdout.reconfigure(line_buffering=True)  # The process may be killed without notice.
        stack.callback(_stop_line_buffering, stdout)
    return partial(_reply, private)


def _reply(stdout: io.FileIO, data: bytes) -> None:
    for listener in output_listeners:  # First, since the evaluator may kill us once it has it.
        listener(data)
    _write_all(stdout, data)


def _stop_line_buffering(stream: io.TextIOWrapper) -> None:
    with contextlib.suppress(OSError, ValueError):
        stream.reconfigure(line_buffering=False)


def _flush(stream: Any) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):
        stream.flush()


def _write_all(file: io.FileIO, data: bytes) -> None:
    written = os.write(file.fileno(), data)
    while written < len(data):
        written += os.write(file.fileno(), memoryview(data)[written:])


def _ensure_stderr() -> None:
    """A program may be started with none, and stray output needs somewhere to go."""
    try:
        os.fstat(2)
    except OSError:
        os.dup2(nowhere := os.open(os.devnull, os.O_WRONLY), 2)
        if nowhere != 2:
            os.close(nowhere)


def _relieve_stderr(stack: contextlib.ExitStack) -> None:
    """The evaluator makes stderr a pipe, and does not read it while the agent lives."""
    if not _is_pipe(2):
        return
    source, sink = os.pipe()
    if sys.platform == "linux":
        import fcntl

        # Room for a C library that writes without letting the relay's thread run.
        with contextlib.suppress(OSError):
            fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, 2**20)
    relay = _Relay(source, io.FileIO(os.dup(2), "w"))
    stack.callback(_silence_if_unread, relay)
    with io.FileIO(sink, "w"):  # gevent's `os.close` would put the closing off.
        _divert(stack, 2, sink)
    stack.callback(_flush, sys.stderr)


def _silence_if_unread(relay: "_Relay") -> None:
    if not relay.drain():  # Or an exit handler that prints would hang the process.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)


class _Relay:
    """Always reads *source*, and passes on as much as *destination* takes. It closes both."""

    def __init__(self, source: int, destination: io.FileIO) -> None:
        self._chunks: Inbox[bytes] = Inbox()
        self._taken = self._passed = 0
        self._broken = False
        self._ended = Signal()
        start_thread("ecp stderr writer", partial(self._write, destination))
        start_thread("ecp stderr reader", partial(self._read, source))

    def drain(self) -> bool:
        """Wait for as long as the backlog shrinks, and say whether all of it got through."""
        goal = self._taken + 2**20  # A child that is still writing must not hold up the exit.
        while not self._ended.is_set and self._passed <= goal:
            before = self._passed
            self._ended.wait(_STALL_SECONDS)
            if self._passed == before:
                break
        return self._passed == self._taken and not self._broken

    def _read(self, source: int) -> None:
        while chunk := os.read(source, _CHUNK_BYTES):
            if self._taken - self._passed < _BACKLOG_BYTES:
                self._taken += len(chunk)
                self._chunks.put(chunk)
        os.close(source)
        self._chunks.put(b"")

    def _write(self, destination: io.FileIO) -> None:
        while chunk := self._chunks.get():
            try:
                _write_all(destination, chunk)
            except OSError:
                self._broken = True
            self._passed += len(chunk)
        destination.close()
        self._ended.set()
