"""Copying what a process writes to standard output, while the real stream stays in its place.

A pipe in between would change `isatty`, the buffering, and the order against standard error. So the
stream's own `write` is wrapped. That also tells what was printed inside a call, which a replay does
not run and so does not print. What C code and other programs write is not seen.
"""

import codecs
import io
import itertools
import sys
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from tracebus.integrations import is_output_compared
from tracebus.recorder import innermost, output_listeners

# A process that prints more has only this much stored and compared.
MOST_BYTES = 16 * 2**20
# What waits for a flush, or for the end of a line, is handed over at this size all the same.
_MOST_WAITING_BYTES = 2**16


class OutputCopier:
    """Hands *take* the text, and whether it was printed inside a call.

    It does so in whole lines, since a secret can be masked only in one piece.
    """

    def __init__(self, take: Callable[[str, bool], None]) -> None:
        self._take = take
        self._decoder: codecs.IncrementalDecoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._written: deque[tuple[bool, bytes]] = deque()
        self._unfinished: list[tuple[bool, str]] = []
        self._waiting_bytes = self._total_bytes = 0
        self._handing_over = threading.Lock()
        self._ended = False

    def attach(self) -> None:
        stream = sys.stdout
        if not isinstance(stream, io.TextIOWrapper):
            return
        self._decoder = codecs.getincrementaldecoder(stream.encoding)("replace")
        # Each piece of text then reaches the buffer at once, from the code that printed it.
        stream.reconfigure(write_through=True)
        buffer: Any = stream.buffer
        real_write, real_flush = buffer.write, buffer.flush
        unbuffered = isinstance(buffer, io.RawIOBase)

        def write(data: Any) -> int | None:
            count: int | None = real_write(data)
            if count:
                self._note(bytes(data)[:count], at_once=unbuffered)
            return count

        def flush() -> None:
            real_flush()
            self.hand_over()

        buffer.write, buffer.flush = write, flush
        output_listeners.append(partial(self._note, at_once=True))

    def _note(self, data: bytes, *, at_once: bool) -> None:
        if self._total_bytes >= MOST_BYTES:
            return
        scope = innermost()
        self._written.append((bool(scope and scope.in_call) or not is_output_compared(), data))
        self._total_bytes += len(data)
        self._waiting_bytes += len(data)
        if at_once or self._ended or self._waiting_bytes > _MOST_WAITING_BYTES:
            self.hand_over()

    def end(self) -> None:
        """From now on nothing waits: later exit handlers may print, and be the last code to run."""
        self._ended = True
        self.hand_over()

    def hand_over(self) -> None:
        # Never waits, since a signal handler may print in the middle of this.
        if not self._handing_over.acquire(blocking=False):
            return
        try:
            self._waiting_bytes = 0
            written = [self._written.popleft() for _ in range(len(self._written))]
            pieces = [(in_call, self._decoder.decode(data)) for in_call, data in written]
            joined = [
                (in_call, "".join(text for _, text in group))
                for in_call, group in itertools.groupby(
                    self._unfinished + pieces, key=lambda piece: piece[0]
                )
            ]
            self._unfinished = []
            if joined and not self._ended:
                in_call, text = joined[-1]
                cut = _end_of_whole_lines(text)
                joined[-1], self._unfinished = (in_call, text[:cut]), [(in_call, text[cut:])]
            for in_call, text in joined:
                if text:
                    self._take(text, in_call)
        finally:
            self._handing_over.release()

    def forget(self) -> None:
        """In a forked child. What was printed before is the parent's to hand over."""
        self._written.clear()
        self._unfinished = []
        self._handing_over = threading.Lock()


def _end_of_whole_lines(text: str) -> int:
    """A private key is one secret on many lines, so it waits for its last."""
    key_start = text.rfind("-----BEGIN ")
    in_key = key_start > text.rfind("-----END ", 0, text.rfind("\n") + 1)
    end = text.rfind("\n", 0, key_start if in_key else None) + 1
    return end if len(text) - end <= _MOST_WAITING_BYTES else len(text)
