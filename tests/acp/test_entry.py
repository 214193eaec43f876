"""An entry function's arguments and result are the input and output of its run."""

import json

import anyio
import pytest
from recorded import cli, folders, only_folder

import acp
import tracebus
from tracebus.analysis import diff_runs


@acp.tool
def look_up(order):
    return 42.5


def load_only_run():
    return tracebus.load_run(only_folder().path)


def test_a_call_outside_any_run_opens_one_that_ends_with_it():
    @acp.entry(tags=["support"])
    def answer(order, api_key, polite=True):
        return f"Refunded {look_up(order)}"

    assert answer("A-17", api_key="hunter2") == "Refunded 42.5"
    run = load_only_run()
    assert (run.status, run.meta["tags"]) == ("success", ["support"])
    assert run.input == {"order": "A-17", "api_key": "[masked]", "polite": True}
    assert run.output == "Refunded 42.5"
    assert only_folder().parents() == {"look_up": "answer", "answer": None}


def test_a_call_in_a_run_joins_it_and_an_inner_entry_is_not_the_runs():
    inner = acp.entry(lambda: "inner")
    outer = acp.entry(lambda: inner().upper())
    with acp.session():
        outer()
        look_up("A-17")
    run = load_only_run()
    assert (run.output, run.step_count) == ("INNER", 3)


def test_a_run_without_an_entry_has_no_input_or_output(finish):
    look_up("A-17")
    run = tracebus.load_run(finish().path)
    assert (run.input, run.output) == (None, None)


def test_an_exception_fails_the_run_and_reaches_the_caller():
    @acp.entry
    def answer(order):
        raise KeyError(order)

    with pytest.raises(KeyError):
        answer("A-17")
    run = load_only_run()
    assert (run.status, run.error.type) == ("failure", "KeyError")
    assert (run.input, run.output) == ({"order": "A-17"}, None)


@pytest.mark.anyio
async def test_calls_at_once_each_get_a_run():
    class Agent:
        @acp.entry
        async def answer(self, order):
            await anyio.sleep(0.01)
            return [order, look_up(order)]

    async with anyio.create_task_group() as tasks:
        for order in "ABC":
            tasks.start_soon(Agent().answer, order)
    runs = [tracebus.load_run(folder.path) for folder in folders()]
    assert sorted(run.output for run in runs) == [[order, 42.5] for order in "ABC"]
    assert {(run.status, run.step_count) for run in runs} == {("success", 2)}


def test_the_run_of_a_generator_lasts_until_its_end():
    @acp.entry
    def answer(order):
        yield "Refunded"
        yield look_up(order)

    assert list(answer("A-17")) == ["Refunded", 42.5]
    run = load_only_run()
    assert (run.status, run.output, run.step_count) == ("success", ["Refunded", 42.5], 2)


@pytest.mark.anyio
async def test_a_stream_that_crashes_fails_its_run():
    @acp.entry
    async def answer():
        yield "Refunded"
        raise KeyError("total")

    with pytest.raises(KeyError):
        async for _ in answer():
            look_up("outside the entry")
    tracebus.flush()
    run = load_only_run()
    assert (run.status, run.output, run.step_count) == ("failure", ["Refunded"], 1)


def test_show_prints_and_diff_compares_the_input_and_output():
    for factor in (1, 100):

        @acp.entry
        def answer(order):
            return f"Refunded {look_up(order) * factor}"  # noqa: B023

        answer("A-17")
    first, second = (tracebus.load_run(folder.path) for folder in folders())
    (change,) = [change for row in diff_runs(first, second).rows for change in row.changes]
    assert "42.5" in str(change) and "4250.0" in str(change)
    assert '\ninput   {"order": "A-17"}\noutput  "Refunded 4250.0"\n' in cli("show").stdout
    assert json.loads(cli("show", "--json").stdout)["output"] == "Refunded 4250.0"


def test_a_mistaken_option_is_refused_at_once():
    with pytest.raises(TypeError, match="tag"):
        acp.entry(tag="support")
