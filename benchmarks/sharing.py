"""What a long conversation costs, at 200 and at 2,000 turns, with a 1 MB image and 40 tools.

Each turn asks a decorated model function with the whole history, and keeps that as its memory.
The distinct content is the last request as JSON. A turn's cost is the calling thread's processor
time for the model call, beside a bare msgspec encode of the same request. Each reader is a process
of its own, measured in processor time and peak memory, and compared with itself at 200 turns.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import msgspec
from _report import report
from long_chats import ask, chat
from nats_servers import Server, stream_info

import tracebus
from tracebus.sinks import NATSSink

TURNS = (200, 2000)
VIEW = """
import sys, pathlib
from starlette.testclient import TestClient
from tracebus.viewer.app import create_app
run = pathlib.Path(sys.argv[1])
client = TestClient(create_app(run.parent), base_url="http://127.0.0.1")
for question in ("run?", "analysis?", "step?id=150&", "search?text=nowhere&"):
    client.get(f"/api/{question}run={run.name}").raise_for_status()
"""


def record(folder, turns):
    """Runs in a process of its own. Prints what the recording took."""
    spent = {"turn": 0.0, "encode": 0.0}

    def timed(name, action):
        start = time.thread_time()
        result = action()
        spent[name] += time.thread_time() - start
        return result

    def timed_ask(**request):
        replies.append(ask.__wrapped__(**request))
        timed("encode", lambda: msgspec.json.encode(request))
        return timed("turn", lambda: answer(**request))

    replies = []
    answer = tracebus.llm_wrapper("ask")(lambda model, messages, tools: replies.pop())
    with tracebus.session(trace_dir=f"{folder}/warm"):
        chat(2, 1000)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with tracebus.session(trace_dir=folder):
        distinct = len(msgspec.json.encode(chat(turns, ask=timed_ask)))
    added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024
    print(distinct, added, spent["turn"] / turns * 1e6, spent["encode"] / turns * 1e6)


def cost_of(*arguments):
    """Seconds of processor time, and peak megabytes."""
    child = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def readers(folder, turns):
    cost_of(__file__, "chat", folder, turns)
    (run,) = Path(folder).glob("run_*")
    Path(folder, "checks.yaml").write_text(
        "tests: [{name: a, assertions: [{type: no_failures}]}]\n"
    )
    commands = {
        "show": ["show", run],
        "analyze": ["analyze", run],
        "check": ["check", run, f"{folder}/checks.yaml"],
        "diff": ["diff", run, run],
        "the HTML report": ["export", run, "--to", "html", "-o", f"{folder}/report.html"],
    }
    costs = {name: cost_of("-m", "tracebus", *command) for name, command in commands.items()}
    costs["the viewer, with a search"] = cost_of("-c", VIEW, run)
    costs["replay"] = cost_of(__file__, "replay", run, turns)
    return costs


def report_sizes(folder, turns):
    printed = subprocess.check_output([sys.executable, __file__, "record", folder, str(turns)])
    distinct, added, turn, encode = map(float, printed.split())
    (run,) = Path(folder).glob("run_*")
    stored = sum(path.stat().st_size for path in run.rglob("*") if path.is_file())
    report(f"{turns} turns: the folder", stored / 1e3, distinct / 1e3, "kB", at_most=3)
    report("  a turn, to encoding its request", turn, encode, "us", at_most=3)
    report("  added memory", added / 1e3, distinct / 1e3, "kB")
    with Server(f"{folder}/nats") as server:
        subprocess.check_call([sys.executable, __file__, "forward", server.url, str(turns)])
        sent = stream_info(server.url).state.bytes
    report("  sent to NATS, with no drop", sent / 1e3, distinct / 1e3, "kB", at_most=3)


def main():
    with tempfile.TemporaryDirectory() as folder:
        for turns in TURNS:
            report_sizes(f"{folder}/sizes{turns}", turns)
        short, long = (readers(f"{folder}/{turns}", turns) for turns in TURNS)
        for name in short:
            milliseconds = long[name][0] * 1000, short[name][0] * 1000
            report(f"{name}: ten times the turns", *milliseconds, "ms", at_most=12)
            report("  peak memory", long[name][1], short[name][1], "MB", at_most=12)
        size = Path(f"{folder}/{TURNS[-1]}/report.html").stat().st_size
        report("the long report, to limit", size / 1e6, 20, "MB", at_most=1)


def work(task, place, turns):
    if task == "record":
        record(place, turns)
    elif task == "forward":
        with tempfile.TemporaryDirectory() as folder:
            with tracebus.session(trace_dir=folder, sinks=[NATSSink(place)]) as run:
                chat(turns)
            counts = run.subscriptions[0].statistics()
            assert counts.dropped == counts.failed == 0
    elif task == "replay":
        with tracebus.replay(place, trace_dir=f"{place}-replayed", strict=True):
            chat(turns)
    else:
        with tracebus.session(trace_dir=place):
            chat(turns)


if __name__ == "__main__":
    if sys.argv[1:]:
        work(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    else:
        main()
