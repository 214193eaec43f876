"""The messages in the stream, and the checks that each passes before the collector believes it.

A run's messages all go to one subject, ``STREAM.PARTITION``, which keeps them in order. A message
is an envelope in JSON, or a line ``part 1 SENDING SHA256 INDEX COUNT`` and a slice of a larger
envelope. Any message may arrive twice, or come from a stranger. Nothing here does I/O.
"""

import gc
import hashlib
import os
import re
import zlib
from collections.abc import Iterator
from datetime import UTC
from itertools import starmap
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from tracebus.events import (
    Event,
    MemoryUpdated,
    Notice,
    RunFinished,
    RunLabelled,
    RunStarted,
    StepFinished,
    StepStarted,
)
from tracebus.sinks._origins import Origin, SeenRun
from tracebus.store import Compacted, Sharer, ValuePath, printable, read_piece

# An envelope with no shared value and no label has the first version, which every collector reads.
VERSION, SHARING_VERSION = 1, 2
PARTITIONS = 16
MAX_EVENT_BYTES = 2**30
# JSON escapes can lengthen an event's error text.
MAX_ENVELOPE_BYTES = 2 * MAX_EVENT_BYTES
# The recorder cuts values at 200 levels, and replay's notes take two for each. Much deeper ones
# would exhaust a reader's stack.
MAX_DEPTH = 600

# Lower case only, since some file systems would take two names for one.
PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,99}")
_PART = re.compile(rb"part 1 ([0-9a-f]{16}) ([0-9a-f]{64}) (\d{1,7}) (\d{1,7})\n")
_PART_LINE_BYTES = 110
_YEAR_9000 = 221_845_392_000

SHARED_FIELDS: dict[type[Event], tuple[str, ...]] = {
    StepStarted: ("input",),
    StepFinished: ("input", "output"),
    MemoryUpdated: ("memory",),
}

E = TypeVar("E")
_KnownEvent = (
    RunStarted | StepStarted | StepFinished | MemoryUpdated | Notice | RunLabelled | RunFinished
)

_encode = msgspec.json.Encoder().encode


class BadMessage(Exception):
    """The text says what is wrong with it."""


class Contents(msgspec.Struct, frozen=True):
    """The end of an export: what the worker's own folder holds."""

    step_ids: list[int]
    truncated: bool
    killed: bool


class Envelope(msgspec.Struct, Generic[E], omit_defaults=True):
    """Events of one run, in order. ``has_gaps`` says that the worker lost earlier ones.

    ``steps`` counts the finished steps sent so far, these included, so that a collector notices
    any that the stream lost. ``pieces`` are new lines for shared.jsonl. If any value refers to a
    piece, ``shared`` has a list for each event, with the paths of its markers.
    """

    version: int
    run: Origin
    events: list[E]
    has_gaps: bool = False
    contents: Contents | None = None
    steps: int = 0
    pieces: list[msgspec.Raw] = []
    shared: list[list[ValuePath]] = []


class Part(msgspec.Struct, frozen=True):
    """The parts of one *sending* share the SHA-256 of their envelope. *index* counts from 0."""

    sending: str
    digest: str
    index: int
    count: int
    data: bytes


def partition_of(run_id: str) -> int:
    return zlib.crc32(run_id.encode()) % PARTITIONS


def envelope_of(run: SeenRun, events: list[Event], sharer: Sharer) -> Envelope[Event]:
    """The latest *events* of *run*, without those that are too large."""
    envelope = Envelope[Event](VERSION, run.origin, [], run.has_gaps, steps=run.steps)
    for event in events:
        if event._queued_bytes() > MAX_EVENT_BYTES:
            continue
        values, paths = {}, []
        for field in SHARED_FIELDS.get(type(event), ()):
            value = getattr(event, f"{field}_json")
            compacted = sharer.compact(value, comes_again=type(event) is StepStarted)
            values[f"{field}_json"] = compacted.value
            paths += compacted.paths_from(field)
            envelope.pieces += compacted.pieces
        envelope.events.append(replace(event, **values))
        envelope.shared.append(paths)
    if any(envelope.shared) or RunLabelled in map(type, events):
        return replace(envelope, version=SHARING_VERSION)
    return replace(envelope, shared=[])


def steps_in(events: list[Event]) -> int:
    return sum(type(event) is StepFinished for event in events)


