import asyncio
import contextlib
import json
import sys
from pathlib import Path

import pytest
from recorded import run_program
from sample_agents import (
    DAMAGE,
    SAVED_AS,
    UPSTREAM,
    Boom,
    ask,
    attempts,
    call,
    calls,
    edit_lines,
    needs_upstream,
    record,
    resaved,
    retimed,
)

import acp
from agent_runtime import Runtime
from tracebus import load_run
from tracebus.analysis import analyze_run

BUNDLE = Path(__file__).resolve().parents[4] / "examples" / "quote.agent"


def findings(run, kind=None):
    """Each finding's kind, with the names of its steps."""
    names = {step.step_id: step.name for step in run.steps()}
    return [
        (finding.kind, *(names[step_id] for step_id in finding.step_ids))
        for finding in analyze_run(run).findings
        if kind in (None, finding.kind)
    ]


def test_a_healthy_run_has_no_findings():
    assert findings(record(lambda: [ask(), call("a"), call("a"), attempts("b", 1)])) == []


def test_the_failure_began_in_the_innermost_step_and_not_in_an_earlier_handled_one():
    def agent():
        with acp.step("act", name="outer"):
            with contextlib.suppress(Boom):
                call("optional", Boom("never mind"))
            with acp.step("act", name="inner"):
                try:
                    call("pay", Boom("declined"))
                finally:
                    call("clean_up")

    run = record(agent)
    assert findings(run) == [("failure", "pay", "inner", "outer"), ("handled_failure", "optional")]
    assert analyze_run(run).findings[0].message == (
        "The failure began at #4 tool pay, inside #3 act inner: Boom: declined"
    )


def test_a_wrapped_exception_leads_to_its_cause():
    def agent():
        with acp.step("act", name="outer"):
            try:
                call("lookup", KeyError("id"))
            except KeyError as error:
                call("log")
                raise Boom("no customer") from error

    run = record(agent)
    assert findings(run) == [("failure", "lookup", "outer")]
    message = analyze_run(run).findings[0].message
    assert message.endswith("KeyError: 'id' (the run ended with Boom: no customer)")


def test_a_step_that_raises_by_itself_is_not_blamed_on_a_child():
    def agent():
        with acp.step("act", name="outer"):
            with contextlib.suppress(KeyError):
                call("cache", KeyError("miss"))
            call("fetch")
            raise Boom("cannot parse")

    assert findings(record(agent)) == [("failure", "outer"), ("handled_failure", "cache")]


def test_a_failure_outside_any_step():
    def agent():
        call("fetch")
        raise Boom("bad page")

    (finding,) = analyze_run(record(agent)).findings
    assert finding.message == "The run failed outside any step, after #1 tool fetch: Boom: bad page"


@acp.tool
async def hang():
    await asyncio.Event().wait()


def test_the_task_that_failed_is_the_origin_and_not_those_it_cancelled():
    @acp.tool
    async def fail():
        raise Boom("first")

    async def agent():
        async with acp.step("act", name="outer"), asyncio.TaskGroup() as group:
            group.create_task(hang())
            group.create_task(fail())

    assert findings(record(asyncio.run, agent())) == [("failure", "fail", "outer")]


def test_a_timeout_began_in_the_step_that_hung():
    async def agent():
        async with acp.step("act", name="outer"), asyncio.timeout(0):
            await hang()

    assert findings(record(asyncio.run, agent())) == [("failure", "hang", "outer")]


def test_exhausted_retries_name_the_first_attempt():
    (finding,) = analyze_run(record(lambda: attempts("get", 2, allowed=1))).findings
    assert finding.step_ids == [2, 1]
    assert "the last of 2 attempts from #1 on" in finding.message


