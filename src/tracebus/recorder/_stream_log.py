"""What a step keeps of a stream: each item, frozen as the caller takes it."""

import contextlib
from types import AsyncGeneratorType, GeneratorType
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.events import NULL
from tracebus.models import ReplyReader
from tracebus.recorder._recording import Recording
from tracebus.store import StreamRecord
from tracebus.values import TOO_LARGE, Captured, capture, class_name, mask_items

# A stream may never end, and its items wait in memory until it does.
MAX_STREAM_BYTES = 64 * 2**20
_ITEM_OVERHEAD_BYTES = 100

_encode = msgspec.json.encode


class StreamLog:
    """A tool's output lists the items. A model's sums them up, and its record lists them."""

    def __init__(
        self, recording: Recording, stream: object, *, of_model: bool, keeps_items: bool
    ) -> None:
        self.record = _describe(stream)
        self.reply = ReplyReader() if of_model else None
        self.returned: object = None
        self._recording = recording
        self._items: list[Raw] = []
        self._shape_indexes: dict[bytes, int] = {}
        self._room = MAX_STREAM_BYTES if keeps_items and recording.channel.has_receivers else 0

    def add(self, item: object) -> None:
        if self.reply:
            self.reply.add(item)
        if self._room <= 0:
            self.record.items_cut += 1
            return
        captured = capture(item, self._recording.masking, scan_text=False)
        self._items.append(captured.value)
        self._room -= len(captured.value) + _ITEM_OVERHEAD_BYTES
        self.record.shape_indexes.append(self._index_of(captured))

    def _index_of(self, item: Captured) -> int:
        entry = Captured(NULL, item.shape, item.masked)
        encoded = _encode(entry)
        if encoded not in self._shape_indexes:
            self._shape_indexes[encoded] = len(self.record.item_shapes)
            self.record.item_shapes.append(entry)
            self._room -= len(encoded)
        return self._shape_indexes[encoded]

    def note_use(self, *, asynchronous: bool, sent: object = None) -> None:
        self.record.asynchronous = asynchronous
        if sent is not None and self._room > 0:
            self.record.sent[len(self._items)] = self._recording.freeze(sent)

    def close(self) -> Raw:
        """Complete the record, and return the step's output."""
        record, recording = self.record, self._recording
        items, record.masked = mask_items(self._items, recording.masking)
        listed: dict[str, Any] = {"items": items}
        if record.items_cut:
            listed = {"items": [*items, TOO_LARGE], "items_cut": record.items_cut}
        if self.returned is not None:
            returned = recording.capture(self.returned)
            listed["result"] = returned.value
            record.result = returned if self._room > 0 else None
        if self.reply is None:
            return Raw(_encode(listed))
        record.chunks = items
        summary = {key: recording.freeze(value) for key, value in self.reply.summary().items()}
        return Raw(_encode(summary | listed if items and not self.reply.recognised else summary))


def is_stream_manager(value: object) -> bool:
    """Whether *value* is what the ``stream()`` helper of a model client returns."""
    return value.__class__.__name__.endswith("StreamManager")


def _describe(stream: Any) -> StreamRecord:
    record = StreamRecord("object")
    with contextlib.suppress(Exception):  # The stream's own code runs here.
        kind = stream.__class__  # A proxy gives its target's.
        record.asynchronous = hasattr(kind, "__anext__") or hasattr(kind, "__aenter__")
        if kind is GeneratorType or kind is AsyncGeneratorType:
            return StreamRecord("generator", record.asynchronous)
        record.class_name = class_name(kind)
        if is_stream_manager(stream):
            record.kind = "manager"
            record.parses = any(map(_asks_for_parsing, vars(stream).values()))
        else:
            record.attributes = [name for name in dir(stream) if not name.startswith("_")]
    return record


def _asks_for_parsing(setting: object) -> bool:
    """An output class or a strict tool makes a helper add parsed values to its events."""
    if isinstance(setting, list | tuple):
        tools = [tool.get("function", tool) for tool in setting if isinstance(tool, dict)]
        return any(isinstance(tool, dict) and tool.get("strict") for tool in tools)
    return isinstance(setting, type)
