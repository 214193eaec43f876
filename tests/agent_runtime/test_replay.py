"""Flows under `acp.replay`: the engine runs again, and its calls come from the recording."""

import pytest
from bundles import call, each, node, write_bundle
from recorded import only_folder

import acp
import tracebus
from agent_runtime import RunError, Runtime
from tracebus.analysis import diff_runs


def same(first, second):
    return diff_runs(tracebus.load_run(first.path), tracebus.load_run(second.path)).same


@pytest.fixture
def keyless(model_server):
    """A runtime whose tools must not run, with no key."""
    runtime = Runtime(env=model_server.base_urls())
    for name in ("echo", "flaky"):
        runtime.tool(name)(lambda **_: pytest.fail("a tool's body ran"))
    return runtime


@pytest.mark.anyio
async def test_a_concurrent_map_with_retries_and_inner_steps(bundled, keyless):
    failures = {"b": OSError("once")}

    @bundled.tool("flaky")
    def flaky(item):
        if item in failures:
            raise failures.pop(item)
        return {"upper": acp.tool("upper")(str.upper)(item)}

    nodes = {"all": each("one", concurrency=3), "one": call("flaky", "retry:1", item="$.item")}
    bundle, inputs = write_bundle(nodes), {"items": list("abc")}
    async with acp.session() as run:
        result = await bundled.arun(bundle, inputs)
    async with acp.replay(run) as replay:
        assert await keyless.arun(bundle, inputs) == result
    assert same(run, replay) and replay.unused == []


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_a_tool_loop_with_a_failing_tool(bundled, keyless, model_server, provider):
    bundled.tool("flaky")(lambda: 1 / 0)
    calls = [
        {"id": "1", "name": "flaky__v1", "args": {}},
        {"id": "2", "name": "echo__v1", "args": {}},
    ]
    model_server.play([{"tool_calls": calls, "thinking": "Hmm"}, {"text": "done"}])
    tools = ["flaky@v1", "echo@v1"]
    bundle = write_bundle({"ask": node("prompt", model=f"{provider}/m", user="Go", tools=tools)})
    with acp.session() as run:
        assert bundled.run(bundle) == {"result": {"text": "done"}}
    with acp.replay(run) as replay:
        assert keyless.run(bundle) == {"result": {"text": "done"}}
    assert len(model_server.requests) == 2 and same(run, replay)
    assert tracebus.load_run(replay.path).usage == tracebus.load_run(run.path).usage
    with acp.replay(run, overrides={3: "forked"}):
        assert keyless.run(bundle) == {"result": {"text": "forked"}}


@pytest.mark.parametrize("failing", ["tool", "result", "model"])
def test_a_failure_is_the_same_run_error(bundled, keyless, model_server, failing):
    bundled.tool("flaky")(lambda: {}["id"] if failing == "tool" else "no dict")
    model_server.play([{"status": 400, "text": "refused"}])
    step = node("prompt", model="openai/m", user="Go") if failing == "model" else call("flaky")
    bundle = write_bundle({"step": step})
    with acp.session() as run, pytest.raises(RunError) as original:
        bundled.run(bundle)
    with acp.replay(run) as replay, pytest.raises(RunError) as replayed:
        keyless.run(bundle)
    assert str(replayed.value) == str(original.value) and same(run, replay)
    assert type(replayed.value.__cause__) is type(original.value.__cause__)


@pytest.mark.parametrize("policy", ["skip", "retry:3"])
def test_on_error_does_not_swallow_a_divergence(bundled, keyless, policy):
    bundle = write_bundle({"step": call("echo", policy, n="$.inputs.n")})
    bundled.run(bundle, {"n": "one"})
    events = []
    with pytest.raises(acp.ReplayDivergence, match=r"one.*two"), acp.replay(only_folder().path):
        keyless.run(bundle, {"n": "two"}, events.append)
    assert not {"node_retry", "node_skip"} & {event.event for event in events}


def test_an_override_changes_a_tools_result(bundled, keyless):
    bundle = write_bundle({"step": call("echo")})
    bundled.run(bundle)
    with acp.replay(only_folder().path, overrides={3: {"forked": True}}):
        assert keyless.run(bundle) == {"result": {"forked": True}}


def test_a_subprocess_engine_runs_only_where_live_calls_are_allowed(go_binary):
    calls, runtime = [], Runtime(go_binary)
    runtime.tool("echo")(lambda: calls.append(1) or {})
    bundle = write_bundle({"step": call("echo")})
    with acp.session() as run:
        runtime.run(bundle)
    with pytest.raises(acp.ReplayDivergence, match="subprocess engine"), acp.replay(run):
        runtime.run(bundle)
    assert calls == [1]
    with acp.replay(run, on_miss="live"):
        runtime.run(bundle)  # Its tool's call is in the recording.
        assert calls == [1]
        runtime.run(bundle)
    assert calls == [1, 1]


def test_the_tools_of_a_subprocess_engine_replay_in_process(go_binary):
    calls, bundle = [], write_bundle({"step": call("echo")})
    recorded, replayed = Runtime(go_binary), Runtime()
    for runtime in (recorded, replayed):
        runtime.tool("echo")(lambda: calls.append(1) or {"paid": 5})
    with acp.session() as run:
        result = recorded.run(bundle)
    with acp.replay(run):
        assert replayed.run(bundle) == result
    assert calls == [1]
