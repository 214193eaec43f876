"""What a recorded tool call costs, beside the OpenTelemetry SDK writing the same data to a file.

Both record the arguments and the result as JSON, with their default settings. So tracebus also
masks secrets and writes a log file for each call, and OpenTelemetry writes a JSON line for each
span through its batch processor.

A round is one run of 1,000 calls, made back to back. The caller's time lasts until the last call
returns, and so includes sharing the GIL with the writer. The time until on disk also takes in the
start and end of the run, or the peer's flush. The two take turns, and each figure is the median of
the rounds. Processor time, of all threads, is the steadier figure on a busy machine.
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
from _search import search

import tracebus

ROUNDS = 21
CALLS = 1_000
QUERY = "weather in Paris"
# Prose and code from Python's own manual, since the cost of masking depends on the text.
LARGE_QUERY = topics["compound"][:20_000]


def time_calls(function, query):
    queries = [f"{query} {number}" for number in range(CALLS)]  # Equal texts would cost less.
    start = time.perf_counter()
    for each in queries:
        function(each, max_results=5)
    return time.perf_counter() - start


def clocks():
    return time.perf_counter(), time.process_time()


def since(start):
    return [now - then for now, then in zip(clocks(), start, strict=True)]


def with_tracebus(folder, query):
    """Seconds for the caller, until on disk, and of processor time."""
    tool = tracebus.tool(search)
    start = clocks()
    with tracebus.session(trace_dir=folder) as run:
        caller = time_calls(tool, query)
    times = caller, *since(start)
    assert len((run.path / "steps.jsonl").read_bytes().splitlines()) == CALLS
    assert len(os.listdir(run.path / "tools")) == CALLS
    return times


def with_opentelemetry(folder, query):
    from opentelemetry.sdk.trace import TracerProvider, export

    with tempfile.TemporaryFile("w+", dir=folder) as file:
        exporter = export.ConsoleSpanExporter(
            out=file, formatter=lambda span: span.to_json(indent=None) + "\n"
        )
        provider = TracerProvider()
        provider.add_span_processor(export.BatchSpanProcessor(exporter))
        tracer = provider.get_tracer("benchmark")

        def traced(query, max_results=10):
            with tracer.start_as_current_span("search") as span:
                span.set_attribute(
                    "input", json.dumps({"query": query, "max_results": max_results})
                )
                result = search(query, max_results)
                span.set_attribute("output", json.dumps(result))
                return result

        start = clocks()
        caller = time_calls(traced, query)
        provider.force_flush()
        times = caller, *since(start)
        provider.shutdown()
        file.seek(0)
        assert sum(1 for _ in file) == CALLS
    return times


def medians(folder, query):
    """Ours and the peer's microseconds a call, for each of the three times."""
    rounds = [
        (*with_tracebus(folder, query), *with_opentelemetry(folder, query)) for _ in range(ROUNDS)
    ]
    times = [statistics.median(column) / CALLS * 1e6 for column in zip(*rounds, strict=True)]
    return zip(times[:3], times[3:], strict=True)


def own_calls(folder):
    """How many calls of our Python functions a tool call makes on the caller's thread."""
    package = os.path.dirname(tracebus.__file__)
    tool = tracebus.tool(search)
    counts = []

    def count(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(package):
            counts[-1] += 1

    with tracebus.session(trace_dir=folder):
        for _ in range(100):
            counts.append(0)
            sys.setprofile(count)
            tool(QUERY, max_results=5)
            sys.setprofile(None)
    # A run's first call fills caches, and one now and then wakes the writer.
    return statistics.median(counts)


def million_steps():
    """Runs in a process of its own, and prints the peak megabytes after each quarter."""
    tool = tracebus.tool("search")(lambda query: {"results": ["first hit", "second hit"]})
    with (
        tempfile.TemporaryDirectory() as folder,
        tracebus.session(trace_dir=folder),
        tracebus.step("act"),
    ):
        for _ in range(4):
            for _ in range(250_000):
                tool(QUERY)
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def report_memory():
    peaks = subprocess.check_output([sys.executable, __file__, "million"], text=True).split()
    report("a million tool calls: peak memory, to limit", float(peaks[-1]), 150, "MB", at_most=1)
    print("  peak after each quarter:", ", ".join(f"{float(peak):.0f}" for peak in peaks))


def report_times():
    with tempfile.TemporaryDirectory() as folder:
        report("a tool call: our functions, to limit", own_calls(folder), 27, "calls", at_most=1)
        caller, on_disk, processor = medians(folder, QUERY)
        report("a tool call: cost to the caller", *caller, "us", at_most=1 / 4)
        report("  until on disk, with its log file", *on_disk, "us", at_most=round(1 / 1.2, 3))
        report("  processor time", *processor, "us")
        caller, on_disk, processor = medians(folder, LARGE_QUERY)
        report("a 20 KB call: cost to the caller", *caller, "us")
        report("  until on disk, with its log file", *on_disk, "us")
        report("  processor time", *processor, "us")


if __name__ == "__main__":
    if sys.argv[1:] == ["million"]:
        million_steps()
    else:
        report_memory()  # First, since a child starts with its parent's peak.
        report_times()
