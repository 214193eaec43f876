"""What every adaptor promises."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from calculator import ANSWER, CALL, QUESTION
from ecp_clients import ask, request, step
from recorded import Folder, only_folder

import acp
import ecp
import tracebus
from ecp.testing import AdapterFixture, diff_expected, record_fixture, replay
from tracebus.store import walk

USAGE = {"input_tokens": 22, "output_tokens": 14, "total_tokens": 36}


def test_each_step_reports_its_own_calls_and_tokens(framework):
    adaptor = framework.adaptor()
    first, second = adaptor.step(QUESTION), adaptor.step(QUESTION)
    assert (first.public_output, first.tool_calls, first.usage) == (ANSWER, [CALL], USAGE)
    assert second == first
    assert adaptor.captured_tool_calls == [CALL]


def test_capabilities_are_declared(framework):
    answer = asyncio.run(ask(ecp.asgi_app(framework.adaptor()), request("initialize")))
    declared = answer["result"]["capabilities"]
    assert declared == {"tool_calls": {}, "evaluation_context": {}, "usage": {}}


def test_model_and_tool_calls_are_steps_under_the_request(framework):
    adaptor = framework.adaptor()
    asyncio.run(ask(ecp.asgi_app(adaptor, trace_dir="traces"), step(QUESTION)))
    run = tracebus.load_run(only_folder().path)
    (served,) = run.tree()
    (turn,) = served.children
    calls = [each for each, _ in walk(turn.children) if each.phase != "act"]
    assert (turn.children[0].metadata["role"], {each.source for each in calls}) == (
        "agent",
        {"ecp"},
    )
    assert (served.name, turn.name) == ("agent/step", adaptor.name)
    assert [(call.phase, call.status) for call in calls] == [
        ("reason", "success"),
        ("tool", "success"),
        ("reason", "success"),
    ]
    asked, tool, answered = calls
    assert QUESTION in str(asked.input)
    assert asked.output["tool_calls"] == [CALL]
    assert (tool.name, tool.input, str(tool.output)) == ("multiply", CALL["arguments"], "120")
    assert answered.output == {"text": ANSWER}
    assert run.usage == tracebus.Usage(22, 14)
    assert not tool.children  # The decorator sees the same call.


def test_a_call_that_adaptor_and_decorator_both_see_counts_once(framework):
    adaptor = framework.adaptor()

    class Wrapper:
        @ecp.on_step
        def step(self, text):
            return adaptor.step(text).public_output

    result = asyncio.run(ask(ecp.asgi_app(Wrapper()), step(QUESTION)))["result"]
    assert (result["tool_calls"], result["usage"]) == ([CALL], USAGE)


def test_overlapping_steps_keep_their_calls_apart(framework):
    # A crew takes its steps in turn; the others meet inside the tool.
    both = threading.Barrier(1 if framework.key == "crewai" else 2, timeout=60)

    def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        both.wait()
        return a * b

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(framework.adaptor(multiply).step, [QUESTION] * 2))
    assert not both.broken
    assert [(each.tool_calls, each.usage) for each in results] == [([CALL], USAGE)] * 2


def test_a_tool_that_raises_is_a_failed_step(framework):
    def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        raise OverflowError("too big")

    adaptor = framework.adaptor(multiply)
    with acp.session() as run:
        if framework.key in ("langchain", "pydantic_ai"):
            with pytest.raises(OverflowError):
                adaptor.step(QUESTION)
        else:
            assert adaptor.step(QUESTION).tool_calls == [CALL]
    tool = Folder(run.path).step("multiply")
    assert tool["status"] == "failure"
    assert "too big" in tool["error"]["message"]


def test_a_fresh_fixture_replays_clean(framework, tmp_path):
    client = framework.build()
    members = set(vars(client))
    fixture = record_fixture(framework.key, client, QUESTION)
    loaded = AdapterFixture.load(fixture.save(tmp_path / "fixture.json"))
    assert loaded == fixture
    assert diff_expected(loaded) == []
    assert (replay(loaded)["tool_calls"], replay(loaded)["usage"]) == ([CALL], USAGE)
    assert set(vars(client)) == members
    assert "dummy-openai-key" not in (tmp_path / "fixture.json").read_text()
