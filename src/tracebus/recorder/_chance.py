"""Where the process's random generators stand after each call, under ``tracebus record``.

A replay holds back the draws inside a tool, and those for a client's retries. It makes up for them
by putting each generator where it stood. The ``random`` module and ``numpy.random`` both draw from
a Mersenne Twister, whose state is a *block* of 624 numbers and a position in it. A run stores each
block once.
"""

import random
import struct
import sys
from typing import NamedTuple

from tracebus.store import ChanceRecord

BLOCK_LAYOUT = "<624I"


class TwisterState(NamedTuple):
    block: tuple[int, ...]
    position: int

    @property
    def block_name(self) -> int:
        return self.block[1]  # Seeding makes the first number of every block the same.


def random_state() -> TwisterState:
    numbers = random.getstate()[1]
    return TwisterState(numbers[:-1], numbers[-1])


def numpy_state() -> TwisterState | None:
    """None unless the program has loaded ``numpy.random``, and left it its usual generator."""
    get_state = getattr(sys.modules.get("numpy.random"), "get_state", None)
    whole = get_state(legacy=False) if get_state else None
    if not isinstance(whole, dict) or whole["bit_generator"] != "MT19937":
        return None
    return TwisterState(tuple(whole["state"]["key"].tolist()), whole["state"]["pos"])


class ChanceLog:
    """*seeded* names the block of ``random`` that the process began with, as a replay will too."""

    def __init__(self, seeded: int) -> None:
        self._stored = {seeded}

    def before_call(self) -> ChanceRecord:
        record = ChanceRecord(random_state().block_name)
        if state := numpy_state():
            record.numpy = ChanceRecord(state.block_name, position=state.position)
        return record

    def after_call(self, record: ChanceRecord) -> None:
        """The caller goes on from here. Of a stream, that is its start."""
        if record.position is not None:
            return
        self._note(record, random_state())
        if record.numpy:
            # Most programs that load numpy never draw from it, and are spared its block.
            before, state = (record.numpy.before, record.numpy.position), numpy_state()
            if state and (state.block_name, state.position) != before:
                self._note(record.numpy, state)
            else:
                record.numpy = None

    def _note(self, record: ChanceRecord, state: TwisterState) -> None:
        record.after, record.position = state.block_name, state.position
        if record.after not in self._stored:
            self._stored.add(record.after)
            record.block = struct.pack(BLOCK_LAYOUT, *state.block)
