"""Whatever users stored with an earlier release opens whole. Never rewrite stored/."""

import datetime
import json
import shutil
import sys
from pathlib import Path

import pytest
from receiver import ClosedPort
from recorded import cli, run_command

import acp
import tracebus
from agent_runtime import PriorOutputs, Runtime, ask, idempotency_key
from tracebus.runs import walk

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(path.name for path in HERE.glob("stored/format-*")))
def stored(request):
    return HERE / "stored" / request.param


@pytest.fixture
def agent(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    import promised_agent

    return promised_agent


def load(folder):
    (path,) = folder.iterdir()
    return tracebus.load_run(path)


def test_a_finished_run_opens_whole(stored):
    run = load(stored / "finished")
    steps = [step for step, _ in walk(run.tree())]
    assert [(step.parent_id, step.phase, step.name, step.status) for step in steps] == [
        (None, "act", "plan", "success"),
        (1, "retry", "check", "retry"),
        (1, "tool", "check", "success"),
        (1, "reason", "ask", "success"),
        (1, "tool", "page", "success"),
        (1, "tool", "missing", "failure"),
        (None, "act", "test", "success"),
        (7, "act", "greet", "success"),
        (8, "reason", "openai/m", "success"),
        (7, "act", "shout", "success"),
        (10, "tool", "shout@v1", "success"),
    ]
    _, _, check, ask, page, missing, *_ = steps
    assert (run.status, run.step_count, run.unreadable_lines) == ("success", 11, [])
    assert (run.usage, run.meta["tags"]) == (tracebus.Usage(16, 7), ["a"])
    assert check.input == {"sku": "A-1", "api_key": "[masked]"}
    assert (ask.output, run.memory(ask.snapshot_id)) == ({"text": "Hello"}, {"checked": "A-1"})
    assert (page.output["body"], str(missing.error)) == ("x" * 2**20, "KeyError: 'id'")
    cli("analyze", run.path)


def test_a_finished_run_replays(stored, agent):
    calls, run = [], load(stored / "finished")
    with acp.replay(run) as replay:
        stock, chunks, page, greeting = agent.agent(calls)
    assert stock == agent.Stock(3, datetime.date(2026, 1, 2), (b"\x01", {7}))
    assert [chunk["choices"][0]["delta"]["content"] for chunk in chunks] == ["Hel", "lo"]
    assert (len(page["body"]), greeting) == (2**20, {"result": {"text": "HELLO WORLD"}})
    assert calls == replay.unused == []
    cli("diff", run.path, replay.path)


def test_a_killed_run_shows_where_it_was(stored):
    (stuck,) = load(stored / "killed").tree()
    assert (stuck.name, stuck.duration_ms) == ("stuck", None)
    assert [(child.name, child.output) for child in stuck.children] == [("done", 0)]


def test_a_checkpoint_resumes(stored, agent, model_server):
    calls, checkpoint = [], shutil.copy(stored / "checkpoint.json", ".")
    result = agent.make_runtime(calls, model_server.environment()).run(
        agent.BUNDLE, resume=checkpoint
    )
    assert result == {"result": {"text": "HELLO WORLD"}}
    assert (calls, model_server.requests) == (["hello world"], [])


def test_a_pool_is_reused_in_python_and_by_the_command(stored, agent, model_server):
    pool = PriorOutputs(json.loads((stored / "pool.json").read_text())["entries"])
    runtime = agent.make_runtime([], model_server.environment())
    result = runtime.run(agent.BUNDLE, {"name": "world"}, prior_outputs=pool)
    assert result == {"result": {"text": "HELLO WORLD"}}
    command = [
        Path(sys.executable).with_name("agent-runtime"),
        "run",
        agent.BUNDLE,
        "--to",
        "greet",
    ]
    command += [
        "--tool",
        "shout@v1",
        "--input",
        "name=world",
        "--prior-outputs",
        stored / "pool.json",
    ]
    assert "hello world" in run_command(command, env=model_server.environment()).stdout
    assert model_server.requests == []


def test_calls_that_were_stored_without_identities_replay(monkeypatch, caplog):
    monkeypatch.syspath_prepend(HERE)
    import promised_calls

    run, live = load(HERE / "stored/first-calls"), promised_calls.agent()
    promised_calls.ran.clear()
    caplog.clear()  # After an earlier test's run, the live calls warn that they are in none.
    with acp.replay(run) as replay:
        assert promised_calls.agent() == live
    assert promised_calls.ran == replay.unused == caplog.records == []


def test_calls_that_an_instrumented_client_stored_as_objects_replay(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    import promised_clients

    with ClosedPort() as port, acp.replay(load(HERE / "stored/first-clients"), strict=True):
        texts = promised_clients.agent(f"http://{port.address}")
    assert texts == [f"Answer number {number}" for number in range(5)]


def test_a_run_that_the_first_rules_masked_replays(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    import promised_masking

    live = promised_masking.agent()
    promised_masking.ran.clear()
    with acp.replay(load(HERE / "stored/first-masking"), strict=True):
        assert promised_masking.agent() == live
    assert promised_masking.ran == []


@pytest.mark.parametrize("stored_as", ["chat-1", "chat-2"])
def test_a_long_chat_opens_replays_and_compares_in_either_format(monkeypatch, stored_as):
    monkeypatch.syspath_prepend(HERE)
    import promised_chat

    run = load(HERE / "stored" / stored_as)
    with tracebus.session() as today:
        history = promised_chat.agent()
    *_, last = run.steps()
    assert run.meta["format_version"] == int(stored_as[-1])
    assert last.input == {
        "system": promised_chat.MANUAL,
        "messages": history[:-1],
        "tools": promised_chat.TOOLS,
    }
    assert run.memory("snap_012") == {"history": history}

    promised_chat.ran.clear()
    with tracebus.replay(run, strict=True):
        assert promised_chat.agent() == history
    assert promised_chat.ran == []
    cli("diff", run.path, today.path)


def test_a_paused_flow_goes_on_from_its_journal():
    shutil.copytree(HERE / "stored/paused-flow", ".", dirs_exist_ok=True)
    runtime, keys = Runtime(), []

    @runtime.tool("pay")
    def pay(n: int):
        keys.append(idempotency_key())
        return {"n": n, "approved": ask("Pay?")}

    result = runtime.run("pay.agent", resume="state.json", answers={"all/2/pay": True})
    assert result["result"]["items"] == [{"n": 1}, {"n": 2, "approved": True}, {"n": 3}]
    assert keys == [Path("key.txt").read_text()]
