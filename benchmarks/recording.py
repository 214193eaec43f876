"""What a recorded tool call costs, beside the OpenTelemetry SDK writing the same data to a file.

Both record the arguments and the result as JSON. OpenTelemetry writes a JSON line for each span
through its simple processor, which is the peer for the targets, and through its batch processor,
which is quicker for the caller but drops spans when its queue is full (here it never is).
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pydoc_data.topics import topics

from _report import report

import acp

ROUNDS = 5
SMALL = ("weather in Paris", 10_000)
# Prose and code from Python's own manual, since the cost of masking depends on the text.
LARGE = (topics["compound"][:20_000], 2_000)


def search(query, max_results=10):
    return {"results": ["first hit", "second hit"], "count": 2}


def time_calls(function, query, calls, finish):
    """Microseconds a call: for the caller, and until everything is on disk."""
    start = time.perf_counter()
    for _ in range(calls):
        function(query, max_results=5)
    returned = time.perf_counter()
    finish()
    return (returned - start) / calls * 1e6, (time.perf_counter() - start) / calls * 1e6


def with_tracebus(folder, query, calls):
    with acp.session(trace_dir=folder) as run:
        times = time_calls(acp.tool(search), query, calls, acp.flush)
    assert len((run.path / "steps.jsonl").read_bytes().splitlines()) == calls
    assert len(os.listdir(run.path / "tools")) == calls
    return times


def with_opentelemetry(folder, query, calls, *, batched):
    from opentelemetry.sdk.trace import TracerProvider, export

    with open(f"{folder}/spans.jsonl", "w+") as file:
        exporter = export.ConsoleSpanExporter(
            out=file, formatter=lambda span: span.to_json(indent=None) + "\n"
        )
        provider = TracerProvider()
        provider.add_span_processor(
            export.BatchSpanProcessor(exporter, max_queue_size=calls)
            if batched
            else export.SimpleSpanProcessor(exporter)
        )
        tracer = provider.get_tracer("benchmark")

        def traced(query, max_results=10):
            with tracer.start_as_current_span("search") as span:
                span.set_attribute(
                    "input", json.dumps({"query": query, "max_results": max_results})
                )
                result = search(query, max_results)
                span.set_attribute("output", json.dumps(result))
                return result

        times = time_calls(traced, query, calls, provider.force_flush)
        provider.shutdown()
        file.seek(0)
        assert sum(1 for _ in file) == calls
    return times


def medians(query, calls):
    """The median caller's and on-disk time of each recorder, which take turns."""
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            ours = with_tracebus(folder, query, calls)
            peers = [with_opentelemetry(folder, query, calls, batched=b) for b in (False, True)]
        rounds.append((*ours, *peers[0], *peers[1]))
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def million_steps():
    """Runs in a process of its own, and prints the peak megabytes after each quarter."""
    tool = acp.tool(search)
    with (
        tempfile.TemporaryDirectory() as folder,
        acp.session(trace_dir=folder),
        acp.step("act"),
    ):
        for _ in range(4):
            for _ in range(250_000):
                tool("weather in Paris")
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def main():
    # First, since a child starts with its parent's peak.
    peaks = subprocess.check_output([sys.executable, __file__, "million"], text=True).split()
    report("a million tool calls: peak memory, to limit", float(peaks[-1]), 150, "MB", at_most=1)
    print("  peak after each quarter:", ", ".join(f"{float(peak):.0f}" for peak in peaks))
    for size, workload, target in (("small", SMALL, 0.25), ("20 KB", LARGE, 1)):
        caller, on_disk, *peers = medians(*workload)
        report(f"{size} call: cost to the caller", caller, peers[0], "us", at_most=target)
        report(f"{size} call: until on disk, with its log file", on_disk, peers[1], "us", at_most=1)
        report("  beside the batch processor: the caller", caller, peers[2], "us")
        report("  beside the batch processor: until on disk", on_disk, peers[3], "us")


if __name__ == "__main__":
    million_steps() if sys.argv[1:] == ["million"] else main()
