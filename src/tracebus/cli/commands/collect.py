import logging
import os
import re
from functools import partial
from typing import Annotated

import anyio
import typer
from msgspec.structs import asdict

from tracebus.cli._options import (
    DirectoryOption,
    JsonOption,
    MaxSizeOption,
    OlderThanOption,
    prune_rule,
)
from tracebus.cli._terminal import UserError, complain, print_json
from tracebus.sinks import nats_servers
from tracebus.store import trace_directory

_SHARE = re.compile(r"\s*(\d{1,3})\s*/\s*(\d{1,3})\s*")


def command(
    servers: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[URL]...",
            help="The servers of one NATS cluster. Default: those in TRACEBUS_FORWARD.",
        ),
    ] = None,
    directory: DirectoryOption = None,
    stream: Annotated[
        str | None, typer.Option(metavar="NAME", help="The stream to read. Default: tracebus.")
    ] = None,
    partition: Annotated[
        str, typer.Option(metavar="K/N", help="Be the Kth of N collectors that share the runs.")
    ] = "1/1",
    until_empty: Annotated[
        bool, typer.Option("--until-empty", help="Stop once the stream holds nothing more.")
    ] = False,
    no_tool_logs: Annotated[
        bool, typer.Option("--no-tool-logs", help="Write no file for each tool call.")
    ] = False,
    older_than: OlderThanOption = None,
    max_size: MaxSizeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store the runs that workers forward to NATS.

    It runs until Ctrl-C or SIGTERM, and then prints what it stored. A URL may hold a login, and
    after a ? any of stream=, replicas=, creds=, ca=, cert= and key=.

    \b
    Examples:
      tracebus collect nats://localhost:4222 --dir fleet
      tracebus collect nats://a:4222,nats://b:4222 --dir fleet --partition 1/2
      tracebus collect "tls://a:4222?creds=collector.creds" --until-empty --json
    """
    if os.name != "posix":
        raise UserError("The collector needs Linux or macOS. Workers can run anywhere.")
    if servers and "://" in servers[0] and not all("://" in each for each in servers):
        raise UserError("Each argument is the URL of a NATS server. Name the folder with --dir.")
    folder, rule = trace_directory(directory), prune_rule(older_than, max_size)
    try:
        from tracebus.sinks import Address, wire

        partitions = _partitions(partition, wire.PARTITIONS)
        address = Address(servers or nats_servers(), stream)
    except (ValueError, ModuleNotFoundError) as error:
        raise UserError(str(error)) from None
    from tracebus.collector import collect

    logging.getLogger("tracebus").addHandler(_Warnings(logging.WARNING))
    ready = partial(complain, f"Collecting from {address} into {folder}.")
    collecting = partial(collect, tool_logs=not no_tool_logs, until_empty=until_empty, ready=ready)
    counts = anyio.run(collecting, address, folder, partitions, rule)
    if as_json:
        print_json({"directory": str(folder), **asdict(counts)})
    else:
        print(
            f"new runs: {counts.runs:,}, steps: {counts.steps:,}, duplicate steps skipped: "
            f"{counts.duplicate_steps:,}, truncated runs: {counts.truncated_runs:,}, messages set "
            f"aside: {counts.set_aside:,}, messages deleted unread: {counts.deleted_unread:,}"
            + f", runs pruned: {counts.pruned_runs:,}"
            * bool(rule)
        )


def _partitions(share: str, count: int) -> range:
    match = _SHARE.fullmatch(share)
    if not (match and 1 <= int(match[1]) <= int(match[2]) <= count):
        raise UserError(
            f"--partition takes K/N, such as 2/4 for the second of four collectors, not {share!r}. "
            f"K counts from 1, and N is at most {count}."
        )
    return range(int(match[1]) - 1, count, int(match[2]))


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(f"warning: {record.getMessage()}")
