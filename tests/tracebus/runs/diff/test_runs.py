import asyncio
import json
import random
from contextlib import ExitStack
from pathlib import Path

import openai
import pytest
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
)

import acp
from agent_runtime import Runtime
from tracebus import load_run
from tracebus.analysis import diff_runs

BUNDLE = Path(__file__).resolve().parents[4] / "examples" / "quote.agent"


def differences(left, right, **options):
    rows = diff_runs(left, right, **options).rows
    return [(r.kind, r.step.name, *map(str, r.changes)) for r in rows if r.kind != "same"]


def agent(city="Paris"):
    acp.update_memory({"goal": "weather"})
    with acp.step("act", name="plan") as step:
        ask()
        step.set_output("forecast", call("weather", f"sunny in {city}"))
    call("notify")


def in_parallel(*rounds, results=None):
    """Each round starts its calls in the given order, and none ends before all have started."""

    @acp.tool
    async def fetch(page):
        await asyncio.sleep(0.001)
        return (results or {}).get(page, page)

    async def main():
        for pages in rounds:
            await asyncio.gather(*map(fetch, pages))

    return record(lambda: asyncio.run(main()))


def test_two_runs_of_one_agent_are_the_same():
    diff = diff_runs(record(agent), record(agent))
    assert diff.same
    assert [(row.depth, row.left.name, row.right.name) for row in diff.rows] == [
        (0, "plan", "plan"),
        (1, "chat", "chat"),
        (1, "weather", "weather"),
        (0, "notify", "notify"),
    ]


@pytest.mark.parametrize("position", range(7))
@pytest.mark.parametrize("name", ["new", "think"])
def test_one_inserted_step_misaligns_nothing(name, position):
    names = ["think", "a", "think", "b", "think", "a"]
    old, new = calls(*names), calls(*names[:position], name, *names[position:])
    assert differences(old, new) == [("added", name)]
    assert differences(new, old) == [("removed", name)]


def test_an_inserted_turn_leaves_later_prompts_paired_although_all_change():
    def chat(*answers):
        for turn, answer in enumerate(answers):
            ask(f"turn {turn} of {len(answers)}", answer)

    rows = diff_runs(record(chat, "a", "b"), record(chat, "new", "a", "b")).record()["rows"]
    assert [(row["left"], row["right"]) for row in rows] == [(None, 1), (1, 2), (2, 3)]


def test_parallel_calls_may_come_in_any_order():
    diff = diff_runs(in_parallel("abc", "abc", "abc"), in_parallel("cab", "bca", "cba"))
    assert diff.same
    assert all(row.left.input == row.right.input for row in diff.rows)
    assert any(row.reordered for row in diff.rows)


def test_a_changed_result_among_shuffled_parallel_calls_is_the_only_difference():
    old, new = in_parallel("abcd"), in_parallel("dcba", results={"b": "gone"})
    assert differences(old, new) == [("changed", "fetch", 'output: "b" -> "gone"')]


def test_a_call_that_moves_to_another_round_is_a_difference():
    assert not diff_runs(in_parallel("ab", "cd"), in_parallel("ac", "bd")).same


def test_sequential_steps_in_another_order_differ_unless_order_is_ignored():
    old, new = calls("verify", "charge", "ship", "mail"), calls("charge", "ship", "mail", "verify")
    assert differences(old, new) == [("moved", "verify")]
    assert diff_runs(old, new, ignore_order=True).same


def test_the_order_of_replayed_calls_does_not_count():
    def as_replayed(line):
        return json.dumps(json.loads(line) | {"metadata": {"replayed_from": 1}}).encode() + b"\n"

    replay = edit_lines(calls("b", "a"), lambda lines: map(as_replayed, lines))
    assert diff_runs(calls("a", "b"), replay).same


def test_random_edits_show_every_step_once_and_are_never_the_same():
    choices = random.Random(7)
    for _ in range(25):
        old = choices.choices("abcd", k=choices.randrange(8))
        new = choices.sample(old, k=len(old)) + choices.choices("abe", k=choices.randrange(2))
        diff = diff_runs(calls(*old), calls(*new))
        assert diff.same == (old == new)
        assert [row.left.name for row in diff.rows if row.left] == old
        assert sorted(r.right.step_id for r in diff.rows if r.right) == [*range(1, len(new) + 1)]
        assert (diff.counts["removed"], diff.counts["added"]) == (0, len(new) - len(old))


def test_the_first_divergence_is_the_cause_and_not_the_parent_that_passes_it_on():
    diff = diff_runs(record(agent, "Paris"), record(agent, "Rome"))
    assert [row.step.name for row in diff.rows if row.kind == "changed"] == ["plan", "weather"]
    assert diff.rows[diff.first_divergence].step.name == "weather"


def test_a_changed_input_diverges_before_the_children_do():
    def nested(word):
        with acp.step("act", {"word": word}, name="outer"):
            call("inner", word)

    diff = diff_runs(record(nested, "a"), record(nested, "b"))
    assert diff.rows[diff.first_divergence].step.name == "outer"


def test_a_failure_shows_in_the_step_and_the_run():
    diff = diff_runs(record(call, "pay", None), record(call, "pay", Boom("declined")))
    assert [change.path for change in diff.rows[0].changes] == ["status", "error"]
    assert [change.path for change in diff.run_changes] == ["status", "error"]


def test_a_retry_is_an_added_step():
    assert differences(record(attempts, "get", 0), record(attempts, "get", 1)) == [("added", "get")]


