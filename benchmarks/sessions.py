"""What a session for each request costs a FastAPI server, beside the same request without one.

A request makes a tool call and a model call, both decorated, and both return at once. So the peer
is as cheap as such a request can be, with no access log and no middleware either. uvicorn serves
both routes in a process of its own, and the figure is that process's processor time for a request:
all threads, user and system. The routes take turns, and each figure is the median of the rounds.

A client sends its next request once it has the last one's answer. One client shows what a run
costs by itself, and 32 show a busy server, whose runs share the writer's wake-ups.
"""

import asyncio
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from _report import report
from _search import search

ROUNDS = 7
REQUESTS = 640
PLAIN = "/plain?question=weather+in+Paris"
RECORDED = "/recorded?question=weather+in+Paris"


def serve(descriptor):
    import uvicorn
    from fastapi import FastAPI

    import tracebus

    app = FastAPI()

    @tracebus.tool
    async def look_up(query):
        return search(query)

    @tracebus.llm_wrapper
    async def ask_model(prompt):
        return "It is mild and partly cloudy, with rain in the evening."

    async def answer(question):
        found = await look_up(question)
        return {"answer": await ask_model(f"{question}? Use: {found['results'][0]['snippet']}")}

    @app.get("/plain")
    async def plain(question: str):
        return await answer(question)

    @app.get("/recorded")
    async def recorded(question: str):
        async with tracebus.session():
            return await answer(question)

    @app.get("/clock")
    async def clock():
        return time.process_time()

    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    server.run([socket.socket(fileno=descriptor)])


async def get(address, path, times=1):
    """Request *path* so many times on one connection, and return the last answer."""
    reader, writer = await asyncio.open_connection(*address)
    for _ in range(times):
        writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
    writer.close()
    await writer.wait_closed()
    return json.loads(body)


async def processor_time(address, path, clients):
    """The server's microseconds for one request."""
    start = await get(address, "/clock")
    await asyncio.gather(*(get(address, path, REQUESTS // clients) for _ in range(clients)))
    return (await get(address, "/clock") - start) / REQUESTS * 1e6


async def measure(address):
    for path in (RECORDED, PLAIN):
        await get(address, path, 50)
    for title, clients in (("one at a time", 1), ("32 at a time", 32)):
        rounds = [
            [await processor_time(address, path, clients) for path in (RECORDED, PLAIN)]
            for _ in range(ROUNDS)
        ]
        ours, peer = map(statistics.median, zip(*rounds, strict=True))
        report(f"a request with a session, {title}", ours, peer, "us", at_most=2.5)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        server = subprocess.Popen(
            [sys.executable, __file__, str(listener.fileno())],
            pass_fds=[listener.fileno()],
            env=os.environ | {"TRACEBUS_DIR": folder},
        )
        try:
            asyncio.run(asyncio.wait_for(measure(listener.getsockname()), 600))
            steps = [path.read_bytes().count(b"\n") for path in Path(folder).glob("*/steps.jsonl")]
            assert steps == [2] * (50 + 2 * ROUNDS * REQUESTS)
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    serve(int(sys.argv[1])) if sys.argv[1:] else main()
