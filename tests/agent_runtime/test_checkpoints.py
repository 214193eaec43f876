"""Checkpoints and resuming, within an engine and across the two."""

import itertools
import json
import signal
import subprocess
import sys
from pathlib import Path

import normalise
import pytest
from bundles import call, node, write_bundle

from agent_runtime import FileInput, RunError, Runtime

KILLED_AT_THE_THIRD_STEP = """
import os, signal, sys
from agent_runtime import Runtime

runtime = Runtime()

@runtime.tool("note")
def note(step):
    print(step, flush=True)
    if step == "3" and sys.argv[1] == "first":
        os.kill(os.getpid(), signal.SIGKILL)
    return {"next": int(step) + 1}

start = {"inputs": {"step": 1}} if sys.argv[1] == "first" else {"resume": "state.json"}
print(runtime.run("test.agent", checkpoint="state.json", **start))
"""
across_engines = pytest.mark.parametrize(
    "pair", list(itertools.product(["ours", "go"], repeat=2)), ids="-".join
)


@pytest.fixture
def runtimes(pair, go_binary, model_server):
    env = model_server.environment()
    return [Runtime(go_binary if name == "go" else None, env) for name in pair]


def chain():
    nodes = {"a": call("note", step="$.inputs.step")}
    nodes |= {b: call("note", step=f"$.{a}.output.next") for a, b in itertools.pairwise("abcd")}
    return write_bundle(nodes, list(nodes))


def test_a_killed_run_resumes_without_repeating_a_finished_step():
    chain()
    first, second = (
        subprocess.run(
            [sys.executable, "-c", KILLED_AT_THE_THIRD_STEP, leg], capture_output=True, text=True
        )
        for leg in ("first", "second")
    )
    assert (first.returncode, first.stdout) == (-signal.SIGKILL, "1\n2\n3\n")
    assert second.stdout == "3\n4\n{'result': {'next': 5}}\n"


@across_engines
def test_either_engine_resumes_the_others_checkpoint(runtimes):
    Path("doc.md").write_text("text")
    nodes = {"a": call("first"), "b": call("second", name="$.inputs.doc", n="$.a.output.n")}
    bundle, (writer, reader) = write_bundle(nodes, ["a", "b"]), runtimes
    writer.tool("first")(lambda: {"n": 1})
    writer.tool("second")(lambda **_: 1 / 0)
    reader.tool("first")(lambda: 1 / 0)
    reader.tool("second")(lambda **args: args)

    with pytest.raises(RunError, match="second@v1"):
        writer.run(bundle, {"doc": FileInput("doc.md")}, checkpoint="state.json")
    Path("doc.md").unlink()

    assert reader.run(bundle, resume="state.json") == {"result": {"name": "doc.md", "n": "1"}}


@across_engines
def test_a_tool_loop_resumes_after_its_last_round(runtimes, model_server):
    calls = []
    for runtime in runtimes:
        runtime.tool("note")(lambda **args: calls.append(args) or {"ok": True})
    bundle = write_bundle({"ask": node("prompt", model="m", user="Go.", tools=["note@v1"])})
    use = {"id": "c1", "name": "note__v1", "args": {"n": 1}}
    model_server.play([{"text": "First.", "tool_calls": [use]}, {"status": 400}, {"text": "Done."}])

    with pytest.raises(RunError):
        runtimes[0].run(bundle, checkpoint="state.json")
    trace = []
    output = runtimes[1].run(bundle, on_event=trace.append, resume="state.json")

    assert (output, calls) == ({"result": {"text": "Done."}}, [{"n": 1}])
    assert [event.attempt for event in trace if event.event == "agent_iteration"] == [2]

    failed, resumed = (normalise.model_request(*request) for request in model_server.requests[1:])
    assert failed == resumed and len(resumed["messages"]) == 3


@pytest.mark.parametrize("engine", ["in-process", "isolated"], indirect=True)
@pytest.mark.anyio
async def test_a_partial_run_can_be_continued(runtime):
    runtime.tool("note")(lambda step: {"next": int(step) + 1})
    await runtime.arun(chain(), {"step": 1}, stop_after="b", checkpoint="state.json")
    stored, trace = json.loads(Path("state.json").read_text()), []

    output = await runtime.arun(chain(), on_event=trace.append, resume="state.json")

    assert (stored["visited"], stored["frontier"]) == (["a", "b"], ["c"])
    assert [event.node for event in trace if event.event == "node_start"] == ["c", "d"]
    assert output == {"result": {"next": 5}}


def test_a_checkpoint_of_another_version_is_refused(runtime):
    bundle = write_bundle({"a": call("echo")})
    runtime.run(bundle, checkpoint="state.json")
    manifest = {"entry": "main@v1", "tools_required": ["echo@v1"], "bundle_version": "2"}
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(RunError, match=r"bundle.version"):
        runtime.run(bundle, resume="state.json")


@pytest.mark.parametrize("content", [None, "", "[]", "{}", '{"run_id": "r", "visited": 3}'])
def test_what_is_no_checkpoint(bundled, content):
    if content is not None:
        Path("state.json").write_text(content)
    with pytest.raises(RuntimeError, match=r"state\.json"):
        bundled.run(write_bundle({"a": call("echo")}), resume="state.json")


def test_resume_takes_no_inputs(bundled):
    with pytest.raises(ValueError, match="Leave out inputs"):
        bundled.run("test.agent", {"x": 1}, resume="state.json")


def test_an_unwritable_checkpoint_shows_before_any_step(bundled):
    trace = []
    with pytest.raises(RunError, match=r"cannot write the checkpoint.*absent"):
        bundled.run(write_bundle({"a": call("echo")}), None, trace.append, checkpoint="absent/s")
    assert [event.event for event in trace] == ["flow_start", "flow_error"]


def test_resuming_does_not_run_past_a_stop_that_was_reached(bundled):
    bundled.tool("note")(lambda step: {"next": int(step) + 1})
    first = bundled.run(chain(), {"step": 1}, stop_after="b", checkpoint="state.json")

    again = bundled.run(chain(), stop_after="b", resume="state.json")

    assert again == first == {"a": {"next": 2}, "b": {"next": 3}}


def test_a_value_at_the_nesting_limit_survives_the_files_that_wrap_it(runtime):
    deepest = json.loads('{"k":' * 128 + "1" + "}" * 128)
    runtime.tool("deep")(lambda: deepest)
    bundle = write_bundle({"a": call("deep")})

    assert runtime.run(bundle, checkpoint="state.json") == {"result": deepest}
    assert runtime.run(bundle, resume="state.json") == {"result": deepest}
