"""Starting the executable, reading its events, and leaving nothing behind."""

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO

import anyio
import anyio.abc
import msgspec

from tracebus.concurrency import unpatched

from .._bundle.model import Bundle, Prompt
from .._command import cannot_start
from .._concurrency import task_group
from .._feed import Feed
from .._job import SIGNATURES_VARIABLE, TOKENS_VARIABLE, Job
from .._tools import Toolbox
from .._types import RunError
from .._values import Object
from .callbacks import Callbacks
from .gevent_process import SpawnedProcess
from .spans import Spans
from .tool_server import ToolServer
from .workspace import Workspace

# Between asking the child to stop and killing it.
_SECONDS_TO_STOP = 1.0
# The same, if it has banked outputs to save. A busy machine can hold it up for seconds.
_SECONDS_TO_SAVE = 30.0

_Process = anyio.abc.Process | SpawnedProcess


async def run_in_subprocess(
    command: list[str], job: Job, bundle: Bundle | None, tools: Toolbox, feed: Feed
) -> Object:
    """Run *job* on an executable. *bundle* is our own reading of it, if it has one."""
    spans = Spans(bundle, feed.recording.add)
    callbacks = Callbacks(tools, feed, spans, job)
    async with contextlib.AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="agent-runtime-"))
        workspace = Workspace(Path(folder), job)
        stack.callback(workspace.collect_banked)
        stack.callback(spans.close)
        command = [*command, *workspace.arguments()]
        env = {**job.env, TOKENS_VARIABLE: "1"} if job.stream_tokens else dict(job.env)
        if signatures := _offered_signatures(bundle, tools):
            env[SIGNATURES_VARIABLE] = workspace.write("signatures.json", signatures)

        async with task_group() as group:
            server = None
            # `--tool` is split at its first "=", so such a name would spoil the command line.
            if refs := [ref for ref in tools.refs if "=" not in ref]:
                server = await stack.enter_async_context(
                    ToolServer(refs, callbacks.answer).listening()
                )
                command += server.arguments()
                group.start_soon(server.serve)
            patience = _SECONDS_TO_SAVE if job.prior_outputs else _SECONDS_TO_STOP
            async with _child(command, env, workspace.stderr, patience) as process:
                await _read_events(process, callbacks, server)
                code = await process.wait()
            group.cancel()

        try:
            return workspace.outcome(code)
        except RunError as error:
            message = callbacks.restore(server.hide_secret(str(error)) if server else str(error))
            raise RunError(message, error.run_id) from callbacks.cause_of(message)


def _offered_signatures(bundle: Bundle | None, tools: Toolbox) -> Object:
    configs = [node.config for node in bundle.nodes.values()] if bundle else []
    offered = {ref for c in configs if isinstance(c, Prompt) for ref in c.tools.values()}
    return {ref: msgspec.to_builtins(tools.signature(ref)) for ref in offered if ref in tools.refs}


@contextlib.asynccontextmanager
async def _child(
    command: list[str], env: dict[str, str], stderr: Path, patience: float
) -> AsyncIterator[_Process]:
    try:
        # A file never fills up, as a pipe would with a line for every event.
        with stderr.open("wb") as log, anyio.CancelScope(shield=True):
            process = await _start(command, env, log)
    except OSError as error:
        raise cannot_start(command, error) from None
    try:
        yield process
    finally:
        with anyio.CancelScope(shield=True):
            try:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        process.terminate()
                    with anyio.move_on_after(patience):
                        await _drain(process)
            finally:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        process.kill()
                await process.aclose()


async def _start(command: list[str], env: dict[str, str], log: BinaryIO) -> _Process:
    if os.name == "posix" and subprocess.Popen is not unpatched("subprocess", "Popen"):
        return SpawnedProcess(command, env, log)
    return await anyio.open_process(command, stdin=subprocess.DEVNULL, stderr=log, env=env)


async def _drain(process: _Process) -> None:
    assert process.stdout
    async for _ in process.stdout:
        pass
    await process.wait()


def _decode(line: str) -> object:
    try:
        return msgspec.json.decode(line)
    except msgspec.DecodeError:
        return json.loads(line)  # Slower, but it takes a lone surrogate.


async def _read_events(process: _Process, callbacks: Callbacks, server: ToolServer | None) -> None:
    def take(line: bytes) -> None:
        text = line.decode(errors="replace")
        try:
            event = _decode(server.hide_secret(text) if server else text)
        except ValueError:
            return
        if isinstance(event, dict):
            callbacks.observe({"event": "", **event})

    assert process.stdout
    unfinished: list[bytes] = []  # One line can be many megabytes.
    async for chunk in process.stdout:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            take(b"".join([*unfinished, end]))
            unfinished.clear()
        unfinished.append(rest)
    take(b"".join(unfinished))
