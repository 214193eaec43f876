"""The ECP server beside ecp-sdk 0.10.0, which runs in its own environment under .cache/.

The two take turns, and each figure is the median of the rounds. A client sends its next request
once it has the last one's answer, and keeps its connection for as long as the server allows.
"""

import contextlib
import json
import os
import re
import selectors
import socket
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from _report import report

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))

import environments

AGENT = Path(__file__).with_name("ecp_agent.py")
PYTHONS = (sys.executable, environments.program("sdk"))
STEP = {"jsonrpc": "2.0", "id": 1, "method": "agent/step", "params": {"input": "Hello there"}}
BODY = json.dumps(STEP).encode()
POST = (
    b"POST /ecp HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: application/json, text/event-stream\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
)
# Both start from compiled modules, as installed packages do.
ENVIRONMENT = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "TRACEBUS_DIR": ""}


@contextlib.contextmanager
def agent(python, hook, transport):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [python, AGENT, hook, transport]
    with subprocess.Popen(command, env=ENVIRONMENT, bufsize=0, **pipes) as process:
        try:
            yield process
        except Exception as error:
            process.kill()
            error.add_note(f"{command} wrote:\n{process.stderr.read().decode(errors='replace')}")
            raise
        finally:
            process.kill()


def exchange(process):
    process.stdin.write(BODY + b"\n")
    assert b"Echo: Hello there" in process.stdout.read(4096)


def first_reply_ms(hook, python):
    start = time.perf_counter()
    with agent(python, hook, "stdio") as process:
        exchange(process)
        return (time.perf_counter() - start) * 1000


def stdio_rate(process, steps=250):
    start = time.perf_counter()
    for _ in range(steps):
        exchange(process)
    return steps / (time.perf_counter() - start)


def load(port, connections, seconds):
    """Steps a second. Bare sockets, because an HTTP client costs more than either server."""

    def connect():
        connection = socket.socket()
        connection.setblocking(False)
        connection.connect_ex(("127.0.0.1", port))
        selector.register(connection, selectors.EVENT_WRITE, bytearray())

    def is_whole(received):
        head, _, body = received.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        return length and len(body) == int(length[1])

    def advance(key):
        """Whether the connection goes on."""
        nonlocal answered
        connection, received = key.fileobj, key.data
        if key.events == selectors.EVENT_WRITE:
            selector.modify(connection, selectors.EVENT_READ, received)
            return connection.send(POST)
        received += (chunk := connection.recv(65536))
        if not is_whole(received):
            return chunk
        assert b"Echo: Hello there" in received
        answered += 1
        stays_open = received.startswith(b"HTTP/1.1") and b"close\r\n" not in received
        received.clear()
        return stays_open and connection.send(POST)

    answered, deadline = 0, time.perf_counter() + seconds
    with selectors.DefaultSelector() as selector:
        for _ in range(connections):
            connect()
        while time.perf_counter() < deadline:
            for key, _ in selector.select(0.05):
                with contextlib.suppress(ConnectionError):
                    if advance(key):
                        continue
                selector.unregister(key.fileobj).fileobj.close()
                connect()
        for key in selector.get_map().values():
            key.fileobj.close()
    return answered / seconds


def http_rate(hook, connections, python):
    with agent(python, hook, "http") as process:
        said = process.stderr.readline()
        assert b"listening" in said, said
        port = urlsplit(said.split()[-1]).port
        load(port, 1, 0.1)
        return load(port, connections, 1.0)


def compare(title, measure, unit, rounds=5, rivals=PYTHONS, **target):
    results = [[measure(rival) for rival in rivals] for _ in range(rounds)]
    report(title, *map(statistics.median, zip(*results, strict=True)), unit, **target)


def main():
    environments.make("sdk")
    for hook, stdio_target in (("plain", 1), ("async", 1.5)):
        compare(
            f"start to first reply, {hook} hook",
            partial(first_reply_ms, hook),
            "ms",
            15,
            at_most=1.5,
        )
        with agent(PYTHONS[0], hook, "stdio") as ours, agent(PYTHONS[1], hook, "stdio") as theirs:
            # Many short turns, so that both meet the same load on the machine.
            title = f"stdio, {hook} hook"
            compare(title, stdio_rate, "steps/s", 101, (ours, theirs), at_least=stdio_target)
        for connections, target in ((1, 0.9), (32, 2)):
            title = f"HTTP, {hook} hook, {connections} at a time"
            compare(title, partial(http_rate, hook, connections), "steps/s", at_least=target)


if __name__ == "__main__":
    main()
