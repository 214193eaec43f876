"""What recording adds to a call of the openai client, beside openinference-instrumentation-openai.

Both write everything to a file, the peer through OpenTelemetry's batch processor. The time is the
processor's, of all threads, until the file is written. Bare and recorded rounds take turns, and the
figure is the median of their differences. The long chat has 100 turns of 600 characters.
"""

import json
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import openai
from _model import CHUNKS, model_url
from _report import report
from model_calls_worker import streams, with_tracebus

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests" / "support"))

from peer_environment import python_with  # noqa: E402

PEER = (
    "openinference-instrumentation-openai==0.1.81",
    "opentelemetry-sdk==1.45.*",
    "opentelemetry-instrumentation>=0.60b0",
    f"openai=={version('openai')}",
)
WORKS = {
    "a short call": ("short_calls", 15),
    "a stream of 1,000 chunks": ("streams", 15),
    "a turn of a long chat": ("long_chat", 5),
}


def microseconds(python, *arguments):
    command = [python, HERE / "model_calls_worker.py", *map(str, arguments)]
    return [seconds * 1e6 for seconds in json.loads(subprocess.check_output(command))]


def bytes_for_a_chunk(url):
    with tempfile.TemporaryDirectory() as folder:
        with with_tracebus(folder), openai.OpenAI(api_key="dummy", base_url=url) as client:
            count = streams(client) * CHUNKS
        return sum(p.stat().st_size for p in Path(folder).rglob("*") if p.is_file()) / count


if __name__ == "__main__":
    peer = python_with("openinference", *PEER)
    with model_url() as url:
        for title, (work, rounds) in WORKS.items():
            ours, bare = microseconds(sys.executable, "with_tracebus", work, url, rounds)
            theirs, _ = microseconds(peer, "with_openinference", work, url, rounds)
            report(f"{title}, added to {bare:,.0f} us", ours, theirs, "us", at_most=0.5)
        report("a chunk on disk, to limit", bytes_for_a_chunk(url), 40, "bytes", at_most=1)
