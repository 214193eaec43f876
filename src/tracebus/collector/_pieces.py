"""The shared pieces that have arrived for a run. One is kept only if all that it needs is there."""

from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from tracebus.events import Event, StepFinished
from tracebus.sinks import wire
from tracebus.store import Compacted, SharedContent, marked_id, needed_by, read_piece


class ReceivedPieces:
    def __init__(self, folder: Path) -> None:
        self._content = SharedContent(folder)

    @cached_property
    def _ids(self) -> set[str]:
        return self._content.ids()

    def take_new(self, lines: list[Raw]) -> list[Raw]:
        """Those to be written. They count as there from now on."""
        new = []
        for line in lines:
            piece_id, piece = read_piece(bytes(line))
            if piece_id not in self._ids and self._ids.issuperset(needed_by(piece)):
                self._ids.add(piece_id)
                new.append(line)
        return new

    def has_all_for(self, event: Event) -> bool:
        for field in wire.SHARED_FIELDS.get(type(event), ()):
            value = getattr(event, f"{field}_json")
            if type(value) is Compacted:
                data = msgspec.json.decode(value.value)
                if not self._ids.issuperset(marked_id(data, path) for path in value.shared):
                    return False
        return True

    def with_output(self, call: StepFinished) -> StepFinished:
        """*call* with its output's pieces in the place of its markers."""
        output: object = call.output_json
        if not isinstance(output, Compacted):
            return call
        split = self._content.split(msgspec.json.decode(output.value), output.shared)
        return replace(call, output_json=split)
