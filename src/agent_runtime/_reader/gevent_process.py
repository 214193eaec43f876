"""A subprocess for a program that gevent has patched, whose `Popen` needs the main thread."""

import contextlib
import io
import os
import signal
from collections.abc import AsyncIterator
from typing import BinaryIO

import anyio

from tracebus.concurrency import BackgroundCall, unlimited_pool, unpatched


class SpawnedProcess:
    """As much of anyio's `Process` as a run needs."""

    returncode: int | None = None

    def __init__(self, command: list[str], env: dict[str, str], stderr: BinaryIO) -> None:
        source, sink = os.pipe()
        self._output = io.FileIO(source)
        streams = [
            (os.POSIX_SPAWN_DUP2, sink, 1),
            (os.POSIX_SPAWN_DUP2, stderr.fileno(), 2),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        ]
        with io.FileIO(sink, "w"):
            spawn = unpatched("os", "posix_spawnp")
            self._pid = spawn(command[0], command, env, file_actions=streams)
        self._reaping = unlimited_pool.start(BackgroundCall(self._reap))

    def _reap(self) -> int:
        code = 255  # Unknown, if gevent reaps the child first.
        with contextlib.suppress(ChildProcessError):
            code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self.returncode = code
        return code

    @property
    async def stdout(self) -> AsyncIterator[bytes]:
        await anyio.wait_readable(self._output)
        while chunk := self._output.read(2**16):
            yield chunk
            await anyio.wait_readable(self._output)

    def terminate(self) -> None:
        os.kill(self._pid, signal.SIGTERM)

    def kill(self) -> None:
        os.kill(self._pid, signal.SIGKILL)

    async def wait(self) -> int:
        return int(await self._reaping.async_result())

    async def aclose(self) -> None:
        self._output.close()
        await self.wait()