def test_a_flows_failure_began_in_its_tool():
    def quote(sku, quantity):
        raise Boom("no such part")

    def agent():
        runtime = Runtime()
        runtime.tool("pricing.get_quote", version="v1")(quote)
        try:
            runtime.run(str(BUNDLE), inputs={"sku": "A-1", "quantity": 1})
        except Exception as error:
            raise Boom("no quote") from error

    assert findings(record(agent)) == [
        ("failure", *["pricing.get_quote@v1"] * 3, "get_quote", "quote")
    ]


def test_a_killed_run_shows_where_it_was():
    source = """
        import os, pathlib, time, acp
        acp.init()
        with acp.step("act", name="outer"), acp.step("act", name="stuck"):
            while sum(p.read_text().count("\\n") for p in pathlib.Path().rglob("open_*")) < 2:
                time.sleep(0.01)
            os._exit(0)
    """
    run_program(source)
    (finding,) = analyze_run(load_run(*Path("traces").iterdir())).findings
    assert (finding.kind, finding.severity, finding.step_ids) == ("incomplete", "critical", [2])
    assert finding.message.endswith("It got as far as #2 act stuck.")


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_an_incomplete_run_is_a_finding(damage):
    run = damage(record(lambda: [acp.update_memory([]), call("a"), call("b")]))
    assert findings(run) == [("incomplete",)]


def test_identical_calls_are_found_whatever_the_order_of_keys():
    def agent():
        call("search", q="cats", page=1)
        call("search", q="cats", page=2)
        call("search", page=1, q="cats")
        call("other", q="cats", page=1)
        call("search", q="cats", page=1)
        for prompt in "aaab":
            ask(prompt)

    found = [(finding.kind, finding.step_ids) for finding in analyze_run(record(agent)).findings]
    assert found == [("repeated_calls", [1, 3, 5]), ("repeated_calls", [6, 7, 8])]


def test_repeats_inside_a_repeated_call_are_not_reported_again():
    outer = acp.tool("outer")(lambda: call("inner"))
    run = record(lambda: [outer() for _ in range(3)])
    assert findings(run) == [("repeated_calls", "outer", "outer", "outer")]


def test_calls_whose_input_was_not_recorded_are_not_known_to_be_identical():
    private = acp.tool(capture_input=False)(lambda value: None)
    assert findings(record(lambda: [*map(private, range(3))])) == []


def test_a_retry_storm_is_not_also_a_repeated_call():
    run = record(attempts, "get", 3)
    assert findings(run) == [("retry_storm", "get", "get", "get")]
    assert analyze_run(run).findings[0].message == "get was retried 3 times, last after Boom: busy"


@pytest.mark.parametrize(("every", "storm"), [(2, True), (10, False)])
def test_frequent_retries_are_a_storm_and_rare_ones_are_not(every, storm):
    def agent():
        for number in range(50):
            with acp.step("tool", {"number": number}, name="get") as step:
                step.set_status("success" if number % every else "retry")

    assert bool(findings(record(agent), "retry_storm")) == storm


@pytest.mark.parametrize(
    ("length", "grows"),
    [
        (lambda turn: turn, True),
        (lambda turn: min(turn, 10), False),
        (lambda turn: turn % 10, False),
        (lambda turn: 5, False),
    ],
    ids=["unbounded", "window", "trimmed", "steady"],
)
def test_memory_that_keeps_growing(length, grows):
    def agent():
        for turn in range(30):
            acp.update_memory({"goal": "chat", "history": ["a message"] * length(turn)})
            call("send", turn=turn)

    found = [(f.message, f.step_ids[0]) for f in analyze_run(record(agent)).findings]
    message = "Memory grew from 28 to 375 bytes over 30 snapshots, mostly in 'history'."
    assert found == [(message, 30)] * grows


