"""Putting the ``random`` module where it stood after a recorded call."""

import random
import struct
from collections.abc import Iterable

from tracebus.recorder import BLOCK_LAYOUT, block_name, current_block
from tracebus.replayer._tape import RecordedCall
from tracebus.store import CallHeader, stored_call


class RecordedChance:
    def __init__(self, calls: Iterable[RecordedCall]) -> None:
        seeded, _ = current_block()
        self._blocks = {block_name(seeded): seeded}
        self._seen: set[int] = set()
        for call in calls:
            headers = [*(stored_call(retry, CallHeader) for retry in call.retries), call.header]
            for chance in filter(None, (header.chance for header in headers)):
                self._seen |= {chance.before, chance.after}
                if len(chance.block) == struct.calcsize(BLOCK_LAYOUT):
                    self._blocks[chance.after] = struct.unpack(BLOCK_LAYOUT, chance.block)

    def restore(self, call: RecordedCall) -> None:
        chance = call.header.chance
        if chance is None or chance.position is None:
            return
        live, _ = current_block()
        if block_name(live) not in self._seen:
            return  # The program now seeds the generator otherwise, and that has to show.
        block = live if block_name(live) == chance.after else self._blocks.get(chance.after)
        if block and 0 <= chance.position <= len(block):
            version, _, spare_gaussian = random.getstate()
            random.setstate((version, (*block, chance.position), spare_gaussian))
