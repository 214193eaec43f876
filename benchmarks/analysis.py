"""How long diff, check and analyze take on 100,000 steps, and how that grows with the run.

Each figure is a whole command, from start to exit, on runs that `acp` recorded. Times are CPU
seconds, the least of a few rounds. Needs the `cost` extra.
"""

import os
import random
import resource
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from _report import report

import acp

ROUNDS = 2
STEPS = 100_000
TARGET_SECONDS = 10
TESTS = """
tests:
  - name: Every kind of assertion
    assertions:
      - {type: tool_called, params: {tool: search}}
      - {type: tool_not_called, params: {tool: delete}}
      - {type: tool_called_with, params: {tool: search, args: {query: never asked}}}
      - {type: tool_order, params: {tools: [search, fetch, search]}}
      - {type: max_steps, params: {count: 1000000}}
      - {type: min_steps, params: {count: 1}}
      - {type: step_type_count, params: {stepType: llm, count: 0, operator: gt}}
      - {type: state_contains, params: {key: status, value: completed}}
      - {type: state_not_contains, params: {key: memory.turn, value: -1}}
      - {type: no_failures}
      - {type: max_tokens, params: {count: 1000000000}}
      - {type: max_cost, params: {usd: 1000}}
      - {type: max_duration, params: {seconds: 1000}}
"""


@acp.tool
def search(query, max_results=10):
    return {"results": [f"first hit for {query}", "second hit"], "count": 2}


@acp.tool
def fetch(url):
    return f"<html>The page at {url}</html>"


@acp.llm_wrapper
def ask(messages):
    return {
        "id": os.urandom(8).hex(),
        "model": "gpt-4o-mini",
        "choices": [{"message": {"role": "assistant", "content": "Search for it."}}],
        "usage": {"prompt_tokens": 120, "completion_tokens": 15},
    }


def agent(steps, edited):
    """Turns of four steps and a snapshot. The edited run has some extra calls and new prompts."""
    for turn in range(steps // 4):
        with acp.step("act", {"turn": turn}, name="turn"):
            verb = "Look up" if edited and turn % 100 == 50 else "Find"
            ask([{"role": "user", "content": f"{verb} the opening hours of shop {turn}, please."}])
            if edited and turn % 100 == 0:
                search("one more")
            search(f"shop {turn}")
            fetch(f"https://example.com/{turn}")
            acp.update_memory({"turn": turn})


def all_changed(steps, edited):
    for number in range(steps):
        search(f"{'new' if edited else 'old'} question {number}")


def few_kinds(steps, edited):
    """Three calls in a random order, so that no step is a landmark."""
    choices = random.Random(edited)
    for _ in range(steps):
        search(choices.choice("abc"))


def one_chain(steps, edited):
    with ExitStack() as stack:
        for level in range(steps - 1):
            stack.enter_context(acp.step("act", {"level": level}))
        search("new" if edited else "old")


def record(directory, program, steps, edited):
    with acp.session(trace_dir=directory, tool_logs=False) as run:
        program(steps, edited)
    return run.path


def cpu_seconds(exit_code, *arguments):
    def once():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [sys.executable, "-m", "tracebus", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (exit_code, ""), done.stderr
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return min(once() for _ in range(ROUNDS))


def time_commands(directory, steps):
    old, new = (record(directory, agent, steps, edited) for edited in (False, True))
    tests = Path(directory, "tests.yaml")
    tests.write_text(TESTS, encoding="utf-8")
    return {
        "diff": cpu_seconds(1, "diff", old, new),
        "check": cpu_seconds(1, "check", old, tests),
        "analyze": cpu_seconds(0, "analyze", old),
    }


def main():
    with tempfile.TemporaryDirectory() as directory:
        quarter, whole = time_commands(directory, STEPS // 4), time_commands(directory, STEPS)
        for name, seconds in whole.items():
            report(f"{name}, {STEPS:,} steps", seconds, TARGET_SECONDS, "s", at_most=1)
            # Linear growth gives at most 4, and quadratic up to 16.
            report("  against a quarter of the steps", seconds, quarter[name], "s", at_most=5)
        for title, program in (
            ("every step changed", all_changed),
            ("three calls in random order", few_kinds),
            (f"nested {STEPS:,} deep", one_chain),
        ):
            old, new = (record(directory, program, STEPS, edited) for edited in (False, True))
            seconds = cpu_seconds(1, "diff", old, new)
            report(f"diff, {title}", seconds, TARGET_SECONDS, "s", at_most=1)
            seconds = cpu_seconds(0, "analyze", old)
            report("  analyze on one of those runs", seconds, TARGET_SECONDS, "s", at_most=1)


if __name__ == "__main__":
    main()
