"""One partition's share of the collector's directory, with plain blocking calls.

When ``store`` returns, each message is on disk: in its run's folder, among the parts, or set aside.
Storing it again changes nothing. A folder has one writer, and is the collector's only if its origin
is recorded in ``.collector/PARTITION/origins/``, which happens before the folder is made.
"""

import fcntl
import hashlib
import logging
import os
import time
from collections import Counter, OrderedDict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tracebus import store
from tracebus.collector._folder import CollectedFolder
from tracebus.collector._parts import PartSpool
from tracebus.events import Event, RunFinished
from tracebus.sinks import Origin, origin_of, wire

# An evicted folder is read from disk when its run next has a message.
_MOST_FOLDERS_IN_MEMORY = 512
_SECONDS_FOR_A_WORKERS_META = 2
_SECONDS_BETWEEN_TIDYING = 3600
_SECONDS_UNTIL_PARTS_ARE_ABANDONED = 24 * 3600

_SET_ASIDE = "A message was set aside as %s: %s."
_TRUNCATED = (
    "Part of %s never arrived, so it is marked as truncated. To fill it in, run "
    "`tracebus export %s --to nats` on %s."
)
_NOT_OURS = (
    "%s is the worker's own folder or a copy of it, so it is left as it is. Give the collector a "
    "directory of its own with --dir."
)

logger = logging.getLogger("tracebus")


class StreamMessage(msgspec.Struct, frozen=True):
    """*seq* is its place in the stream, and *time* when the stream took it."""

    seq: int
    data: bytes
    time: float


class Counts(msgspec.Struct):
    messages: int = 0
    runs: int = 0
    steps: int = 0
    duplicate_steps: int = 0
    set_aside: int = 0
    truncated_runs: int = 0
    deleted_unread: int = 0
    pruned_runs: int = 0


