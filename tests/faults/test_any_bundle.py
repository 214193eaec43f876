"""Whatever a bundle's files hold, `validate` passes them or names the problem."""

import json

import pytest
from bundles import call, each, node, write_bundle
from hypothesis import HealthCheck, given, settings, strategies as st
from soak import rounds

from agent_runtime import Runtime

words = st.sampled_from(
    ["", "a@v1", "main@v1", "$.", "$.a.output", "{{ x }}", "../x", "\0", "retry:"]
)
junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)
BRANCHES = [{"when": {"field": "x", "op": "in", "value": [1]}, "goto": "a"}]
MESSAGES = [{"role": "user", "content": [{"type": "image", "input": "x"}]}]
DECISION = {"model": "m", "prompt": "./p", "choices": ["a"]}
NODES = {
    "a": call("echo", "retry:2", x="$.inputs.x"),
    "b": each("a", kind="loop", max_iterations=3),
    "c": node("router", {"x": "$.a.output"}, branches=BRANCHES, decide_with=DECISION),
    "d": node("prompt", output_schema={"type": "object"}, model="m", messages=MESSAGES, tools=[]),
    "e": node("parallel", branches={"one": "a"}),
    "f": node("subflow", flow="main@v1"),
}


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.fixture
def files():
    bundle = write_bundle(NODES, list(NODES))
    return {path: path.read_text() for path in sorted(bundle.rglob("*.json"))}


@settings(
    max_examples=rounds(200, soak=10_000),
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(data=st.data(), value=junk)
def test_any_value_in_any_place(files, data, value):
    path = data.draw(st.sampled_from(list(files)))
    content = json.loads(files[path])
    spots = list(places(content))
    holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    holder[key] = value
    path.write_text(json.dumps(content))
    try:
        Runtime().validate("test.agent")
    except RuntimeError as error:
        assert ".json" in str(error)
    finally:
        path.write_text(files[path])
