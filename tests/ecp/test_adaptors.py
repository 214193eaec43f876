"""The adaptors around stand-ins. frameworks/ checks them against the real frameworks."""

import asyncio
import dataclasses
import datetime
from types import SimpleNamespace as Thing

import pytest
from ecp_clients import ask, step

import ecp
from ecp.adaptors import (
    ECPCrewAIAdapter,
    ECPLangChainAdapter,
    ECPLlamaIndexAdapter,
    ECPPydanticAIAdapter,
)
from ecp.testing import AdapterFixture, diff_expected, record_fixture

ADAPTORS = {
    "crewai": ECPCrewAIAdapter,
    "langchain": ECPLangChainAdapter,
    "llama_index": ECPLlamaIndexAdapter,
    "pydantic_ai": ECPPydanticAIAdapter,
}


class Client:
    def __init__(self, response, *replies):
        self.response, self.replies, self.calls = response, replies, []

    def kickoff(self, *args, **kwargs):
        self.calls.append((args, kwargs))
        if isinstance(self.response, Exception):
            raise self.response
        return self.response

    run_sync = kickoff

    async def run(self, **kwargs):
        return self.kickoff(**kwargs)

    def invoke(self, mapped, config):
        for reply in self.replies:
            config["callbacks"][0].on_llm_end(Thing(generations=[[reply]]))
        return self.kickoff(mapped, config=config)


@dataclasses.dataclass
class Point:
    x: int


class Slotted:
    __slots__ = ("tool_name",)
    part_kind = "tool_call"

    def __init__(self):
        self.tool_name = "t"

    def args_as_dict(self):
        return {"a": 1}


def called(**arguments):
    return [{"name": "t", "arguments": arguments}]


def function(arguments):
    return {"id": "c1", "function": {"name": "t", "arguments": arguments}}


def run_result(*replies, **members):
    messages = [Thing(kind="response", parts=parts) for parts in replies]
    return Thing(new_messages=lambda: messages, **members)


def nested(levels):
    return {"a": nested(levels - 1)} if levels else {}


CASES = [
    ("langchain", Client("text"), ("text", "", None)),
    ("langchain", Client({"messages": [Thing(content="a"), Thing(content="")]}), ("a", "", None)),
    ("langchain", Client({"output": "a", "content": "b"}), ("a", "", None)),
    ("langchain", Client({"other": (1, {2})}), ("{'other': (1, {2})}", "", None)),
    ("langchain", Client([{"content": "a"}, {"content": "b"}]), ("b", "", None)),
    ("langchain", Client(Point(1)), ("Point(x=1)", "", None)),
    (
        "langchain",
        Client(
            Thing(content="a"),
            Thing(text="why", message=Thing(additional_kwargs={"tool_calls": [function("{x")]})),
        ),
        ("a", "why", called(raw="{x")),
    ),
    ("pydantic_ai", Client(run_result(data="old", output="new")), ("old", None, None)),
    ("pydantic_ai", Client(run_result(output=Point(1))), ('{"x":1}', None, None)),
    (
        "pydantic_ai",
        Client(run_result([Thing(part_kind="text", content=" why "), Slotted()], output=0)),
        ("0", "why", called(a=1)),
    ),
    ("pydantic_ai", Client(run_result()), ("", None, None)),
    ("llama_index", Client(["a", "b"]), ("['a', 'b']", None, None)),
    ("llama_index", Client("text"), ("text", None, None)),
    ("llama_index", Client(Thing(message="a", raw={"trace": " why "})), ("a", "why", None)),
    (
        "llama_index",
        Client({"text": "a", "thought": "b", "analysis": "c", "events": function('{"a": 1}')}),
        ("a", "b\nc", called(a=1)),
    ),
    (
        "llama_index",
        Client(Thing(output="a", tool_calls=[{"tool": "t", "kwargs": nested(30)}])),
        ("a", None, called(**nested(30))),
    ),
    ("crewai", Client(datetime.datetime(2030, 1, 2)), ("2030-01-02 00:00:00", None, None)),
    (
        "crewai",
        Client({"result": "a", "metadata": {"logs": "why", "actions": [{"input": 1}]}}),
        ("a", "why", None),
    ),
    (
        "crewai",
        Client(Thing(raw={"tools": [{"tool_used": "t", "tool_input": [1]}]}, final_output="a")),
        ("a", None, called(value=[1])),
    ),
    (
        "crewai",
        Client(
            Thing(
                raw="a",
                tool_usage=[{"tool": {"name": "t", "args": {"p": Point(1), "s": {2}, "b": b"x"}}}],
            )
        ),
        ("a", None, called(p={"x": 1}, s=[2], b="x")),
    ),
]


