"""The agent whose recordings are stored here. Run this file to store them for a new format.

What is stored stays as it is: every later release has to open it.
"""

import contextlib
import dataclasses
import datetime
import json
import os
import shutil
import socket
import sys
import tempfile
import time
from pathlib import Path

import acp
from agent_runtime import PriorOutputs, Runtime

BUNDLE = Path(__file__).with_name("stored") / "greeting.agent"


@dataclasses.dataclass
class Stock:
    units: int
    counted: datetime.date
    bins: tuple


def make_runtime(calls, env=None):
    runtime = Runtime(env=env)
    runtime.tool("shout")(lambda text: calls.append(text) or {"text": text.upper()})
    return runtime


def agent(calls, env=None):
    """Adds to *calls* whenever a body really runs."""
    failures = [TimeoutError("slow")]

    @acp.tool(retry_policy=1)
    def check(sku, api_key):
        calls.append(sku)
        if failures:
            raise failures.pop()
        acp.update_memory({"checked": sku})
        return Stock(3, datetime.date(2026, 1, 2), (b"\x01", {7}))

    @acp.llm_wrapper
    def ask(prompt):
        calls.append(prompt)
        yield {"model": "m", "choices": [{"delta": {"content": "Hel"}}]}
        yield {"choices": [{"delta": {"content": "lo"}}], "usage": {"prompt_tokens": 5}}

    @acp.tool
    def page():
        calls.append("page")
        return {"body": "x" * 2**20, "status": 200}

    @acp.tool
    def missing():
        calls.append("missing")
        raise KeyError("id")

    with acp.step("act", {"goal": "restock"}, name="plan"), contextlib.suppress(KeyError):
        results = [check("A-1", "hunter2"), list(ask("Hi")), page()]
        missing()
    return [*results, make_runtime(calls, env).run(BUNDLE, {"name": "world"})]


def store(target):
    from model_server import ModelServer

    with ModelServer([{"text": "hello world"}] * 2) as server:
        with acp.session("stored", trace_dir=target / "finished", tags=["a"], tool_logs=False):
            agent([], server.environment())
        pool = PriorOutputs()
        make_runtime([], server.environment()).run(
            BUNDLE,
            {"name": "world"},
            None,
            None,
            "greet",
            None,
            pool,
            checkpoint=target / "checkpoint.json",
        )
    (target / "pool.json").write_text(json.dumps({"v": 1, "entries": pool.banked}))
    if os.fork() == 0:
        acp.init("stored", trace_dir=target / "killed")
        with acp.step("act", name="stuck"):
            acp.tool("done")(int)()
            time.sleep(0.5)
            os.kill(os.getpid(), 9)
    os.wait()


if __name__ == "__main__":
    import promised_agent  # Under that name, as the tests load it.

    with tempfile.TemporaryDirectory() as scratch:
        promised_agent.store(Path(scratch))
        root = str(Path(__file__).resolve().parents[2])
        for file in Path(scratch).rglob("*.json*"):
            text = file.read_text().replace(root, "/project")
            file.write_text(text.replace(f'"{socket.gethostname()}"', '"example"'))
        shutil.copytree(scratch, BUNDLE.with_name(sys.argv[1]))
