import dataclasses
import functools
import sys

import pytest
from ecp_clients import ask, request, step
from recorded import run_command

import ecp
from ecp import Result


@pytest.mark.parametrize(
    ("fields", "error", "named"),
    [
        ({"status": "hello"}, ValueError, "status"),
        ({"public_output": 1}, TypeError, "public_output"),
        ({"evaluation_context": []}, TypeError, "evaluation_context"),
        ({"private_thought": 1}, TypeError, "private_thought"),
        ({"logs": b""}, TypeError, "logs"),
        ({"tool_calls": ()}, TypeError, "tool_calls"),
        ({"tool_calls": ["x"]}, TypeError, "tool_calls[0]"),
        ({"tool_calls": [{"name": "a"}, {"name": ""}]}, ValueError, "tool_calls[1].name"),
        ({"tool_calls": [{"name": 1}]}, ValueError, "tool_calls[0].name"),
        ({"tool_calls": [{"name": "a", "arguments": None}]}, TypeError, "tool_calls[0].arguments"),
        ({"usage": []}, TypeError, "usage"),
        ({"usage": {"input_tokens": True}}, TypeError, "usage.input_tokens"),
        ({"usage": {"total_tokens": -1}}, ValueError, "usage.total_tokens"),
    ],
)
def test_a_bad_field_is_named(fields, error, named):
    with pytest.raises(error) as raised:
        Result(**fields)
    assert str(raised.value).startswith(f"{named} must")


def test_result_is_a_dataclass_with_two_names_for_the_context():
    usage, calls = {"input_tokens": None, "cost": 0.5}, [{"name": "a", "id": 7}]
    result = Result("paused", "out", None, "why", calls, "log", usage)
    assert dataclasses.astuple(result) == ("paused", "out", "why", "why", calls, "log", usage)
    assert Result(evaluation_context="a") == Result(private_thought="a")
    assert Result(evaluation_context="", private_thought="b").evaluation_context == ""


@pytest.mark.parametrize(
    ("arguments", "error"),
    [(["A", {"": {}}], ValueError), (["A", {"x": True}], TypeError), ([object], TypeError)],
)
def test_bad_agent_arguments_are_refused(arguments, error):
    with pytest.raises(error, match=r"capabilities|parentheses"):
        ecp.agent(*arguments)


async def describe(instance):
    app = ecp.asgi_app(instance)
    opening = (await ask(app, request("initialize")))["result"]
    answer = (await ask(app, step("x")))["result"]["public_output"]
    return opening["name"], opening["capabilities"], answer


@pytest.mark.anyio
async def test_hooks_and_capabilities_belong_to_the_class():
    @ecp.agent(name="First", capabilities={"custom": {"a": 1}, "reset": {"deep": True}})
    class First:
        @ecp.on_step
        @ecp.expose_state("memory")
        def one(self, text):
            return "one"

    class Second:
        @staticmethod
        @ecp.on_step
        def two(text):
            return "two"

        @ecp.on_reset
        def clear(self):
            pass

    class Heir(First):
        def one(self, text):
            return "override"

        clear = Second.clear

    named = First()
    named._ecp_meta = {"name": "Own"}
    assert await describe(First()) == ("First", {"custom": {"a": 1}}, "one")
    assert await describe(Second()) == ("Unknown", {"reset": {}}, "two")
    assert await describe(Heir()) == ("First", First._ecp_meta["capabilities"], "override")
    assert await describe(named) == ("Own", {}, "one")


@pytest.mark.anyio
@pytest.mark.parametrize(
    "decorate", [functools.cache, lambda function: lambda *args: function(*args)]
)
async def test_a_hook_is_found_under_any_decorator(decorate):
    class Agent:
        @decorate
        @ecp.on_step
        def answer(self, text):
            return "found"

    assert (await describe(Agent()))[2] == "found"


def test_serving_a_class_says_to_serve_an_instance():
    with pytest.raises(TypeError, match=r"dict\(\)"):
        ecp.serve(dict)


def test_importing_loads_no_framework_or_server():
    code = "import ecp.adaptors, ecp.testing, sys; print(*sys.modules)"
    loaded = set(run_command([sys.executable, "-c", code]).stdout.split())
    assert "ecp.server" in loaded
    assert not loaded & {"langchain_core", "pydantic", "uvicorn", "starlette", "asyncio", "acp"}
