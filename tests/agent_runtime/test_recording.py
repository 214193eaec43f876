"""What a flow puts on the bus."""

import threading
from pathlib import Path

import anyio
import pytest
from bundles import call, each, flow, node, write_bundle

import acp
import tracebus
from agent_runtime import PriorOutputs, RunError, Runtime

every_engine = pytest.mark.parametrize("engine", ["in-process", "go", "isolated"], indirect=True)


def recorded():
    (folder,) = [meta.parent for meta in Path("traces").glob("*/meta.json")]
    return tracebus.load_run(folder)


def outline(steps=None, depth=0):
    """One line for each step, indented under its parent."""
    lines = []
    for step in recorded().tree() if steps is None else steps:
        status = "" if step.status == "success" else f" [{step.status}]"
        lines += [
            f"{'  ' * depth}{step.phase} {step.name}{status}",
            *outline(step.children, depth + 1),
        ]
    return lines


def named(name):
    return [step for step in recorded().steps() if step.name == name]


@every_engine
@pytest.mark.anyio
async def test_a_flow_joins_the_session_and_a_tools_steps_nest(runtime):
    @acp.tool
    def lookup(key):
        return key

    @runtime.tool("plain")
    def plain(value):
        return {"value": lookup(value)}

    @runtime.tool("awaited")
    async def awaited():
        async with acp.step("observe", name="own"):
            return {}

    bundle = write_bundle(
        {"a": call("plain", value="$.inputs.x"), "b": call("awaited")}, ["a", "b"]
    )
    async with acp.session(), acp.step("plan", name="agent"):
        await runtime.arun(bundle, {"x": "1"})

    assert outline() == [
        "plan agent",
        "  act test",
        "    act a",
        "      tool plain@v1",
        "        tool lookup",
        "    act b",
        "      tool awaited@v1",
        "        observe own",
    ]
    (run,), (tool,) = named("test"), named("plain@v1")
    assert (run.source, run.input, run.output) == ("flow", {"x": "1"}, {"result": {}})
    assert tool.input == tool.output == {"value": "1"}


def test_a_blocking_run_joins_the_session_too(runtime):
    with acp.session(durability="step") as session:
        runtime.tool("peek")(lambda: {"lines": (session.path / "steps.jsonl").read_text()})
        output = runtime.run(write_bundle({"a": call("echo"), "b": call("peek")}, ["a", "b"]))
    assert output["result"]["lines"].count("\n") == 2
    assert outline()[:2] == ["act test", "  act a"]


def test_a_lone_flow_is_published_but_written_only_on_request(engine, monkeypatch):
    runtime, events = Runtime(**engine), []
    bundle = write_bundle({"a": node("parallel", branches={})})
    with tracebus.subscribe(events.append):
        runtime.run(bundle)

    kinds = [type(event).__name__ for event in events]
    assert (kinds[0], kinds.count("StepFinished"), kinds[-1]) == ("RunStarted", 2, "RunFinished")
    assert [path.name for path in Path().iterdir()] == ["test.agent"]
    monkeypatch.setenv("TRACEBUS_DIR", "traces")
    runtime.run(bundle)
    assert outline() == ["act test", "  act a"]


def test_model_calls_choices_and_reuse(runtime, model_server):
    decide = {"model": "openai/m", "prompt": "Which?", "choices": ["yes", "no"]}
    branch = {"when": {"field": "decision", "op": "eq", "value": "yes"}, "goto": "a"}
    nodes = {"gate": node("router", decide_with=decide, branches=[branch]), "a": call("echo")}
    bundle, prior, events = write_bundle(nodes), PriorOutputs(), []
    model_server.play([{"text": '{"decision": "yes"}'}])
    with acp.session(sinks=[events.append]):
        runtime.run(bundle, prior_outputs=prior)
        runtime.run(bundle, prior_outputs=PriorOutputs(prior.banked))

    (asked,), (first, second) = named("openai/m"), named("gate")
    assert (asked.phase, asked.model, asked.parent_id) == ("reason", "openai/m", first.step_id)
    assert (asked.usage, asked.output) == (tracebus.Usage(11, 7), {"text": '{"decision": "yes"}'})
    assert asked.input["messages"] == [{"role": "user", "content": "Which?"}]
    assert (first.metadata["chosen_target"], second.metadata["reused"]) == ("a", True)
    notices = {e.name: e.data for e in events if isinstance(e, tracebus.Notice)}
    assert notices["router_branch"] == {"chosen_target": "a", "condition": 'decision eq "yes"'}