class PartitionStore:
    """Raises BlockingIOError if another collector has this partition of *directory*."""

    def __init__(self, directory: Path, partition: int, *, tool_logs: bool) -> None:
        self.counts = Counts()
        self._directory = directory
        self._partition = partition
        self._tool_logs = tool_logs
        self._aside = directory / ".collector" / "set-aside"
        own = self._aside.with_name(str(partition))
        self._origins = own / "origins"
        for folder in (directory, own.parent, own, self._origins):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._parts = PartSpool(own / "parts")
        for folder in (own, own.parent, directory):
            store.sync(folder)
        # By run id: with and without its start time, a run has two origins but needs one writer.
        self._folders: OrderedDict[str, CollectedFolder] = OrderedDict()
        self._tidy_at = 0.0
        self._warnings: Counter[str] = Counter()
        self._lock = os.open(own / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def close(self) -> None:
        os.close(self._lock)

    def store(self, messages: Sequence[StreamMessage]) -> None:
        """After an OSError, call it again with the same messages."""
        by_run: dict[Origin, list[tuple[wire.Envelope[Event], int, bytes]]] = {}
        completing: list[wire.Part] = []
        for message in messages:
            data: bytes | None = message.data
            try:
                if part := wire.read_part(message.data):
                    data = self._parts.add(part)
                    completing += [part] if data else []
                if data is not None:
                    envelope = wire.read_envelope(data, self._partition)
                    by_run.setdefault(envelope.run, []).append((envelope, message.seq, data))
            except wire.BadMessage as problem:
                self._set_aside(message.seq, data or message.data, str(problem))
        for origin, received in by_run.items():
            try:
                self._store_run(origin, [envelope for envelope, _, _ in received])
            except OSError:
                raise
            except Exception as error:  # Such as a folder that was edited by hand.
                why = f"the folder of {origin.run_id} cannot take it ({store.printable(error)})"
                for _, seq, data in received:
                    self._set_aside(seq, data, why)
        for part in completing:
            self._parts.forget(part)
        self.counts.messages += len(messages)
        if messages and messages[-1].time >= self._tidy_at:
            self._tidy(messages[-1].time)

    def _store_run(self, origin: Origin, envelopes: list[wire.Envelope[Event]]) -> None:
        # Taken out of the cache while it is written, so that after a failure it is read from disk.
        folder = self._folders.pop(origin.run_id, None)
        if folder is None or folder.origin != origin or not folder.path.exists():
            folder = self._open(origin)
        if folder is None:
            self.counts.duplicate_steps += sum(wire.steps_in(each.events) for each in envelopes)
            return
        was_truncated = folder.truncated
        for envelope in _merged(envelopes):
            new = folder.store(envelope)
            self.counts.steps += new
            self.counts.duplicate_steps += wire.steps_in(envelope.events) - new
        if folder.truncated and not was_truncated:
            self.counts.truncated_runs += 1
            self._warn(
                _TRUNCATED, folder.path, origin.run_id, store.printable(origin.host, limit=100)
            )
        last = envelopes[-1]
        if not last.contents and RunFinished not in map(type, last.events):
            self._folders[origin.run_id] = folder
            if len(self._folders) > _MOST_FOLDERS_IN_MEMORY:
                self._folders.popitem(last=False)

    def _open(self, origin: Origin) -> CollectedFolder | None:
        """The run's folder, or one under the first name that is free. None if it is not ours."""
        name, free = origin.run_id, None
        while True:
            path, record = self._directory / name, self._origins / name
            name = _next_namesake(name)
            if not os.path.lexists(path):
                free = free or path
                # A free name may be a deleted run's, and this run's folder may come after it.
                if not (self._origins / name).exists():
                    path = free
                    self._record_origin(path, origin)
                    path.mkdir(mode=0o700)
                    self.counts.runs += 1
                    break
            elif record.exists():
                known = msgspec.json.decode(record.read_bytes(), type=Origin)
                if _same_run(known, origin):
                    if origin.start_time and not known.start_time:
                        self._record_origin(path, origin)
                    break
            elif _is_folder_of(path, origin):
                if not self._warnings[_NOT_OURS]:
                    self._warn(_NOT_OURS, path)
                return None
        return CollectedFolder(path, origin, tool_logs=self._tool_logs)

    def _record_origin(self, path: Path, origin: Origin) -> None:
        store.replace_file(self._origins / path.name, [msgspec.json.encode(origin)], fsync=True)

    def _set_aside(self, seq: int, data: bytes, why: str) -> None:
        path = self._aside / f"{seq}-{hashlib.sha256(data).hexdigest()[:16]}.msg"
        if path.exists():
            return
        self._aside.mkdir(mode=0o700, exist_ok=True)
        # Prepared in this partition's own folder, since all partitions write to set-aside.
        for target, content in ((path.with_suffix(".txt"), f"{why}\n".encode()), (path, data)):
            store.replace_file(target, [content], fsync=True, via=self._origins)
        self._count_aside(path, why)

    def _count_aside(self, path: Path, why: str) -> None:
        self.counts.set_aside += 1
        self._warn(_SET_ASIDE, path, why)

    def _warn(self, message: str, *details: object) -> None:
        self._warnings[message] += 1
        if self._warnings[message] <= 10 or self._warnings[message] % 1000 == 0:
            logger.warning(message, *details)

    def _tidy(self, now: float) -> None:
        """*now* is the stream's time: however long the collector was away, no part is overdue."""
        self._tidy_at = now + _SECONDS_BETWEEN_TIDYING
        for folder in self._parts.abandoned(before=now - _SECONDS_UNTIL_PARTS_ARE_ABANDONED):
            self._aside.mkdir(mode=0o700, exist_ok=True)
            kept = folder.rename(self._aside / f"{folder.name}-{now:.0f}")
            self._count_aside(kept, "the rest of its parts never came")
        names = set(os.listdir(self._origins))
        for name in names:
            # The record of a deleted folder stays while _open needs it to find a later namesake.
            if not (os.path.lexists(self._directory / name) or _next_namesake(name) in names):
                (self._origins / name).unlink()


def _merged(envelopes: list[wire.Envelope[Event]]) -> list[wire.Envelope[Event]]:
    """Join neighbouring envelopes in place, since storing each one costs an fsync."""
    merged: list[wire.Envelope[Event]] = []
    for envelope in envelopes:
        last = merged[-1] if merged else None
        if last and not last.contents and last.has_gaps == envelope.has_gaps:
            last.events += envelope.events
            last.pieces += envelope.pieces
            last.contents, last.steps = envelope.contents, max(last.steps, envelope.steps)
        else:
            merged.append(envelope)
    return merged


def _next_namesake(name: str) -> str:
    run_id, _, number = name.partition(store.NAMESAKE_MARK)
    return f"{run_id}{store.NAMESAKE_MARK}{int(number) + 1 if number.isdecimal() else 2}"


def _same_run(one: Origin, other: Origin) -> bool:
    starts = {one.start_time, other.start_time} - {None}
    return (one.host, one.pid) == (other.host, other.pid) and len(starts) <= 1


def _is_folder_of(path: Path, origin: Origin) -> bool:
    # A worker that writes here too has its folder a moment before its meta.json.
    deadline = time.monotonic() + _SECONDS_FOR_A_WORKERS_META
    while not (path.is_symlink() or (path / store.META).exists()) and time.monotonic() < deadline:
        time.sleep(0.01)
    try:
        return _same_run(origin_of(store.start_of(store.load_run(path))), origin)
    except store.RunFolderError:
        return False