def test_the_critical_path_takes_the_slowest_of_parallel_steps():
    def agent():
        with acp.step("act", name="job"):
            for name in ("plan", "quick", "slow", "after_quick", "answer"):
                call(name)
            background = acp.bind(call)
        background("background")

    run = retimed(
        record(agent),
        job=(0, 10),
        plan=(0, 1),
        quick=(1, 2),
        slow=(1, 7),
        after_quick=(2, 4),
        background=(10, 30),
        answer=(8, 10),
    )
    path = [
        (p["name"], p["depth"], p["own_ms"]) for p in analyze_run(run).record()["critical_path"]
    ]
    assert path == [("job", 0, 1000), ("plan", 1, 1000), ("slow", 1, 6000), ("answer", 1, 2000)]


def test_the_pause_before_a_retry_is_charged_to_the_attempt_that_failed():
    times = iter([(0, 1), (4, 5), (0, 3), (0, 5)])

    def agent():
        with acp.step("act", name="job"):
            attempts("flaky", 1)
            call("beside")

    def retime(line):
        step, (start, end) = json.loads(line), next(times)
        step |= {"timestamp": f"2026-01-01T00:00:0{start}Z", "duration_us": (end - start) * 10**6}
        return json.dumps(step).encode() + b"\n"

    run = edit_lines(record(agent), lambda lines: map(retime, lines))
    path = [(p.step.name, p.step.status, p.own_ms) for p in analyze_run(run).critical_path]
    assert path == [("job", "success", 0), ("flaky", "retry", 4000), ("flaky", "success", 1000)]


def test_sequential_steps_are_all_on_the_critical_path():
    assert [p.step.name for p in analyze_run(calls(*"abcdef")).critical_path] == [*"abcdef"]


def test_the_costliest_steps_go_by_price_and_unknown_ones_are_kept():
    def agent():
        ask("a", model="gpt-4o-mini", tokens=(9000, 0))
        ask("b", model="gpt-4o", tokens=(1000, 0))
        ask("c", model="gpt-4o-mini", tokens=(10, 0))
        ask("d", model="home-made", tokens=(5, 0))

    result = analyze_run(record(agent), top=2).record()
    costs = [(step["step_id"], step["cost"]["usd"]) for step in result["costliest"]]
    assert costs == [(2, 0.0025), (1, 0.00135), (4, None)]
    assert (result["tokens"], result["cost"]["usd"]) == (10_015, None)


def test_a_call_that_reports_no_tokens_makes_the_cost_unknown():
    totals = analyze_run(record(lambda: ask(tokens=None))).totals
    assert (totals.unmetered_calls, str(totals.cost)) == (1, "unknown")


def test_a_wrapper_around_a_metered_call_does_not():
    totals = analyze_run(record(acp.llm_wrapper(lambda: ask() and "text"))).totals
    assert (totals.unmetered_calls, str(totals.cost)) == (0, "$0.0035")


def test_a_failure_thousands_of_steps_down():
    depth = 2 * sys.getrecursionlimit()

    def agent():
        steps = [acp.step("act").__enter__() for _ in range(depth)]
        with contextlib.suppress(Boom):
            call("leaf", Boom("deep"))
        for step in reversed(steps):
            step.__exit__(Boom, Boom("deep"), None)
        raise Boom("deep")

    result = json.loads(json.dumps(analyze_run(record(agent)).record()))
    assert [finding["step_ids"][0] for finding in result["findings"]] == [depth + 1]
    assert len(result["critical_path"]) == depth + 1


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_the_result_is_the_same_however_an_editor_saved_the_run(save):
    run = record(lambda: [(acp.update_memory("x" * 9 * n), ask()) for n in range(9)])
    assert [finding[0] for finding in findings(run)] == ["repeated_calls", "memory_growth"]
    assert analyze_run(resaved(run, save)).record() == analyze_run(run).record()


@needs_upstream
def test_upstream_runs():
    assert findings(load_run(UPSTREAM / "run_mock_uuid")) == [("failure", "fail_tool")]
    analysis = analyze_run(load_run(next(UPSTREAM.glob("run_6205*"))))
    assert analysis.findings == []
    assert max(analysis.critical_path, key=lambda part: part.own_ms).step.name == "search_web"