def test_retries_skips_and_failures(runtime, model_server):
    runtime.tool("broken")(lambda: {"x": 1 / 0})
    nodes = {
        "skipped": call("broken", "skip"),
        "ask": node("prompt", on_error="retry:1", model="openai/m", user="Hi."),
        "all": each("one", on_error="retry:1"),
        "one": call("broken", "retry:1"),
    }
    model_server.play([{"status": 400}, {"text": "Hello."}])
    with pytest.raises(RunError):
        runtime.run(write_bundle(nodes, ["skipped", "ask", "all"]), {"items": [1]})

    attempt = [
        "    act one [failure]",
        "      retry broken@v1 [retry]",
        "      tool broken@v1 [failure]",
    ]
    assert outline() == [
        "act test [failure]",
        "  act skipped [failure]",
        "    tool broken@v1 [failure]",
        "  act ask",
        "    retry openai/m [retry]",
        "    reason openai/m",
        "  act all [failure]",
        *attempt,
        "    retry all [retry]",
        *attempt,
    ]
    assert {step.error.type for step in named("broken@v1")} == {"ZeroDivisionError"}
    assert named("skipped")[0].metadata["skipped"] and recorded().status == "failure"


@pytest.mark.anyio
async def test_a_cancelled_run_leaves_no_step_open(runtime):
    @runtime.tool("hang")
    async def hang():
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await runtime.arun(write_bundle({"a": call("hang")}))
    assert outline() == [
        "act test [cancelled]",
        "  act a [cancelled]",
        "    tool hang@v1 [cancelled]",
    ]


def test_a_refused_run_is_recorded_with_its_reason(runtime):
    with pytest.raises(RuntimeError):
        runtime.run(write_bundle({"a": call("absent")}))
    assert outline() == ["act test.agent [failure]"]
    assert "absent@v1" in named("test.agent")[0].error.message


def test_steps_are_masked_and_events_are_not(runtime):
    trace = []
    bundle = write_bundle({"a": call("echo", password="$.inputs.password")})
    runtime.run(bundle, {"password": "hunter2"}, trace.append)

    assert trace[2].args == {"password": "hunter2"}
    files = [path for path in recorded().path.rglob("*") if path.is_file()]
    assert files and not any(b"hunter2" in path.read_bytes() for path in files)


def test_distinct_branches_and_sequential_maps_nest_exactly(runtime):
    both = threading.Barrier(2)
    runtime.tool("meet")(lambda side: {"met": both.wait(20) >= 0})
    nodes = {
        "fork": node("parallel", branches={"l": "left", "r": "right"}),
        "left": call("meet", side="$.inputs.left"),
        "right": each("child"),
        "child": node("subflow", {"side": "$.item"}, flow="inner@v1"),
    }
    inner = flow({"deep": call("meet", side="$.inputs.side")})
    runtime.run(write_bundle(nodes, subflows={"inner": inner}), {"left": "L", "items": ["R"]})

    steps = {step.step_id: step for step in recorded().steps()}

    def path(step):
        return [*path(steps[step.parent_id]), step.name] if step.parent_id else []

    assert {step.input["side"]: path(step)[:-1] for step in named("meet@v1")} == {
        "L": ["fork", "left"],
        "R": ["fork", "right", "child", "deep"],
    }


@every_engine
def test_concurrent_items_are_never_mixed_up(runtime, engine):
    everyone = threading.Barrier(4)

    @runtime.tool("meet")
    def meet(value):
        everyone.wait(20)
        with acp.step("observe", name=f"saw {value}"):
            return {"value": value}

    nodes = {"all": each("one", concurrency=4), "one": call("meet", value="$.item")}
    runtime.run(write_bundle(nodes), {"items": list("abcd")})

    (fan_out,) = recorded().tree()[0].children
    items = [step for step in fan_out.children if step.name == "one"]
    assert sorted(item.output["value"] for item in items) == list("abcd")
    if "binary" in engine:
        calls = [step for step in fan_out.children if step.phase == "tool"]
        assert [item.input for item in items] == [{}] * 4
        unpaired = fan_out.metadata["unpaired_events"]
        assert sorted(event["inputs"]["value"] for event in unpaired) == list("abcd")
    else:
        calls = [item.children[0] for item in items]
        assert all(i.input == i.output == i.children[0].input for i in items)
        assert [item.metadata["item_index"] for item in items] == [1, 2, 3, 4]
    assert len(calls) == 4
    for step in calls:
        assert step.input == step.output
        assert [child.name for child in step.children] == [f"saw {step.input['value']}"]
