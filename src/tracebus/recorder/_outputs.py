"""What a step holds of its function's result, or of the items that its stream delivered."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.events import Usage
from tracebus.models import ReplyReader
from tracebus.recorder._step import OpenStep
from tracebus.recorder._stream_kinds import describe_stream
from tracebus.values import TOO_LARGE, Masking, freeze, mask_across, mask_strings

# A stream may never end, and its items wait in memory until it does.
MAX_STREAM_BYTES = 64 * 2**20
_ITEM_OVERHEAD_BYTES = 100

_encode = msgspec.json.encode
_decode = msgspec.json.decode


class Output:
    """A tool's output is its result itself. One instance collects one stream."""

    @staticmethod
    def set_result(step: OpenStep, result: object) -> None:
        step.output = result

    def __init__(self, step: OpenStep, stream: object, *, capture: bool) -> None:
        self.returned: object = None
        self.entered = False
        self._recording = step.recording
        self._about: dict[str, Any] = {}
        step._guarded(lambda _: self._about.update(describe_stream(stream)))
        self._items: list[Raw] = []
        # Items mostly share their notes, so each has the number of an entry in a table.
        self._notes: dict[bytes, int] = {}
        self._note_numbers: list[int] = []
        self._room = MAX_STREAM_BYTES if capture and step.recording.channel.heard else 0
        self._items_cut = 0

    def add(self, item: object) -> None:
        if self._room <= 0:
            self._items_cut += 1
            return
        notes: dict[str, Any] = {}
        frozen = freeze(item, self._recording.masking, notes, piece=True)
        encoded = _encode(notes)
        self._room -= (
            len(frozen) + _ITEM_OVERHEAD_BYTES + len(encoded) * (encoded not in self._notes)
        )
        self._items.append(frozen)
        self._note_numbers.append(self._notes.setdefault(encoded, len(self._notes)))

    def note_use(self, *, asynchronous: bool, sent: object = None) -> None:
        self._about["async"] = asynchronous
        if sent is not None and self._room > 0:
            self._about.setdefault("sent", {})[len(self._items)] = self._recording.freeze(sent)

    def fill(self, step: OpenStep) -> None:
        if step.output_json is None:
            step.output_json = Raw(_encode(self._listed(self._masked_items())))
        self._take_notes(step)

    def _listed(self, items: list[Any]) -> dict[str, Any]:
        listed: dict[str, Any] = {"items": items}
        if self._items_cut:
            listed = {"items": [*items, TOO_LARGE], "items_cut": self._items_cut}
        if self.returned is not None:
            listed["result"] = self._recording.freeze(self.returned)
        return listed

    def _masked_items(self) -> list[Any]:
        masking = self._recording.masking
        items = [_decode(item) for item in self._items]
        masked = _mask_pieces(items, masking)
        if patterns := masking._suspects(_encode(items)):
            clear, items = items, mask_strings(items, patterns)
            masked = masked or items != clear
        if masked:
            self._about["masked"] = True
        return items

    def _take_notes(self, step: OpenStep, **more: Any) -> None:
        if step.replay:
            notes = {"notes": list(map(Raw, self._notes)), "note_numbers": self._note_numbers}
            about = self._about | notes | more | {"entered": self.entered, "cut": self._items_cut}
            if self.returned is not None and self._room > 0:
                about["result"] = self._recording.capture(self.returned)
            step.replay["stream"] = about


def _mask_pieces(items: list[Any], masking: Masking) -> bool:
    """A secret may come a few characters at a time, at the same place in each of *items*."""
    places: defaultdict[tuple[Any, ...], list[tuple[Any, Any]]] = defaultdict(list)

    def visit(holder: Any, key: Any, path: tuple[Any, ...]) -> None:
        value = holder[key]
        if type(value) is str:
            places[path].append((holder, key))
        elif type(value) in (dict, list):
            for inner in value if type(value) is dict else range(len(value)):
                visit(value, inner, (*path, inner))

    for number in range(len(items)):
        visit(items, number, ())
    changed = False
    for slots in (slots for slots in places.values() if len(slots) > 1):
        pieces = [holder[key] for holder, key in slots]
        masked = mask_across(pieces, masking._suspects(_encode("".join(pieces))))
        if masked != pieces:
            changed = True
            for (holder, key), piece in zip(slots, masked, strict=True):
                holder[key] = piece
    return changed


class BoundaryOutput(Output):
    @staticmethod
    def set_result(step: OpenStep, result: object) -> None:
        step.output = {"result": result}


class ModelOutput(Output):
    """``text`` and ``tool_calls`` where the shape is known, and a whole reply as ``response``."""

    @staticmethod
    def set_result(step: OpenStep, result: object) -> None:
        key = "text" if isinstance(result, str) else "response"
        step.output = {key: result}
        if step.replay:
            step.replay["key"] = key

        def read_reply(step: OpenStep) -> None:
            reply = ReplyReader()
            if reply.add(result):
                step.output = reply.summary() | step.output
                _set_model_and_usage(step, reply)

        step.before_finish = read_reply

    def __init__(self, step: OpenStep, stream: object, *, capture: bool) -> None:
        super().__init__(step, stream, capture=capture)
        self._reply = ReplyReader()

    def add(self, item: object) -> None:
        self._reply.add(item)
        super().add(item)

    def fill(self, step: OpenStep) -> None:
        reply = self._reply
        _set_model_and_usage(step, reply)
        chunks = self._masked_items()
        if step.output_json is None:
            output = {key: self._recording.freeze(value) for key, value in reply.summary().items()}
            if chunks and not reply.recognised:
                output |= self._listed(chunks)
            step.output_json = Raw(_encode(output))
        self._take_notes(step, chunks=chunks)


def _set_model_and_usage(step: OpenStep, reply: ReplyReader) -> None:
    """A wrapper that hands on the replies of steps inside it must not count their tokens again."""
    step.model = reply.model or step.model
    *outer, own = step.tallies
    usage = reply.usage
    if usage is None or usage in own.inside or (own.inside and usage == sum(own.inside, Usage())):
        return
    # A stream that is dropped ends from the outside in.
    if all(tally.own != usage for tally in outer):
        step.usage = own.own = usage
        for tally in outer:
            tally.inside.append(usage)