@pytest.mark.parametrize(("key", "client", "expected"), CASES)
def test_a_response_is_read_and_its_recording_replays_clean(key, client, expected):
    result = ADAPTORS[key](client).step("x")
    assert (result.public_output, result.evaluation_context, result.tool_calls) == expected
    fixture = AdapterFixture.load(record_fixture(key, client, "x").save("fixture.json"))
    assert fixture.expected["public_output"] == result.public_output
    assert fixture.expected["tool_calls"] == result.tool_calls
    assert diff_expected(fixture) == []


@pytest.mark.parametrize(
    ("key", "options", "passed"),
    [
        ("crewai", {}, {"inputs": {"input": "x"}}),
        (
            "crewai",
            {"input_mapper": str.upper, "run_kwargs": {"inputs": {"input": 0, "a": 1}, "b": 2}},
            {"inputs": {"input": "X", "a": 1}, "b": 2},
        ),
        ("llama_index", {"input_mapper": str.upper}, {"user_msg": "X"}),
        ("llama_index", {"run_kwargs": {"user_msg": 0, "a": 1}}, {"user_msg": "x", "a": 1}),
        ("pydantic_ai", {"run_kwargs": {"deps": 1}}, {"deps": 1}),
    ],
)
def test_what_the_framework_is_given(key, options, passed):
    client = Client("text")
    adaptor = ADAPTORS[key](client, **options)
    adaptor.step("x")
    assert client.calls == [(("x",) if key == "pydantic_ai" else (), passed)]
    assert {name: getattr(adaptor, name) for name in options} == options


def test_a_runnable_gets_the_input_and_the_adaptor_as_its_callback():
    adaptor = ECPLangChainAdapter(client := Client("text"))
    adaptor.step("x")
    assert client.calls == [(("x",), {"config": {"callbacks": [adaptor]}})]


@pytest.mark.parametrize("key", ADAPTORS)
def test_a_frameworks_exception_comes_out_as_it_is(key):
    error = KeyError("gone")
    with pytest.raises(KeyError) as raised:
        ADAPTORS[key](Client(error)).step("x")
    assert raised.value is error


def test_older_names_of_token_counts():
    response = run_result(output="a", usage=lambda: Thing(request_tokens=3, response_tokens=4))
    usage = ECPPydanticAIAdapter(Client(response)).step("x").usage
    assert usage == {"input_tokens": 3, "output_tokens": 4, "total_tokens": 7}


def test_a_crews_running_total_is_reported_by_step():
    adaptor, totals = ECPCrewAIAdapter(client := Client(None)), []
    for total in (30, 50):
        client.response = Thing(raw="a", token_usage=Thing(prompt_tokens=total))
        totals.append(adaptor.step("x").usage["total_tokens"])
    assert totals == [30, 20]


def test_an_adaptor_can_be_called_from_the_loop_that_it_needs():
    inner = ECPLlamaIndexAdapter(Client("deep"))

    class Workflow:
        async def run(self, user_msg):
            return inner.step(user_msg).public_output

    response = asyncio.run(ask(ecp.asgi_app(ECPLlamaIndexAdapter(Workflow())), step("x")))
    assert response["result"]["public_output"] == "deep"
