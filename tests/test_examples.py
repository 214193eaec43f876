"""The example agents, run as their users run them."""

import asyncio
import importlib.util
import json
import random
import sys
from pathlib import Path

import openai
import pytest
from model_server import ModelServer
from recorded import cli, only_folder, run_command

import acp
import tracebus
from tracebus.analysis import diff_runs

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
SUPPORT_AGENT = [sys.executable, EXAMPLES / "support_agent.py"]
QUESTION = "Can we fill the open orders for A-1?"
ANSWER = "Not yet: order 40 at 9.99 USD."


@pytest.mark.parametrize("engine", ["bundled", "go"])
def test_the_demo_is_one_tree(engine, request):
    env = {"AGENT_RUNTIME_BIN": request.getfixturevalue("go_binary")} if engine == "go" else {}
    done = run_command([sys.executable, EXAMPLES / "quote_agent.py"], env=env)
    assert done.stderr == "" and done.stdout.count("live: ") == 14

    def outline(steps):
        return [(s["phase"], s["name"], *outline(s["children"])) for s in steps]

    priced = ("tool", "pricing.get_quote@v1", ("observe", "read price list"))
    tools = [("tool", "check_stock"), ("retry", "find_supplier"), ("tool", "find_supplier")]
    nodes = [("act", "get_quote", priced), ("act", "check_price"), ("act", "bulk_offer", priced)]
    assert outline(json.loads(cli("show", "--json").stdout)["steps"]) == [
        ("reason", "ask_model"),
        ("act", "gather facts", *tools),
        ("act", "quote", *nodes),
        ("reason", "ask_model"),
    ]
    assert "never-reaches" not in only_folder().everything()
    assert len(only_folder().memory("snap_002")) == 3


@pytest.fixture(scope="module")
def support_run(tmp_path_factory):
    """The run's folder, and the address of the model server, which has stopped since."""
    traces = tmp_path_factory.mktemp("traces")
    names = ("check_stock", "count_open_orders")
    calls = [{"id": name, "name": name, "args": {"sku": "A-1"}} for name in names]
    with ModelServer([{"tool_calls": calls}, {"text": ANSWER}]) as server:
        env = server.environment(["openai"]) | {"TRACEBUS_DIR": str(traces)}
        assert run_command(SUPPORT_AGENT, env=env).stdout == ANSWER + "\n"
    return only_folder(traces).path, server.base_urls()


class ShuffledLoop(asyncio.SelectorEventLoop):
    """Runs the callbacks that are ready in a random order."""

    def __init__(self, seed):
        super().__init__()
        self.chance = random.Random(seed)

    def _run_once(self):
        ready = [self._ready.popleft() for _ in range(len(self._ready))]
        self._ready.extend(self.chance.sample(ready, len(ready)))
        super()._run_once()


@pytest.fixture
def agent(support_run, monkeypatch):
    """The example's module, with tool bodies that fail if they run."""
    spec = importlib.util.spec_from_file_location("support_agent", SUPPORT_AGENT[1])
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)

    async def must_not_run(sku):
        raise SystemExit("a tool's body ran")

    for tool in module.TOOLS.values():
        tool.__wrapped__.__code__ = must_not_run.__code__
    module.rt.tool("pricing.get_quote")(must_not_run)
    url = support_run[1]["OPENAI_BASE_URL"]
    module.client = acp.instrument(openai.AsyncOpenAI(base_url=url, api_key="dummy"))
    yield module
    asyncio.run(module.client.close())


def ask(agent, question=QUESTION, seed=0):
    with asyncio.Runner(loop_factory=lambda: ShuffledLoop(seed)) as runner:
        return runner.run(agent.answer(agent.client, question))


def test_the_support_agent_replays_a_hundred_times_under_shuffled_scheduling(support_run, agent):
    origin = tracebus.load_run(support_run[0])
    for seed in range(100):
        with acp.replay(origin) as replay:
            assert ask(agent, seed=seed) == ANSWER
        assert replay.unused == [] and diff_runs(origin, tracebus.load_run(replay.path)).same


def test_a_changed_prompt_points_at_the_changed_words(support_run, agent):
    agent.SYSTEM = agent.SYSTEM.replace("short", "cheerful")
    with pytest.raises(acp.ReplayDivergence) as raised, acp.replay(support_run[0]):
        ask(agent)
    (line,) = [line for line in str(raised.value).splitlines() if line.startswith("  ")]
    assert "messages[0].content" in line and "short" in line and "cheerful" in line
    assert "purchasing" not in line


def test_a_fork_takes_the_other_branch(support_run, agent):
    with acp.replay(support_run[0], overrides={2: agent.Stock("A-1", 99)}):
        assert ask(agent) == "A-1 is in stock."


def test_the_unchanged_program_replays_without_a_key(support_run):
    path, urls = support_run
    assert cli("replay", path, "--", *SUPPORT_AGENT, env=urls).stdout == ANSWER + "\n"
    cli("diff", path, only_folder().path)
