"""Real nats-server processes on loopback, and `tracebus collect` as a process."""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import nats
from recorded import eventually
from requirements import require

# Debian keeps it in sbin, which is not on every user's PATH.
PROGRAM = shutil.which("nats-server", path=f"{os.environ.get('PATH', '')}:/usr/sbin")


class Server:
    def __init__(self, folder, *options, config=""):
        require(PROGRAM, "nats-server is missing: apt-get install nats-server")
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True)
        (self.folder / "conf").write_text(config)
        self._options = [*options, "-c", self.folder / "conf", "-l", self.folder / "log"]
        self.port = -1  # Any.
        self.start()

    def start(self):
        """Again after `kill`, it has the same port and the same messages."""
        place = ["-a", "127.0.0.1", "-p", str(self.port), "--ports_file_dir", self.folder]
        self.process = subprocess.Popen(
            [PROGRAM, "-js", "-sd", self.folder, *place, *self._options]
        )
        ports = self.folder / f"nats-server_{self.process.pid}.ports"
        try:
            eventually(lambda: ports.exists() and ports.read_text(), seconds=60)
        except BaseException:
            self.kill()
            raise
        self.port = int(json.loads(ports.read_text())["nats"][0].rpartition(":")[2])
        self.url = f"nats://127.0.0.1:{self.port}"

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()


@contextlib.contextmanager
def cluster(folder):
    """Three servers, by name."""
    with contextlib.ExitStack() as stack:
        # Each port is held until its server starts, so that nothing else takes it.
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        routes = [f"nats://127.0.0.1:{each.getsockname()[1]}" for each in held]
        servers = {}
        for number, route in enumerate(routes):
            name = f"n{number}"
            options = ["-n", name, "--cluster_name", "c", "--cluster", route]
            held[number].close()
            server = Server(Path(folder, name), *options, "--routes", ",".join(routes))
            servers[name] = stack.enter_context(server)
        yield servers


def with_jetstream(url, action):
    """Return what the async function *action* makes of a client's JetStream context."""

    async def connect_and_act():
        async with await nats.connect(url, allow_reconnect=False) as client:
            return await action(client.jetstream(timeout=30))

    return asyncio.run(connect_and_act())


def stream_info(url, stream="tracebus"):
    return with_jetstream(url, lambda jetstream: jetstream.stream_info(stream))


@contextlib.contextmanager
def process(command, **options):
    """A child process that does not outlive the block."""
    with subprocess.Popen(command, text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


@contextlib.contextmanager
def collector(url, directory, *options):
    """A running collector. With SIGTERM, it prints its counts as JSON."""
    command = [sys.executable, "-m", "tracebus", "collect", url, "--dir", directory, "--json"]
    with process([*command, *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        said = []
        while not (said and said[-1].startswith("Collecting")):
            said.append(child.stderr.readline())
            assert said[-1], "".join(said)
        yield child
