"""Spans a second to one loopback receiver, beside the OpenTelemetry SDK's OTLP exporter.

Both sides start from finished spans with the same attributes, half of them model calls and half
tool calls, and send them in batches of 512. The receiver is another process, and counts the spans
after the clock has stopped.
"""

import asyncio
import multiprocessing
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

from _report import report
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from receiver import Receiver
from sample_agent import ask, look_up

import acp
import tracebus
from tracebus.sinks import OTLPSink

SPANS = 10_240
BATCH = 512
ROUNDS = 5


def serve(pipe):
    with Receiver() as receiver:
        pipe.send(receiver.url)
        while pipe.recv():
            pipe.send([(span.name, span.attributes) for span in receiver.spans()])
            receiver.requests.clear()


def finished_steps():
    steps = []
    with (
        tempfile.TemporaryDirectory() as directory,
        tracebus.subscribe(steps.append, types=tracebus.StepFinished, drain_timeout=60),
        acp.session(trace_dir=directory, tool_logs=False),
    ):
        for number in range(SPANS // 2):
            ask([{"role": "user", "content": f"How many of part {number} should we order? " * 5}])
            look_up(f"part {number}")
    return steps


def as_sdk_spans(received):
    tracer = TracerProvider().get_tracer("benchmark")
    spans = [tracer.start_span(name, attributes=attributes) for name, attributes in received]
    for span in spans:
        span.end()
    return spans


def through_sink(url, steps):
    async def send():
        for start in range(0, SPANS, BATCH):
            await sink.write(steps[start : start + BATCH])
        await sink.aclose()

    sink = OTLPSink(url)
    asyncio.run(send())


def through_sdk(url, spans, compression):
    exporter = OTLPSpanExporter(f"{url}/v1/traces", compression=compression)
    for start in range(0, SPANS, BATCH):
        exporter.export(spans[start : start + BATCH])
    exporter.shutdown()


def rate(pipe, send, *arguments):
    """Return spans a second, and the spans that arrived."""
    start = time.perf_counter()
    send(*arguments)
    elapsed = time.perf_counter() - start
    pipe.send(True)
    received = pipe.recv()
    assert len(received) == SPANS
    return SPANS / elapsed, received


def main():
    pipe, its_end = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(its_end,), daemon=True).start()
    url, steps = pipe.recv(), finished_steps()
    spans = as_sdk_spans(rate(pipe, through_sink, url, steps)[1])
    rounds = [
        (
            rate(pipe, through_sink, url, steps)[0],
            rate(pipe, through_sdk, url, spans, Compression.Gzip)[0],
            rate(pipe, through_sdk, url, spans, Compression.NoCompression)[0],
        )
        for _ in range(ROUNDS)
    ]
    ours, zipped, plain = map(statistics.median, zip(*rounds, strict=True))
    report("otlp: gzip, beside the SDK with gzip", ours, zipped, "spans/s", at_least=2)
    report("otlp: gzip, beside the SDK uncompressed", ours, plain, "spans/s", at_least=2)


if __name__ == "__main__":
    main()
