"""How soon the viewer shows a long run, a long list and a live step, in a real browser.

Each trial starts a new `tracebus view` and opens its address as soon as that is printed, in a
browser that is already running and has nothing cached. The first trial of the list also indexes it.
"""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from _report import report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

from viewer_browser import chromium
from viewer_runs import Puppet, book_trip, many_steps

STEPS = 100_000
RUNS = 5_000
TRIALS = 5

# Resolves once the frame that holds a row with the text has been painted.
PAINTED = """(text) => new Promise((done) => {
  const look = () => {
    const rows = [...document.querySelectorAll(".row")];
    requestAnimationFrame(rows.some((row) => row.innerText.includes(text)) ? done : look);
  };
  look();
})"""


@contextlib.contextmanager
def viewer(directory):
    command = [sys.executable, "-m", "tracebus", "view", directory, "--port", "0", "--no-browser"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **streams) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def first_screen(browser, directory, route, text):
    """Median milliseconds until *text* shows in a row, and how many rows the page then holds."""
    times = []
    for _ in range(TRIALS):
        with browser.new_page() as page, viewer(directory) as url:
            began = time.perf_counter()
            page.goto(url + route, wait_until="commit")
            page.evaluate(PAINTED, text)
            times.append((time.perf_counter() - began) * 1000)
            rows = page.locator(".row").count()
    return statistics.median(times), rows


def slowest_live_step(browser):
    times = []
    with Puppet() as agent, viewer("traces") as url, browser.new_page() as page:
        page.goto(f"{url}#/runs/{agent.id}")
        page.get_by_text("Waiting for the first step").wait_for()
        for number in range(15):
            time.sleep(0.017 * number)  # At each point between two of the page's questions.
            began = time.perf_counter()
            agent.open(f"step-{number}.")
            page.evaluate(PAINTED, f"step-{number}.")
            times.append((time.perf_counter() - began) * 1000)
            agent.close()
    return max(times)


def copy_run(source, directory, count):
    meta = json.loads((source / "meta.json").read_text())
    for number in range(count):
        folder = directory / f"run_{number:08x}"
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("tools"))
        (folder / "meta.json").write_text(json.dumps(meta | {"run_id": folder.name}, indent=2))


def main():
    long_run = many_steps(STEPS, trace_dir="long")
    copy_run(book_trip(trace_dir="original").path, Path("many"), RUNS)
    with chromium() as browser:
        took, rows = first_screen(browser, "long", f"#/runs/{long_run.id}", "batch 0")
        report(f"first screen of a run of {STEPS:,} steps", took, 2000, "ms", at_most=1)
        report("rows of it in the page", rows, STEPS, "rows", at_most=0.001)
        took, _ = first_screen(browser, "many", "", "run_")
        report(f"list of {RUNS:,} runs", took, 1000, "ms", at_most=1)
        report(
            "a live step appears, at the slowest", slowest_live_step(browser), 1000, "ms", at_most=1
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ.pop("TRACEBUS_DIR", None)
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        main()
