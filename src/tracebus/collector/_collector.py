"""The collector: for each of its partitions, read, store, and only then acknowledge."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import anyio
from msgspec.structs import astuple

from tracebus.collector._reader import Batch, PartitionReader
from tracebus.collector._retention import report_deletions
from tracebus.collector._store import Counts, PartitionStore
from tracebus.concurrency import run_in_thread
from tracebus.sinks import Address, ForwardingError, NATSConnection, Retrier, Unavailable

# A server that has never answered is more likely mistyped than restarting.
_SECONDS_UNTIL_REACHED = 2.0
# How long to retry at the start, and throughout with --until-empty.
_BOUNDED_PATIENCE_SECONDS = 30.0
_SHARING_REMEDY = "Stop it, or give each its own share, as in --partition 1/2 and --partition 2/2."
_DISK_REMEDY = "Free some space, or choose another folder with --dir."


class Collector:
    """Locks *partitions* of *directory* until it is closed. Raises ForwardingError if it cannot."""

    def __init__(
        self, address: Address, directory: Path, partitions: Iterable[int], *, tool_logs: bool
    ) -> None:
        self._address = address
        self._directory = directory
        self._counts = Counts()
        self._stores: dict[int, PartitionStore] = {}
        try:
            for partition in partitions:
                self._stores[partition] = PartitionStore(directory, partition, tool_logs=tool_logs)
        except OSError as error:
            self.close()
            if isinstance(error, BlockingIOError):
                raise ForwardingError(
                    f"Another collector is writing the same partitions to {directory}. "
                    + _SHARING_REMEDY
                ) from None
            raise ForwardingError(
                f"{directory} cannot be written to: {error.strerror}. Choose another with --dir."
            ) from None

    def close(self) -> None:
        for store in self._stores.values():
            store.close()

    def counts(self) -> Counts:
        each = map(astuple, [self._counts, *(store.counts for store in self._stores.values())])
        return Counts(*map(sum, zip(*each, strict=True)))

    async def run(self, *, until_empty: bool, ready: Callable[[], object]) -> None:
        """Collect on asyncio until cancelled. Raises ForwardingError if it has to give up."""
        patience = _BOUNDED_PATIENCE_SECONDS if until_empty else math.inf
        network = Retrier(str(self._address), _BOUNDED_PATIENCE_SECONDS)
        network.seconds_until_reached = _SECONDS_UNTIL_REACHED
        disk = Retrier(str(self._directory), patience, _DISK_REMEDY)

        async def start() -> None:
            with connection.translating_errors():
                await connection.ensure_stream()
                jetstream = await connection.jetstream()
                self._counts.deleted_unread = await report_deletions(jetstream, self._address)

        async def follow(reader: PartitionReader, store: PartitionStore) -> None:
            while True:
                batch = await network.run(reader.read)
                if batch.messages:
                    await disk.run(partial(_store, store, batch))
                    await batch.acknowledge()
                elif batch.nothing_left and until_empty:
                    return

        async with contextlib.aclosing(NATSConnection(self._address)) as connection:
            await network.run(start)
            readers = [PartitionReader(connection, self._address, each) for each in self._stores]
            if any(await asyncio.gather(*(reader.has_rival() for reader in readers))):
                raise ForwardingError(
                    f"Another collector is reading the same partitions of {self._address}, and "
                    f"each would get pieces of a run. {_SHARING_REMEDY}"
                )
            network.seconds = patience
            ready()
            try:
                async with anyio.create_task_group() as group:
                    for reader, store in zip(readers, self._stores.values(), strict=True):
                        group.start_soon(follow, reader, store)
            except* ForwardingError as errors:
                failure = errors.exceptions[0]
            else:
                return
            raise failure


async def _store(store: PartitionStore, batch: Batch) -> None:
    try:
        await run_in_thread(store.store, batch.messages, shield=True)
    except OSError as error:
        raise Unavailable(str(error)) from None
