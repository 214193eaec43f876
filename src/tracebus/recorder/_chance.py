"""Where the ``random`` module stands after each call, under ``tracebus record``.

A replay holds back the draws inside a tool, and those for a client's retries. It makes up for them
by putting the generator where it stood. That is a *block* of 624 numbers and a position in it, and
a run stores each block once.
"""

import random
import struct

from tracebus.store import ChanceRecord

BLOCK_LAYOUT = "<624I"


def current_block() -> tuple[tuple[int, ...], int]:
    """The generator's numbers, and the position among them."""
    state = random.getstate()[1]
    return state[:-1], state[-1]


def block_name(block: tuple[int, ...]) -> int:
    return block[1]  # Seeding makes the first number of every block the same.


class ChanceLog:
    """*seeded* names the block that the process began with, which a replay has too."""

    def __init__(self, seeded: int) -> None:
        self._stored = {seeded}

    def before_call(self) -> ChanceRecord:
        return ChanceRecord(block_name(current_block()[0]))

    def after_call(self, record: ChanceRecord) -> None:
        """The caller goes on from here. Of a stream, that is its start."""
        if record.position is not None:
            return
        block, record.position = current_block()
        record.after = block_name(block)
        if record.after not in self._stored:
            self._stored.add(record.after)
            record.block = struct.pack(BLOCK_LAYOUT, *block)
