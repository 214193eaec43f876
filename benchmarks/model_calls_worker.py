"""Times calls of the openai client, bare and recorded, in our environment or in the peer's."""

import contextlib
import json
import statistics
import sys
import tempfile
import time
from pydoc_data.topics import topics

import openai

TURNS = 100
PROSE = " ".join(topics.values())
SHORT = [{"role": "user", "content": "What is the weather in Paris?"}]


def short_calls(client):
    for _ in range(100):
        client.chat.completions.create(model="gpt-4o", messages=SHORT)
    return 100


def streams(client):
    for _ in range(3):
        for _ in client.chat.completions.create(model="gpt-4o", messages=SHORT, stream=True):
            pass
    return 3


def long_chat(client):
    messages = []
    for turn in range(TURNS):
        messages.append({"role": "user", "content": PROSE[turn * 400 :][:400]})
        reply = client.chat.completions.create(model="gpt-4o", messages=messages)
        messages.append({"role": "assistant", "content": reply.choices[0].message.content})
    return TURNS


@contextlib.contextmanager
def with_tracebus(folder):
    import tracebus

    tracebus.instrument()
    with tracebus.session(trace_dir=folder):
        yield
    tracebus.uninstrument()


@contextlib.contextmanager
def with_openinference(folder):
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry.sdk.trace import SpanLimits, TracerProvider, export

    with tempfile.TemporaryFile("w", dir=folder) as file:
        exporter = export.ConsoleSpanExporter(
            out=file, formatter=lambda span: span.to_json(indent=None) + "\n"
        )
        # With the usual limit it would drop most of a long chat's messages.
        provider = TracerProvider(span_limits=SpanLimits(max_span_attributes=100_000))
        provider.add_span_processor(export.BatchSpanProcessor(exporter))
        OpenAIInstrumentor().instrument(tracer_provider=provider)
        yield
        provider.shutdown()
        OpenAIInstrumentor().uninstrument()


def added_seconds(work, recording, url, rounds):
    """The median of what recording adds to a call, until it is on disk. Also the bare time."""
    added, bare = [], []
    for _ in range(rounds + 1):
        with openai.OpenAI(api_key="dummy", base_url=url) as client:
            start = time.process_time()
            calls = work(client)
            bare.append((time.process_time() - start) / calls)
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            stack.enter_context(recording(folder))
            with openai.OpenAI(api_key="dummy", base_url=url) as client:
                start = time.process_time()
                work(client)
                stack.close()
                added.append((time.process_time() - start) / calls - bare[-1])
    return statistics.median(added[1:]), statistics.median(bare[1:])


if __name__ == "__main__":
    recording, work, url, rounds = sys.argv[1:]
    print(json.dumps(added_seconds(globals()[work], globals()[recording], url, int(rounds))))
