"""A real Arize Phoenix on loopback, from an environment of its own (about 660 MB)."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

import httpx2
from peer_environment import python_with
from receiver import ClosedPort
from recorded import eventually

# Unpinned, it installs but does not start.
REQUIREMENTS = (
    "arize-phoenix==20.26.1",
    "opentelemetry-sdk==1.45.*",
    "opentelemetry-instrumentation>=0.60b0",
)

# Its gRPC server would listen on every interface, whatever PHOENIX_HOST says.
LAUNCH = """
import sys
from phoenix.server.grpc_server import GrpcServer

async def stay_closed(self):
    pass

GrpcServer.__aenter__ = stay_closed
from phoenix.server.main import main
sys.argv[1:] = ["serve"]
main()
"""


@contextlib.contextmanager
def phoenix(folder):
    """Yield its URL."""
    python = python_with("phoenix", *REQUIREMENTS)
    with ClosedPort() as free:
        url, port = f"http://{free.address}", free.getsockname()[1]
    settings = {
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(port),
        "PHOENIX_WORKING_DIR": str(Path(folder).absolute()),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
        "PHOENIX_ENABLE_MCP_SERVER": "false",
    }

    def healthy():
        time.sleep(0.2)
        assert server.poll() is None, "Phoenix ended before it was ready"
        with contextlib.suppress(httpx2.TransportError):
            return client.get(f"{url}/healthz").is_success

    with (
        subprocess.Popen([python, "-c", LAUNCH], env=os.environ | settings) as server,
        httpx2.Client() as client,
    ):
        try:
            eventually(healthy, seconds=300)
            yield url
        finally:
            server.kill()
