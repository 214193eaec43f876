"""The official `ecp` command, against agents over both transports."""

import contextlib
import shlex
import sys
from pathlib import Path

import environments
import pytest
import yaml
from ecp_clients import evaluate, evaluator, installed, listening
from recorded import folders

HERE = Path(__file__).parent
DEMO = HERE.parents[1] / "examples" / "async_python_demo"
FRAMEWORKS = ["crewai", "langchain", "llama_index", "pydantic_ai"]

pytestmark = pytest.mark.timeout(400)
both_transports = pytest.mark.parametrize("transport", ["stdio", "http"])


@contextlib.contextmanager
def target_of(transport, command, env=None):
    command = list(map(str, command))
    if transport == "stdio":
        yield shlex.join(command)
    else:
        with listening([*command, "--http", "0"], env) as child:
            yield child.url


def passes(target, manifest, env=None):
    evaluator("conformance", "-t", target, env=env)
    report = evaluate(manifest | {"target": target}, env=env)
    graders = [s["graders"] for scenario in manifest["scenarios"] for s in scenario["steps"]]
    assert report["passed"] == report["total"] == sum(map(len, graders))


def one_step(text, output, tool=None, arguments=None, **root):
    graders = [{"type": "text_match", "condition": "equals", "value": output}]
    if tool:
        graders.append({"type": "tool_usage", "tool_name": tool, "arguments": arguments})
    scenario = {"name": "one", "steps": [{"input": text, "graders": graders}]}
    return {"manifest_version": "v1", "name": "test", "scenarios": [scenario], **root}


MANIFESTS = {
    "echo": one_step("é", "Echo: é", "echo", {"text": "é"}),
    "async_echo": one_step("hi", "Processed: hi"),
    "loud": one_step("hi", "Heard: hi"),
    "bundle": one_step(
        "A-1", "EUR", "pricing.get_quote", {"sku": "A-1"}, require_capabilities=True
    ),
}
MANIFESTS["loud"]["scenarios"][0]["steps"] *= 3


@both_transports
@pytest.mark.parametrize("name", MANIFESTS)
def test_agent(name, transport):
    with target_of(transport, [sys.executable, HERE / "agents" / f"{name}.py"]) as target:
        passes(target, MANIFESTS[name])


@both_transports
def test_async_demo_leaves_a_folder_for_each_scenario(transport):
    env = {"TRACEBUS_DIR": "traces"}
    with target_of(transport, [sys.executable, DEMO / "agent.py"], env) as target:
        passes(target, yaml.safe_load((DEMO / "manifest.yaml").read_bytes()), env)
    assert [[name.removeprefix("agent/") for name in run.column("name")] for run in folders()] == [
        ["initialize", "step", "reset"],
        ["initialize", "check_stock", "check_stock", "step", "step"],
        ["initialize", "step"],
    ]


def test_the_evaluator_fails_a_wrong_call():
    target = shlex.join([sys.executable, str(HERE / "agents" / "echo.py")])
    report = evaluate(one_step("a", "Echo: a", "echo", {"text": "b"}, target=target), exit_code=2)
    assert (report["passed"], report["total"]) == (1, 2)


@pytest.mark.frameworks
@both_transports
@pytest.mark.parametrize("name", FRAMEWORKS)
def test_framework(name, transport, model_server):
    arguments, answer = {"a": 15, "b": 8}, "The answer is 120."
    call = {"id": "c1", "name": "multiply", "args": arguments}
    model_server.play([{"tool_calls": [call]}, {"text": answer}] * 2)
    env = environments.OFFLINE | model_server.environment(["openai"])
    command = [installed("frameworks"), HERE / "agents" / f"{name}_agent.py"]
    manifest = one_step("15 times 8?", answer, "multiply", arguments, require_capabilities=True)
    with target_of(transport, command, env) as target:
        passes(target, manifest, env)
