"""Which steps moved, and which difference came first, in runs whose times are given."""

import json
import random
from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest
from sample_agents import call, edit_lines, record

import acp
from tracebus.analysis import diff_runs
from tracebus.analysis._diff.order import find_moved, timings

ORIGIN = datetime(2026, 1, 1, tzinfo=UTC)


def run_of(results=None, parents=None, **spans):
    """A run with a step of each name, from and to the given seconds."""
    results, parents = results or {}, parents or {}
    ids = {name: number for number, name in enumerate(sorted(spans, key=spans.get), 1)}

    def rewritten(lines):
        for line, name in zip(lines, sorted(spans, key=lambda name: spans[name][1]), strict=True):
            start, end = spans[name]
            step = json.loads(line) | {
                "name": name,
                "step_id": ids[name],
                "parent_id": ids.get(parents.get(name)),
                "output": results.get(name),
                "timestamp": (ORIGIN + timedelta(seconds=start)).isoformat(),
                "duration_us": round((end - start) * 1e6),
            }
            yield json.dumps(step).encode() + b"\n"

    return edit_lines(record(lambda: [call("any") for _ in spans]), rewritten)


def moved(left, right):
    return [row.step.name for row in diff_runs(left, right).rows if row.kind != "same"]


def first(left, right):
    forwards, backwards = diff_runs(left, right), diff_runs(right, left)
    (name,) = {diff.rows[diff.first_divergence].step.name for diff in (forwards, backwards)}
    return name


@pytest.mark.parametrize("slow", [(0, 9), (1.5, 9), (0, 3.5), (1.5, 3.5), (0, 2.5)])
def test_a_slow_call_does_not_hide_the_order_of_the_steps_beside_it(slow):
    old = run_of(prefetch=slow, check=(1, 2), charge=(3, 4))
    new = run_of(prefetch=slow, charge=(1, 2), check=(3, 4))
    assert moved(old, new) in (["check"], ["charge"])
    assert diff_runs(old, new, ignore_order=True).same


def test_steps_that_overlapped_in_either_run_have_no_order():
    old = run_of(prefetch=(0, 9), check=(1, 2), charge=(3, 4))
    assert moved(old, run_of(prefetch=(0, 9), charge=(1, 3), check=(2, 4))) == []


def test_either_of_two_parallel_branches_may_be_the_faster():
    old = run_of(ask_a=(0, 1), use_a=(1.1, 1.2), ask_b=(0.1, 2), use_b=(2.1, 2.2), join=(3, 4))
    new = run_of(ask_a=(0, 2), use_a=(2.1, 2.2), ask_b=(0.1, 1), use_b=(1.1, 1.2), join=(3, 4))
    assert moved(old, new) == []


def test_a_step_that_crosses_a_shuffled_round_takes_the_blame_alone():
    old = run_of(log=(0, 1), a=(2, 5), b=(3, 5), c=(4, 5))
    assert moved(old, run_of(c=(0, 3), b=(1, 3), a=(2, 3), log=(4, 5))) == ["log"]


def test_every_other_order_of_sequential_steps_is_a_move_beside_any_slow_call():
    choices = random.Random(3)
    for order in permutations(range(1, 6)):
        slow = (-1, choices.uniform(0, 7))
        both = timings([slow, *((second, second + 0.5) for second in range(1, 6))])
        partners = {0: 0, **dict(enumerate(order, 1))}
        found = find_moved(both, both, partners)
        assert bool(found) == (list(order) != sorted(order))
        assert 0 not in found


def test_the_first_divergence_is_the_earliest_of_parallel_results():
    spans = {"slow": (0, 9), "quick": (1, 2)}
    assert first(run_of(**spans), run_of({"slow": 1, "quick": 1}, **spans)) == "quick"


def test_the_first_divergence_may_lie_deep_in_a_later_branch():
    spans = {"a": (0, 9), "b": (1, 8), "in_a": (5, 6), "in_b": (2, 3)}
    parents = {"in_a": "a", "in_b": "b"}
    changed = dict.fromkeys(spans, 1)
    assert first(run_of({}, parents, **spans), run_of(changed, parents, **spans)) == "in_b"


def test_an_added_step_comes_before_its_effect_although_its_run_is_the_slower():
    old = run_of(slow=(0, 3), answer=(1, 2))
    new = run_of({"answer": 1, "slow": 1}, slow=(0, 9), extra=(5, 6), answer=(7, 8))
    assert first(old, new) == "extra"


def test_the_first_divergence_beside_a_stream_that_is_still_open():
    @acp.tool
    def pages(last):
        yield 0
        yield last.pop()

    def agent(result):
        last = []
        stream = pages(last)
        next(stream)
        last.append(call("quick", result))
        list(stream)

    assert first(record(agent, 1), record(agent, 2)) == "quick"
