"""From worker to collected folder through a real nats-server, all on this Linux machine.

First, events a second of one worker that records as fast as it can, until the collected run has
its end. Then what a fleet costs: 1,000 runs at once in a cluster of three, each event in a message
of its own and stored before its run's next one comes, so that nothing is saved by batching.
"""

import asyncio
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import msgspec
import nats
from _report import report
from nats_servers import Server, cluster, collector
from recorded import Folder, eventually
from sample_agent import ask, files_of, look_up

import acp
import tracebus
from tracebus.sinks import NATSSink

TARGET_EVENTS_PER_SECOND = 10_000
STEPS = 30_000
ROUNDS = 3
FLEET_RUNS = 1_000
STEPS_PER_FLEET_RUN = 10
PROMPT_CHARACTERS = 2_000


def work(steps, prompt):
    for number in range(steps // 2):
        ask([{"role": "user", "content": prompt}])
        look_up(f"part {number}")


def burst_rate(url, folder):
    start = time.perf_counter()
    with (
        tracebus.subscribe(NATSSink(url), drain_timeout=120) as subscription,
        acp.session(trace_dir=folder / "worker") as run,
    ):
        work(STEPS, "How many should we order?")
    collected = Folder(folder / "fleet" / run.id)
    eventually(lambda: (collected.path / "meta.json").exists() and collected.meta["end_time"], 120)
    elapsed = time.perf_counter() - start
    assert files_of(collected.path) == files_of(run.path)
    return subscription.statistics().delivered / elapsed


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def send_fleet(urls, events):
    sink = NATSSink(urls)
    async with await nats.connect(urls.split(",")) as client:
        jetstream = client.jetstream()
        for event in events:
            ids = (f"run_{number:08x}" for number in range(FLEET_RUNS))
            await sink.write([msgspec.structs.replace(event, run_id=each) for each in ids])
            while (await jetstream.stream_info("tracebus")).state.messages:
                await asyncio.sleep(0.02)
    await sink.aclose()


def fleet_costs(folder):
    events = []
    with acp.session(trace_dir=folder / "worker", sinks=[events.append]):
        work(STEPS_PER_FLEET_RUN, "x" * PROMPT_CHARACTERS)
    with cluster(folder / "cluster") as servers:
        urls = ",".join(server.url for server in servers.values())
        with collector(urls, folder / "many") as running:
            processes = [running, *(server.process for server in servers.values())]
            before, start = list(map(cpu_seconds, processes)), time.perf_counter()
            asyncio.run(send_fleet(urls, events))
            elapsed = time.perf_counter() - start
            used = [cpu_seconds(each) - was for each, was in zip(processes, before, strict=True)]
            running.terminate()
            steps = json.loads(running.communicate()[0])["steps"]
    assert steps == FLEET_RUNS * STEPS_PER_FLEET_RUN
    in_stream = len(msgspec.json.encode(events)) / STEPS_PER_FLEET_RUN
    paths = [path for run in (folder / "many").glob("run_*") for path in (run, *run.rglob("*"))]
    on_disk = sum(path.stat().st_blocks * 512 for path in paths) / steps
    for title, figure, unit in [
        ("steps stored", steps / elapsed, "steps/s"),
        ("collector's CPU", used[0] / steps * 1e6, "µs/step"),
        ("busiest server's CPU", max(used[1:]) / steps * 1e6, "µs/step"),
        ("events in the stream", in_stream, "bytes/step"),
        ("collected folders on disk", on_disk, "bytes/step"),
    ]:
        print(f"{f'fleet: {FLEET_RUNS:,} runs, {title}':<52}{figure:>12,.1f} {unit}")


def main(folder):
    with Server(folder / "nats") as server, collector(server.url, folder / "fleet"):
        rate = statistics.median(burst_rate(server.url, folder) for _ in range(ROUNDS))
    title = "fleet: one worker to collected folder"
    report(title, rate, TARGET_EVENTS_PER_SECOND, "events/s", at_least=1)
    fleet_costs(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