def test_a_difference_in_memory_is_reported_where_it_first_shows():
    def remember(name, last):
        for turn in range(3):
            acp.update_memory({"name": name, "turn": turn})
            call(f"turn{turn}")
        acp.update_memory({"name": name, "turn": last})

    old, new = record(remember, "x", 3), record(remember, "y", 4)
    assert differences(old, new) == [("changed", "turn0", 'memory.name: "x" -> "y"')]
    assert [*map(str, diff_runs(old, new).run_changes)] == ["memory.turn: 3 -> 4"]
    assert not diff_runs(old, record(remember, "x", 4)).same
    assert diff_runs(old, new, ignore=["memory"]).same


def test_parallel_workers_may_fill_memory_in_any_order():
    async def worker(name, memory):
        async with acp.step("act", name=name):
            await asyncio.sleep(0.001)
            acp.update_memory(memory.update({name: True}) or memory)
            call("save")

    async def main(names):
        memory = {}
        await asyncio.gather(*(worker(name, memory) for name in names))

    assert diff_runs(*(record(asyncio.run, main(names)) for names in ("ab", "ba"))).same


def test_time_tokens_and_cost_change_but_are_no_behaviour():
    old, new = record(ask), record(lambda: ask(tokens=(3000, 100)))
    diff = diff_runs(old, new)
    assert diff.same
    assert diff.delta == {
        "steps": 0,
        "duration_ms": pytest.approx(new.duration_ms - old.duration_ms),
        "tokens": 2000,
        "cost_usd": pytest.approx(0.005),
    }


def test_another_model_is_a_change_and_an_unknown_one_has_no_change_of_cost():
    old, new = record(ask), record(lambda: ask(model="mine"))
    assert differences(old, new) == [("changed", "chat", 'model: "gpt-4o" -> "mine"')]
    assert diff_runs(old, new).delta["cost_usd"] is None


def test_a_refusal_differs_from_an_empty_answer():
    old, new = record(ask, "hi", None), record(lambda: ask("hi", None, refusal="No."))
    assert differences(old, new) == [("changed", "chat", 'output.refusal: added "No."')]


def test_a_tool_may_call_its_result_a_response():
    old, new = (record(call, "get", {"text": "", "response": {"id": n}}) for n in (1, 2))
    assert differences(old, new) == [("changed", "get", "output.response.id: 1 -> 2")]


@pytest.mark.parametrize(
    ("pattern", "same"),
    [
        ("id", True),
        ("arguments.id", True),
        ("output.tool_calls[0].arguments.id", True),
        ("i*", True),
        ("input.id", False),
        ("d", False),
    ],
)
def test_ignoring_an_id_that_the_model_chose(model_server, pattern, same):
    url = f"http://127.0.0.1:{model_server.server_port}/v1"
    model_server.play({"tool_calls": [{"id": id, "name": "f", "args": {"id": id}}]} for id in "xy")
    with openai.OpenAI(base_url=url, api_key="dummy-openai-key") as client:
        chat = acp.llm_wrapper(lambda: client.chat.completions.create(model="gpt-4o", messages=[]))
        old, new = record(chat), record(chat)
    change = 'output.tool_calls[0].arguments.id: "x" -> "y"'
    assert differences(old, new) == [("changed", "<lambda>", change)]
    assert diff_runs(old, new, ignore=[pattern]).same == same


def test_a_flow_that_takes_the_other_branch():
    def quote(price):
        runtime = Runtime()
        runtime.tool("pricing.get_quote", version="v1")(
            lambda sku, quantity: {"unit_price": price, "currency": "EUR"}
        )
        runtime.run(str(BUNDLE), inputs={"sku": "A-1", "quantity": 1})

    cheap = record(quote, 1)
    assert diff_runs(cheap, record(quote, 1)).same
    diff = diff_runs(cheap, record(quote, 9999))
    assert diff.rows[diff.first_divergence].step.phase == "tool"
    branches = {(row.kind, row.step.name) for row in diff.rows}
    assert branches >= {("removed", "bulk_offer"), ("added", "sample_offer")}


def test_large_values_are_compared_whole():
    page = "word " * 300_000
    old, new = record(call, "get", page + "old"), record(call, "get", page + "new")
    ((_, _, line),) = differences(old, new)
    assert line.endswith('word [-old-]{+new+}"')


def test_a_tree_thousands_deep():
    def chain(result):
        with ExitStack() as stack:
            for _ in range(3000):
                stack.enter_context(acp.step("act"))
            call("leaf", result)

    diff = diff_runs(record(chain, 1), record(chain, 2))
    assert (diff.first_divergence, diff.counts["same"]) == (3000, 3000)
    assert json.loads(json.dumps(diff.record()))["rows"][-1]["depth"] == 3000


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_an_incomplete_run_is_not_even_the_same_as_itself(damage):
    run = damage(record(agent))
    diff = diff_runs(run, run)
    assert not diff.same
    assert diff.left.gaps


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_run_is_the_same_however_an_editor_saved_it(save):
    run = record(agent)
    assert diff_runs(run, resaved(run, save)).same


@needs_upstream
def test_upstream_runs_do_not_differ_by_a_tools_duration():
    run = load_run(next(UPSTREAM.glob("run_6205*")))
    slower = edit_lines(run, lambda lines: [x.replace(b": 0.1007", b": 0.2007") for x in lines])
    assert [step.duration_ms for step in slower.steps()] != [s.duration_ms for s in run.steps()]
    assert diff_runs(run, slower).same
    other = edit_lines(run, lambda lines: [x.replace(b"Found it", b"Lost it") for x in lines])
    assert differences(run, other) == [
        ("changed", "reason", 'input.thought: "Found it" -> "Lost it"')
    ]


@needs_upstream
def test_a_torn_line_counts_where_upstream_gives_no_step_count():
    run = load_run(UPSTREAM / "run_mock_uuid")
    torn = DAMAGE["torn last line"](run)
    assert diff_runs(run, run).same
    assert diff_runs(torn, torn).left.gaps == ["steps.jsonl ends in half a line"]
