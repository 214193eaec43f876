"""Flows with plain tools, beside lp-agent-runtime-sdk and precompiled LangGraph.

Each peer is installed on first use into its own environment under .cache/. Times are medians.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import anyio
from _report import report
from flows_worker import CHAIN_LENGTH

from agent_runtime import RunPaused, Runtime, ask

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))

import go_binary
from bundles import call, each, write_bundle
from peer_environment import UPSTREAM_SDK, python_with

MAP_CONCURRENCY = 8
# How many times faster than upstream: in process, and through the reader with the Go binary.
TARGETS = {
    "one tool": (200, 10),
    "20-node chain": (100, 10),
    "map of 1,000": (10, 3),
    "the same, in turn": (10, 3),
}


def write_map(path, concurrency):
    nodes = {"each": each("visit", concurrency=concurrency), "visit": call("step", value="$.item")}
    return write_bundle(nodes, path=path)


def write_bundles(folder):
    chain = {"n0": call("step", value="$.inputs.value")}
    write_bundle(chain, path=f"{folder}/one.agent")
    for number in range(1, CHAIN_LENGTH):
        chain[f"n{number}"] = call("step", value=f"$.n{number - 1}.output.value")
    write_bundle(chain, list(chain), path=f"{folder}/chain.agent")
    write_map(f"{folder}/map.agent", MAP_CONCURRENCY)
    write_map(f"{folder}/in_turn.agent", 1)


def measure(python, *arguments):
    worker = Path(__file__).with_name("flows_worker.py")
    return json.loads(subprocess.check_output([python, worker, *arguments]))


def compare(folder):
    if not go_binary.PATH.exists():
        go_binary.fetch()
    upstream = measure(python_with("upstream-flows", UPSTREAM_SDK), folder)
    langgraph = measure(python_with("langgraph", "langgraph"))
    ours = measure(sys.executable, folder)
    reader = measure(sys.executable, folder, go_binary.PATH)
    for case, (in_process, through_reader) in TARGETS.items():
        peer = upstream[case]
        report(f"{case}: upstream vs in process", peer, ours[case], "ms", at_least=in_process)
        report(f"{case}: upstream vs reader", peer, reader[case], "ms", at_least=through_reader)
    for case in langgraph:
        limit = None if case == "one tool" else 1
        report(f"{case}: in process vs LangGraph", ours[case], langgraph[case], "ms", at_most=limit)


def growth(folder):
    runtime = Runtime()
    runtime.tool("step")(lambda value: {"value": value})

    def run(count):
        started = time.perf_counter()
        output = runtime.run(f"{folder}/map.agent", {"items": list(range(count))})
        assert len(output["result"]["items"]) == count
        return (time.perf_counter() - started) / count * 1e6

    def peak_bytes(count):
        tracemalloc.start()
        run(count)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / count

    run(100)
    title = "100,000 vs 10,000 items"
    report(f"{title}: time", run(100_000), run(10_000), "us/item", at_most=1.5)
    report(f"{title}: peak memory", peak_bytes(100_000), peak_bytes(10_000), "B/item", at_most=1.5)


def journal(folder):
    runtime, state = Runtime(), f"{folder}/state.json"

    @runtime.tool("step")
    def step(value):
        return {"value": ask("Go on?") if value == "last" else value}

    def median_ms(run):
        return statistics.median(timeit.repeat(run, number=1, repeat=15)) * 1000

    def resume_per_item(count):
        bundle, inputs = f"{folder}/map.agent", {"items": [*range(count), "last"]}

        def until_paused(**options):
            with contextlib.suppress(RunPaused):
                runtime.run(bundle, checkpoint=state, **options)
                raise AssertionError("it did not pause")

        Path(f"{state}.journal").unlink(missing_ok=True)
        until_paused(inputs=inputs)
        return median_ms(lambda: until_paused(resume=state)) / count * 1000

    for name in ("map", "in_turn"):
        run = partial(runtime.run, f"{folder}/{name}.agent", {"items": list(range(1000))})
        kept, bare = median_ms(partial(run, checkpoint=state)), median_ms(run)
        report(f"{name} of 1,000: with a journal vs without", kept, bare, "ms", at_most=1.5)
    many, few = resume_per_item(10_000), resume_per_item(1000)
    report("resume of 10,000 vs 1,000 calls", many, few, "us/call", at_most=1.5)


def in_flight(folder):
    runtime = Runtime()

    @runtime.tool("step")
    async def step(value):
        await anyio.sleep(1)
        return {"value": value}

    def run(count):
        started = time.perf_counter()
        runtime.run(bundle, {"items": list(range(count))})
        return (time.perf_counter() - started) * 1000

    bundle = write_map(f"{folder}/wide.agent", "unlimited")
    report("1,000 vs 1 async calls of a second", run(1000), run(1), "ms", at_most=1.5)


if __name__ == "__main__":
    for name in ("AGENT_RUNTIME_BIN", "TRACEBUS_DIR"):
        os.environ.pop(name, None)
    os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
    with tempfile.TemporaryDirectory() as scratch:
        write_bundles(scratch)
        compare(scratch)
        growth(scratch)
        journal(scratch)
        in_flight(scratch)
