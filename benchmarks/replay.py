"""What replaying a small tool call costs, the reading of the recording included."""

import statistics
import tempfile
import time

from _report import report

import acp

CALLS = 10_000


@acp.tool
def search(query, max_results=10):
    return {"results": ["first hit", "second hit"], "count": 2}


def agent():
    for number in range(CALLS):
        search(f"weather in city {number}", max_results=5)


def microseconds_a_call():
    """Until the last call returns. The replay's own run is being written meanwhile."""
    with tempfile.TemporaryDirectory() as folder:
        with acp.session(trace_dir=folder) as run:
            agent()
        start = time.perf_counter()
        with acp.replay(run, trace_dir=folder) as replay:
            agent()
            elapsed = time.perf_counter() - start
        assert not replay.unused
    return elapsed / CALLS * 1e6


if __name__ == "__main__":
    cost = statistics.median(microseconds_a_call() for _ in range(5))
    report("replay: a small call, to the limit", cost, 100, "us", at_most=1)
