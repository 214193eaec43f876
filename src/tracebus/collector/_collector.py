"""The collector: for each of its partitions, read, store, and only then acknowledge."""

import asyncio
import logging
import math
import signal
from collections.abc import Callable
from contextlib import ExitStack, aclosing, closing
from functools import partial
from pathlib import Path

import anyio
from msgspec.structs import astuple

from tracebus.collector._reader import PartitionReader
from tracebus.collector._retention import report_deletions
from tracebus.collector._store import Counts, PartitionStore, StreamMessage
from tracebus.concurrency import run_in_thread
from tracebus.sinks import Address, ForwardingError, NATSConnection, Retrier, Unavailable
from tracebus.store import PruneRule, delete_runs, plan_pruning

# How long to retry at the start, and throughout with --until-empty.
_BOUNDED_PATIENCE_SECONDS = 30.0
_PRUNING_PAUSE_SECONDS = 10.0
_SHARING_REMEDY = "Stop it, or give each its own share, as in --partition 1/2 and --partition 2/2."
_DISK_REMEDY = "Free some space, or choose another folder with --dir."


async def collect(
    address: Address,
    directory: Path,
    partitions: range,
    rule: PruneRule | None = None,
    *,
    tool_logs: bool,
    until_empty: bool,
    ready: Callable[[], object],
) -> Counts:
    """Collect on asyncio until SIGINT or SIGTERM. Raises ForwardingError if it has to give up."""
    patience = _BOUNDED_PATIENCE_SECONDS if until_empty else math.inf
    network = Retrier(str(address), _BOUNDED_PATIENCE_SECONDS)
    network.reached = False
    disk = Retrier(str(directory), patience, _DISK_REMEDY)
    connection, counts = NATSConnection(address), Counts()
    readers = [PartitionReader(connection, address, partition) for partition in partitions]

    async def start() -> None:
        with connection.translating_errors():
            await connection.ensure_stream()
            counts.deleted_unread = await report_deletions(await connection.jetstream(), address)
        if any(await asyncio.gather(*(reader.has_rival() for reader in readers))):
            raise ForwardingError(
                f"Another collector is reading the same partitions of {address}, and each would "
                f"get pieces of a run. {_SHARING_REMEDY}"
            )

    async def follow(reader: PartitionReader, store: PartitionStore) -> None:
        while True:
            batch = await network.run(reader.read)
            if batch.messages:
                await disk.run(partial(_store, store, batch.messages))
                await batch.acknowledge()
            elif batch.nothing_left and until_empty:
                return

    async def prune(rule: PruneRule) -> None:
        counts.pruned_runs += await run_in_thread(_prune, directory, rule, shield=True)

    async def keep_pruning(rule: PruneRule) -> None:
        while True:
            began = anyio.current_time()
            await prune(rule)
            await anyio.sleep(max(_PRUNING_PAUSE_SECONDS, 20 * (anyio.current_time() - began)))

    with ExitStack() as locks, anyio.CancelScope() as scope:
        stores = [locks.enter_context(_lock(directory, each, tool_logs)) for each in partitions]
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, scope.cancel)
        async with aclosing(connection):
            await network.run(start)
            network.seconds = patience
            ready()
            try:
                async with anyio.create_task_group() as group:
                    for reader, store in zip(readers, stores, strict=True):
                        group.start_soon(follow, reader, store)
                    if rule and not until_empty:
                        group.start_soon(keep_pruning, rule)
                if rule:
                    await prune(rule)
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
    each = map(astuple, [counts, *(store.counts for store in stores)])
    return Counts(*map(sum, zip(*each, strict=True)))


def _prune(directory: Path, rule: PruneRule) -> int:
    deleted, problems = delete_runs(directory, rule, plan_pruning(directory, rule).doomed)
    for problem in problems[:1]:
        logging.getLogger("tracebus").warning("%s", problem)
    return len(deleted)


def _lock(directory: Path, partition: int, tool_logs: bool) -> closing[PartitionStore]:
    try:
        return closing(PartitionStore(directory, partition, tool_logs=tool_logs))
    except BlockingIOError:
        why = f"Another collector is writing the same partitions to {directory}. {_SHARING_REMEDY}"
    except OSError as error:
        why = f"{directory} cannot be written to: {error.strerror}. Choose another with --dir."
    raise ForwardingError(why)


async def _store(store: PartitionStore, messages: list[StreamMessage]) -> None:
    try:
        await run_in_thread(store.store, messages, shield=True)
    except OSError as error:
        raise Unavailable(str(error)) from None