def pack(envelope: Envelope[Event], most_bytes: int) -> Iterator[bytes]:
    """Yield *envelope* as messages of at most *most_bytes*: whole, in halves, or else in parts."""
    message = _encode(envelope)
    if len(message) <= most_bytes:
        yield message
    elif half := len(envelope.events) // 2:
        first, rest = envelope.events[:half], envelope.events[half:]
        steps = max(0, envelope.steps - steps_in(rest))
        opening = replace(envelope, events=first, shared=envelope.shared[:half])
        yield from pack(replace(opening, contents=None, steps=steps), most_bytes)
        closing = replace(envelope, events=rest, shared=envelope.shared[half:], pieces=[])
        yield from pack(closing, most_bytes)
    else:
        label = f"part 1 {os.urandom(8).hex()} {hashlib.sha256(message).hexdigest()}"
        size = most_bytes - _PART_LINE_BYTES
        starts = range(0, len(message), size)
        for index, start in enumerate(starts):
            yield f"{label} {index} {len(starts)}\n".encode() + message[start : start + size]


def read_part(message: bytes) -> Part | None:
    """None for a message that is no part."""
    if not (match := _PART.match(message)):
        return None
    sending, digest, index, count = (group.decode() for group in match.groups())
    part = Part(sending, digest, int(index), int(count), message[match.end() :])
    if part.index >= part.count or not part.data:
        raise BadMessage(f"it claims to be part {part.index} of {part.count}, or is empty")
    if (part.count - 1) * len(part.data) > MAX_ENVELOPE_BYTES:
        raise BadMessage(f"it is part of an event of over {MAX_EVENT_BYTES >> 20} MiB")
    return part


_decode_envelope = msgspec.json.Decoder(Envelope[_KnownEvent]).decode


def read_envelope(message: bytes, partition: int) -> Envelope[Event]:
    """Raises BadMessage unless all is safe to store. A value with markers is a ``Compacted``."""
    try:
        # Values pass into the folder as they are, so they too must be sound, and on one line.
        plain = msgspec.json.decode(message)
        version = plain.get("version", VERSION) if isinstance(plain, dict) else VERSION
        if version not in (VERSION, SHARING_VERSION):
            raise BadMessage(f"its version is not 1 or {SHARING_VERSION}: upgrade the collector")
        if b"\n" in message or b"\r" in message:
            raise BadMessage("it holds a line break")
        if _is_too_deep(plain):
            raise RecursionError
        envelope: Envelope[Any] = _decode_envelope(message)
        for piece in envelope.pieces:
            read_piece(bytes(piece))
        if envelope.shared:
            envelope.events = [
                *starmap(_compacted, zip(envelope.events, envelope.shared, strict=True))
            ]
    except RecursionError:
        raise BadMessage(f"it is nested more than {MAX_DEPTH} levels deep") from None
    except ValueError as error:
        raise BadMessage(f"it is no tracebus message ({printable(error)})") from None
    run = envelope.run
    _check_name("run id", run.run_id)
    if partition_of(run.run_id) != partition:
        raise BadMessage(f"{run.run_id} belongs to another partition")
    if run.start_time and (
        run.start_time.tzinfo != UTC or not _is_time(run.start_time.timestamp())
    ):
        raise BadMessage("its run's start is not a time in UTC")
    for event in envelope.events:
        _check_event(event, run)
    return envelope


def _compacted(event: Event, paths: list[ValuePath]) -> Event:
    fields = SHARED_FIELDS.get(type(event), ())
    if not all(path and path[0] in fields for path in paths):
        raise ValueError("a reference stands outside its event's values")
    for field in {path[0] for path in paths}:
        inner = [path[1:] for path in paths if path[0] == field]
        name = f"{field}_json"
        event = replace(event, **{name: Compacted(getattr(event, name), inner)})
    return event


def _check_event(event: Event, run: Origin) -> None:
    if event.run_id != run.run_id:
        raise BadMessage("it mixes the events of several runs")
    times: tuple[float, ...] = (event.time,)
    if type(event) is StepFinished:
        times = (event.time, event.start_time, abs(event.duration_ms) / 1000)
    elif type(event) is MemoryUpdated:
        _check_name("snapshot id", event.snapshot_id)
    if not all(map(_is_time, times)):
        raise BadMessage("it holds a time that is out of range")


def _is_time(seconds: float) -> bool:
    return 0 <= seconds < _YEAR_9000


def _check_name(what: str, name: str) -> None:
    if not PLAIN_NAME.fullmatch(name):
        raise BadMessage(f"its {what} {printable(name, limit=60)!r} is not a plain name")


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = gc.get_referents(*level)  # The members of its lists and dicts, found in C.
        if not level:
            return False
    return True
