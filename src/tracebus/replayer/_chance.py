"""Putting ``random`` and ``numpy.random`` where they stood after a recorded call."""

import random
import struct
import sys
from collections.abc import Iterable

from tracebus.recorder import BLOCK_LAYOUT, TwisterState, numpy_state, random_state
from tracebus.replayer._tape import RecordedCall
from tracebus.store import CallHeader, ChanceRecord, stored_call


class RecordedChance:
    def __init__(self, calls: Iterable[RecordedCall]) -> None:
        seeded = random_state()
        self._blocks = {seeded.block_name: seeded.block}
        self._seen: set[int] = set()
        for call in calls:
            for record in _records_of(call):
                self._learn(record)
                if record.numpy:
                    self._learn(record.numpy)

    def _learn(self, record: ChanceRecord) -> None:
        self._seen |= {record.before, record.after}
        if len(record.block) == struct.calcsize(BLOCK_LAYOUT):
            self._blocks[record.after] = struct.unpack(BLOCK_LAYOUT, record.block)

    def restore(self, call: RecordedCall) -> None:
        if state := self._state_after(call.header.chance, random_state()):
            version, _, spare_gaussian = random.getstate()
            random.setstate((version, (*state.block, state.position), spare_gaussian))
        # An attempt that drew nothing from numpy has no record of it.
        drawn = [record.numpy for record in _records_of(call) if record.numpy]
        if drawn and (state := self._state_after(drawn[-1], numpy_state())):
            module = sys.modules["numpy.random"]
            name, _, _, *spare_gaussian = module.get_state()
            module.set_state((name, *state, *spare_gaussian))

    def _state_after(
        self, record: ChanceRecord | None, live: TwisterState | None
    ) -> TwisterState | None:
        if record is None or record.position is None or live is None:
            return None
        if live.block_name not in self._seen:
            return None  # The program now seeds the generator otherwise, and that has to show.
        block = live.block if live.block_name == record.after else self._blocks.get(record.after)
        if block is None or not 0 <= record.position <= len(block):
            return None
        return TwisterState(block, record.position)


def _records_of(call: RecordedCall) -> list[ChanceRecord]:
    """One for each attempt, in order."""
    headers = [*(stored_call(retry, CallHeader) for retry in call.retries), call.header]
    return [header.chance for header in headers if header.chance]
