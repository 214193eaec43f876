"""Our `agent-runtime` command in processes forked from one that has imported the model clients.

Importing a client takes up to two seconds, and the flow cases would do it fifty times. Each run
is still a process of its own, with the caller's arguments, environment, folder and streams.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

LAUNCHER = """#!{python} -IS
import json, os, socket, sys
with socket.socket(socket.AF_UNIX) as server:
    server.connect({address!r})
    socket.send_fds(server, [b"."], [1, 2])
    server.sendall(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]).encode() + b"\\n")
    sys.exit(int(server.recv(8) or 70))
"""


@contextlib.contextmanager
def warm_executable():
    """Yield the path to pass as `binary=`."""
    with tempfile.TemporaryDirectory() as folder:
        address, launcher = f"{folder}/socket", Path(folder, "agent-runtime")
        launcher.write_text(LAUNCHER.format(python=sys.executable, address=address))
        launcher.chmod(0o755)
        with subprocess.Popen(
            [sys.executable, __file__, address], stdout=subprocess.PIPE
        ) as server:
            try:
                assert server.stdout.readline() == b"ready\n"
                yield str(launcher)
            finally:
                server.kill()


def serve(address):
    import anthropic.resources  # noqa: F401
    import anyio._backends._asyncio  # noqa: F401
    import google.genai  # noqa: F401
    import httpcore2  # noqa: F401
    import jsonschema  # noqa: F401
    import openai.resources.chat  # noqa: F401

    from agent_runtime._executable import main

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen()
    print("ready", flush=True)
    while True:
        with listener.accept()[0] as caller:
            if os.fork() == 0:
                run_for(caller, main)


def run_for(caller, main):
    for number, descriptor in enumerate(socket.recv_fds(caller, 1, 2)[1], 1):
        os.dup2(descriptor, number)
    arguments, environment, folder = json.loads(caller.makefile().readline())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    code = main(arguments)
    sys.stdout.flush()
    caller.sendall(str(code).encode())
    os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1])
