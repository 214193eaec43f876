"""Whatever arrives, the dispatcher answers as JSON-RPC asks and the agent carries on."""

import json

import anyio
from ecp_clients import ask, step
from hypothesis import given, settings, strategies as st
from soak import rounds

import ecp

TEXT = st.text(st.characters(), max_size=5) | st.just("\ud800")
ANY = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)
REQUESTS = st.fixed_dictionaries(
    {
        "jsonrpc": st.just("2.0"),
        "method": st.sampled_from(["agent/initialize", "agent/step", "agent/reset"]),
        "params": st.fixed_dictionaries(
            {"input": TEXT}, optional={"protocol_version": st.sampled_from(["1.0", "2.0"]) | ANY}
        ),
    },
    optional={"id": st.integers() | TEXT},
)
DAMAGE = st.dictionaries(st.sampled_from(["jsonrpc", "id", "method", "params"]), ANY, max_size=2)
MESSAGES = st.builds(dict.__or__, REQUESTS, DAMAGE)
CODES = {-32700, -32600, -32601, -32602, -32001}

many = settings(max_examples=rounds(150, soak=5000))


class Echo:
    @ecp.on_step
    def step(self, text):
        return text


def answer_to(message):
    async def talk():
        app = ecp.asgi_app(Echo())
        response = await ask(app, message)
        assert (await ask(app, step("next")))["result"]["public_output"] == "next"
        return response

    return anyio.run(talk)


def assert_well_formed(response):
    assert set(response) in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"})
    assert response["jsonrpc"] == "2.0"
    if "error" in response:
        assert response["error"]["code"] in CODES and response["error"]["message"]


@many
@given(MESSAGES)
def test_a_request_is_answered_under_its_id_and_a_notification_is_not(message):
    response = answer_to(message)
    id_is_valid = type(message.get("id")) in (int, float, str, type(None))
    is_valid = id_is_valid and message["jsonrpc"] == "2.0" and type(message["method"]) is str
    if is_valid and "id" not in message:
        assert response is None
        return
    assert_well_formed(response)
    assert response["id"] == (message.get("id") if id_is_valid else None)
    assert (response.get("error", {}).get("code") == -32600) == (not is_valid)
    params = message["params"]
    if is_valid and message["method"] == "agent/step":
        if type(params) is dict and type(params.get("input")) is str:
            assert response["result"]["public_output"] == params["input"]
        else:
            assert response["error"]["code"] == -32602


@many
@given(st.lists(MESSAGES, min_size=1, max_size=3))
def test_a_batch_gets_the_answers_of_its_members(batch):
    assert answer_to(batch) == (list(filter(None, map(answer_to, batch))) or None)


@many
@given(ANY | MESSAGES, st.integers(0, 100), st.binary(max_size=3))
def test_damaged_bytes_get_a_well_formed_answer_or_none(message, at, damage):
    data = json.dumps(message).encode()
    response = answer_to(data[:at] + damage + data[at + len(damage) :])
    for each in response if type(response) is list else filter(None, [response]):
        assert_well_formed(each)
