"""Talking to an ECP agent: in process, as a child process, and through the official evaluator."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import environments
import httpx2
import yaml
from recorded import strict_json
from requirements import require

PATIENCE = 100


def request(method, params=None, id=1):
    return {"jsonrpc": "2.0", "id": id, "method": f"agent/{method}", "params": params}


def step(text, id=1):
    return request("step", {"input": text}, id)


def line(message):
    return message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n"


def client_of(app):
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1:80")


async def ask(app, message):
    """The parsed response of an ASGI *app*, or None if it has no body."""
    async with client_of(app) as client:
        response = await client.post("/", content=line(message))
    return strict_json(response.content.decode("ascii")) if response.content else None


class Child(subprocess.Popen):
    """An agent's process, ended when its block is left."""

    def __init__(self, command, env=None, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        buffered = {"PYTHONUNBUFFERED": ""}
        super().__init__(command, env=os.environ | buffered | (env or {}), **pipes | options)

    def send(self, message):
        self.stdin.write(line(message))
        self.stdin.flush()

    def receive(self):
        return strict_json(self.stdout.readline().decode("ascii"))

    def ask(self, message):
        self.send(message)
        return self.receive()

    def say(self, text):
        return self.ask(step(text))["result"]["public_output"]

    def __exit__(self, *exc_info):
        self.kill()
        with contextlib.suppress(BrokenPipeError):
            super().__exit__(*exc_info)
        self.wait()


@contextlib.contextmanager
def listening(command, env=None):
    """Start an HTTP agent, and yield its process, which has a `url`."""
    with Child(command, env, stdout=subprocess.DEVNULL) as child:
        said = []
        for text in map(bytes.decode, child.stderr):
            said.append(text)
            if text.startswith("ECP Streamable HTTP listening on "):
                child.url = text.split()[-1]
                break
        assert hasattr(child, "url"), "".join(said)
        yield child


def installed(environment, command="python"):
    reason = f"the {environment} environment is missing: run tests/support/environments.py"
    require(environments.is_ready(environment), reason)
    return environments.program(environment, command)


def evaluator(*arguments, exit_code=0, env=None):
    """Run the official `ecp` command."""
    command = [installed("runtime", "ecp"), *map(str, arguments)]
    env = os.environ | {"ECP_RPC_TIMEOUT": str(PATIENCE)} | (env or {})
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=env)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done


def evaluate(manifest, **options):
    """Run a manifest, given as text or data, and return the evaluator's report."""
    text = manifest if isinstance(manifest, str) else yaml.safe_dump(manifest)
    Path("manifest.yaml").write_text(text, encoding="utf-8")
    evaluator("run", "-m", "manifest.yaml", "--json-out", "report.json", **options)
    return json.loads(Path("report.json").read_bytes())
