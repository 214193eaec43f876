"""Commands over a folder of 20,000 and of 200,000 runs, beside the same at 1,000.

Each run is a copy of one with a model call and two tool calls, of which every tenth fails. Commands
are timed whole, as the median of five, once the folder is indexed. Indexing is beside reading each
meta.json and steps.jsonl with the json module, and `stats` beside its own queries on the index.
Idle use is processor time over ten seconds, with the viewer's list open in Chromium.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

from _report import report
from sample_agent import ask, look_up, reserve
from viewer import first_screen
from viewer_browser import chromium

import tracebus
from tracebus import analysis, store

SIZES = [int(size) for size in sys.argv[1:]] or [20_000, 200_000]
IDLE_SECONDS = 10


def original(fails):
    with contextlib.suppress(LookupError), tracebus.session(trace_dir="original") as run:
        ask([{"role": "user", "content": "How many kettles should we order? " * 20}])
        look_up("A-1")
        (reserve if fails else look_up)("A-2")
    return json.loads((run.path / "meta.json").read_text()), (run.path / "steps.jsonl").read_bytes()


def fill(directory, count):
    originals = original(False), original(True)
    for number in range(count):
        meta, steps = originals[number % 10 == 0]
        folder = directory / f"run_{number:08x}"
        folder.mkdir(parents=True)
        start = 1.79e9 + number * 30 * 86400 / count
        times = {"start_time": start, "end_time": start + 1 + number % 7, "run_id": folder.name}
        (folder / "meta.json").write_text(json.dumps(meta | times, indent=2))
        (folder / "steps.jsonl").write_bytes(steps)
    time.sleep(0.1)


def milliseconds(action, rounds=1):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        action()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


def command(*arguments, rounds=5):
    words = [sys.executable, "-m", "tracebus", *map(str, arguments)]
    return milliseconds(
        lambda: subprocess.run(words, stdout=subprocess.DEVNULL, check=True), rounds
    )


def parse_all(directory):
    for folder in directory.iterdir():
        json.loads((folder / "meta.json").read_bytes())
        for line in (folder / "steps.jsonl").read_bytes().splitlines():
            json.loads(line)


def bare_sql(session):
    queries = [analysis.STATS_QUERIES[by] for by in ("agent", "tool")]
    return milliseconds(lambda: [session.database.execute(sql).fetchall() for sql in queries], 3)


def first_answers(directory, browser):
    return {
        "ls --limit 20": command("ls", directory, "--limit", 20),
        "show": command("show", "--dir", directory),
        "the viewer's first screen": first_screen(browser, directory, "", "run_")[0],
    }


def idle_share(*arguments, opened=lambda process: None):
    def used():
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    words = [sys.executable, "-m", "tracebus", *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            opened(process)
            while (before := used(), time.sleep(2), used() - before)[-1] > 0.3:
                pass  # It is still reading the folder for the first time.
            before = used()
            time.sleep(IDLE_SECONDS)
            return (used() - before) / IDLE_SECONDS * 100
        finally:
            process.terminate()


def measure(directory, count, browser, few):
    fill(directory, count)
    parsing = milliseconds(lambda: parse_all(directory))
    indexing = command("ls", directory, "--limit", 1, rounds=1)
    report(f"{count:,} runs: indexing, to parsing", indexing, parsing, "ms", at_most=2)
    for name, took in first_answers(directory, browser).items():
        report(f"  {name}, to 1,000 runs", took, few[name], "ms", at_most=1.5)
    bare = analysis.open_index(directory).query(store.Selection(), bare_sql)
    stats = command("stats", directory, "--by", "tool", rounds=3)
    report("  stats by tool, to its SQL", stats, bare, "ms", at_most=3)
    report("  an idle tail, to limit", idle_share("tail", directory), 2, "%", at_most=1)
    with browser.new_page() as page:
        share = idle_share(
            *("view", directory, "--port", 0, "--no-browser"),
            opened=lambda process: page.goto(process.stdout.readline().decode()),
        )
    report("  an idle viewer, to limit", share, 2, "%", at_most=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), chromium() as browser:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        fill(Path("few"), 1000)
        command("ls", "few", rounds=1)
        few = first_answers(Path("few"), browser)
        for count in SIZES:
            measure(Path(str(count)), count, browser, few)
