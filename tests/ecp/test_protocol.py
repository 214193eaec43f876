import asyncio
import dataclasses
import datetime
import decimal
import enum
import json
import sys
from pathlib import Path

import anyio
import jsonschema
import pydantic
import pytest
import referencing
from ecp_clients import ask, request, step
from hypothesis import given, strategies as st

import ecp
from ecp import _json

pytestmark = pytest.mark.anyio

SCHEMAS = Path(__file__).resolve().parents[3] / "shared" / "ecp-schemas"


def serving(function):
    class Agent:
        step = staticmethod(ecp.on_step(function))

    return ecp.asgi_app(Agent())


@pytest.fixture
def echo():
    return serving(lambda text: text)


def error_of(response):
    assert set(response) == {"jsonrpc", "id", "error"}
    assert set(response["error"]) == {"code", "message"}
    return response["error"]["code"], response["id"]


@pytest.mark.parametrize("id", ["", "é", 0, -1, 2**80, 1.5, None])
async def test_the_id_comes_back_as_it_was(echo, id):
    response = await ask(echo, request("reset", id=id))
    assert response == {"jsonrpc": "2.0", "id": id, "result": True}
    assert type(response["id"]) is type(id)


@pytest.mark.parametrize("params", [None, {}, {"protocol_version": "1.27", "config": {}}])
async def test_any_first_major_version_is_answered_with_1_0(echo, params):
    result = (await ask(echo, request("initialize", params)))["result"]
    assert result == {"name": "Unknown", "protocol_version": "1.0", "capabilities": {}}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (b"{", (-32700, None)),
        (b"", (-32700, None)),
        (b'"\xff"', (-32700, None)),
        (b'{"id": NaN}', (-32700, None)),
        pytest.param(b"[" * 100_000 + b"]" * 100_000, (-32700, None), id="deep"),
        (3, (-32600, None)),
        ([], (-32600, None)),
        ({**step("x"), "jsonrpc": "1.0"}, (-32600, 1)),
        ({"jsonrpc": "2.0", "id": 1}, (-32600, 1)),
        ({**step("x"), "method": 5}, (-32600, 1)),
        *[(step("x", id), (-32600, None)) for id in (True, [], {})],
        (request("fly"), (-32601, 1)),
        (request("reset", []), (-32602, 1)),
        *[(request("step", given), (-32602, 1)) for given in (None, {"input": None}, {"input": 1})],
        *[
            (request("initialize", {"protocol_version": version}), (-32602, 1))
            for version in ("1", "01.0", 1.0, None, "1.0\n", "1.\u0661")
        ],
        (request("initialize", {"protocol_version": "10.0"}), (-32001, 1)),
    ],
)
async def test_bad_input_gets_its_error_and_the_agent_carries_on(echo, message, expected):
    response = await ask(echo, message)
    assert error_of(response) == expected
    assert response["error"]["message"].startswith("VERSION_UNSUPPORTED") == (expected[0] == -32001)
    assert (await ask(echo, step("next")))["result"]["public_output"] == "next"


async def test_notifications_run_and_get_no_answer_even_if_they_fail():
    heard = []
    app = serving(lambda text: heard.append(text) or 1 / 0)
    for message in (step("told"), request("fly"), request("step")):
        del message["id"]
        assert await ask(app, message) is None
    assert await ask(app, {"jsonrpc": "2.0", "id": 1, "result": True}) is None
    assert heard == ["told"]


async def test_a_batch_runs_in_order():
    heard = []
    app = serving(lambda text: heard.append(text))
    told = {"jsonrpc": "2.0", "method": "agent/step", "params": {"input": "b"}}
    responses = await ask(app, [step("a", 1), told, [], step("c", 2)])
    assert [(each["id"], "error" in each) for each in responses] == [
        (1, False),
        (None, True),
        (2, False),
    ]
    assert await ask(app, [told]) is None
    assert heard == ["a", "b", "c", "b"]


@pytest.mark.parametrize(("returned", "output"), [(None, "None"), ({"a": 1}, "{'a': 1}")])
async def test_any_other_return_value_is_the_output(returned, output):
    result = (await ask(serving(lambda text: returned), step("x")))["result"]
    assert result == dataclasses.asdict(ecp.Result(public_output=output))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ValueError("bad"), "ValueError: bad"),
        (SystemExit(3), "SystemExit: 3"),
        (asyncio.CancelledError("its own"), "CancelledError: its own"),
    ],
)
async def test_a_hook_that_raises_is_answered(error, message, is_async):
    def fail(text):
        raise error

    async def fail_later(text):
        fail(text)

    response = await ask(serving(fail_later if is_async else fail), step("x", 9))
    assert (response["id"], response["error"]) == (9, {"code": -32000, "message": message})


async def test_cancelling_a_request_is_no_failure_of_its_hook():
    async def wait(text):
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await ask(serving(wait), step("x"))
    assert scope.cancelled_caught


async def test_an_agent_with_no_step_hook_says_how_to_add_one():
    response = await ask(ecp.asgi_app(object()), step("x"))
    assert error_of(response) == (-32000, 1)
    assert "@on_step" in response["error"]["message"]


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: float


class Order(pydantic.BaseModel):
    due: datetime.date


def cycle():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ((1, 2**70), [1, 2**70]),
        (type("Text", (str,), {})("a"), "a"),
        ({1: 1, False: 2, None: 3}, {"1": 1, "false": 2, "null": 3}),
        ({1: Colour.RED, None: b"x", (1, 2): 0}, {"1": "red", "null": "x", "[1,2]": 0}),
        ("é\ud800", "é\ud800"),
        ([float("nan"), float("-inf")], [None, None]),
        (datetime.datetime(2030, 1, 2, 3, 4), "2030-01-02T03:04:00"),
        ([{10, 9}, frozenset("ba")], [[9, 10], ["a", "b"]]),
        (Point(float("inf")), {"x": None}),
        (Order(due=datetime.date(2030, 1, 2)), {"due": "2030-01-02"}),
        (decimal.Decimal("1.10"), "1.10"),
        (sys, str(sys)),
        (cycle(), ["<cycle>"]),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_any_argument_is_written_as_json(value, written):
    app = serving(lambda text: ecp.Result(tool_calls=[{"name": "t", "arguments": {"v": value}}]))
    (call,) = (await ask(app, step("x")))["result"]["tool_calls"]
    assert call["arguments"] == {"v": written}


@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False),
        lambda inner: st.tuples(inner, inner) | st.dictionaries(st.text() | st.none(), inner),
        max_leaves=8,
    )
)
def test_the_careful_copy_agrees_with_the_json_module(value):
    assert _json.plain(value) == json.loads(json.dumps(value))


@pytest.mark.skipif(not SCHEMAS.exists(), reason="the protocol's own schemas are not here")
async def test_a_result_fits_the_schema_of_the_protocol():
    schemas = {path.name: json.loads(path.read_bytes()) for path in SCHEMAS.glob("*.json")}
    registry = referencing.Registry().with_contents((s["$id"], s) for s in schemas.values())
    app = serving(lambda text: ecp.Result("done", text, "why", None, [{"name": "t"}]))
    result = (await ask(app, step("x")))["result"]
    jsonschema.validate(result, schemas["agent-result.schema.json"], registry=registry)
