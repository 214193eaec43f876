"""What an author of bundles relies on: warnings, the chart, schemas, MCP, and a true trace."""

import contextvars
import subprocess
import sys
import threading
from pathlib import Path

import anyio
import pytest
from bundles import call, each, flow, node, write_bundle

import tracebus
from agent_runtime import RunError, Runtime
from agent_runtime._tools import Toolbox
from tracebus.analysis import Subject, diff_runs

KIND = {"type": "object", "properties": {"kind": {"enum": ["refund", "other"]}}}
SERVER = '''
import sys
try:
    from mcp.server.mcpserver import MCPServer
except ImportError:
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer("shop", log_level="CRITICAL")

@server.tool()
def total(quantity: int, gift: bool) -> dict[str, int]:
    """Price an order."""
    return {"total": 100 // quantity + gift}

server.run()
'''


def routed(value="refund", key="kind", goto="pay", steps=("ask", "route"), **more):
    branches = [{"when": {"field": "kind", "op": "eq", "value": value}, "goto": goto}]
    nodes = {
        "ask": node("prompt", output_schema=KIND, model="m", user="Hi."),
        "route": node("router", {"kind": f"$.ask.output.{key}"}, branches=branches),
        "pay": call("echo"),
    }
    return write_bundle(nodes | more, list(steps))


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"forgotten": call("echo")}, "nodes.forgotten: nothing leads to it"),
        ({"value": "Refund"}, 'is never "Refund", but one of ["refund","other"]'),
        ({"key": "knd"}, "has no key 'knd'. Did you mean 'kind'?"),
    ],
)
def test_a_warning_fails_strict_validation(change, warning, caplog, executable):
    Runtime().validate(routed(), strict=True)
    bundle = routed(**change)
    Runtime().validate(bundle)
    assert warning in caplog.text
    with pytest.raises(RuntimeError, match="1 validation error"):
        Runtime().validate(bundle, strict=True)
    done = subprocess.run(
        [executable, "validate", "--strict", bundle], capture_output=True, text=True
    )
    assert (done.returncode, warning in done.stderr) == (1, True)


def test_a_goto_that_leads_nowhere_is_not_valid_but_fails_only_a_run_that_takes_it(bundled):
    branches = [
        {"when": {"field": "n", "op": "exists"}, "goto": "lost"},
        {"default": True, "goto": "b"},
    ]
    nodes = {"a": node("router", {"n": "$.inputs.n"}, branches=branches), "b": call("echo")}
    assert bundled.run(write_bundle(nodes, path="lost.agent"), {"n": None}) == {"result": {}}
    with pytest.raises(RuntimeError, match=r"goto: node 'pya' not found.*Did you mean 'pay'"):
        Runtime().validate(routed(goto="pya"))


def test_the_chart_has_every_way_and_keeps_names_as_text(executable):
    nodes = {"all": each("end"), "end": node("subflow", flow="inner@v1"), 'a"]<b': call("echo")}
    inner = {"inner": flow({"last": call("echo")})}
    bundle = write_bundle(nodes, ["all", 'a"]<b'], subflows=inner)
    assert subprocess.check_output([executable, "graph", bundle], text=True).splitlines() == [
        "flowchart TD",
        '  subgraph flow1["main@v1"]',
        '    n1[/"all<br>map"/]',
        '    n2[["end<br>subflow"]]',
        '    n3["a#34;#93;#60;b<br>echo@v1"]',
        "  end",
        '  subgraph flow2["inner@v1"]',
        '    n4["last<br>echo@v1"]',
        "  end",
        "  start((start)) --> n1",
        '  n1 -.->|"each of #36;.inputs.items"| n2',
        "  n1 --> n3",
        "  n2 -.-> n4",
    ]


def test_stopping_inside_a_map_is_refused_before_the_run(runtime):
    events = []
    bundle = write_bundle({"all": each("one"), "one": call("echo")})
    with pytest.raises(RuntimeError, match="Stop after 'all'"):
        runtime.run(bundle, {"items": [1]}, events.append, stop_after="one")
    assert events == []


def test_a_schema_describes_a_tool_and_converts_its_arguments(bundled, model_server):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}, "s": {"type": "string"}}}
    bundled.tool("echo", schema=schema, description="Echo.")(lambda **args: args)
    nodes = {
        "ask": node("prompt", model="m", user="Hi.", tools=["echo@v1"]),
        "echo": call("echo", n="$.inputs.n", s="$.inputs.n"),
    }
    model_server.play([{"text": "Ok"}])
    assert bundled.run(write_bundle(nodes, list(nodes)), {"n": 8}) == {"result": {"n": 8, "s": "8"}}
    offer = model_server.requests[0][2]["tools"][0]
    assert (offer["description"], offer["input_schema"]) == ("Echo.", schema)


def test_the_tools_of_an_mcp_server(bundled, model_server):
    Path("shop.py").write_text(SERVER)
    assert bundled.mcp_tools([sys.executable, "shop.py"], prefix="shop.") == ["shop.total@v1"]
    nodes = {
        "ask": node("prompt", model="m", user="Hi.", tools=["shop.total@v1"]),
        "price": call("shop.total", quantity="$.inputs.n", gift="$.inputs.gift"),
    }
    bundle = write_bundle(nodes, list(nodes))
    model_server.play([{"text": "Ok"}] * 4)
    try:
        assert bundled.run(bundle, {"n": 4, "gift": True}) == {"result": {"total": 26}}
        on_trio = anyio.run(bundled.arun, bundle, {"n": 5, "gift": False}, backend="trio")
        assert on_trio == {"result": {"total": 20}}
        with pytest.raises(RunError, match="Error executing tool total"):
            bundled.run(bundle, {"n": 0, "gift": True})
    finally:
        bundled.close()
    offer = model_server.requests[0][2]["tools"][0]
    assert (offer["description"], offer["input_schema"]["required"]) == (
        "Price an order.",
        ["quantity", "gift"],
    )
    with pytest.raises(RunError, match="is closed"):
        bundled.run(bundle, {"n": 4, "gift": True})
    with pytest.raises(RuntimeError, match="Cannot connect to the MCP server"):
        bundled.mcp_tools([sys.executable, "-c", "pass"])


def refund(amount: int, urgent: bool):
    return {"paid": amount}


def refunds(runtime, tool=refund):
    runtime.tool("pay.refund")(tool)
    nodes = {"all": each("pay"), "pay": call("pay.refund", amount="$.item", urgent="$.inputs.u")}
    return runtime.run(write_bundle(nodes), {"items": [8, 9], "u": True})


def test_the_trace_has_what_the_tool_got_and_checks_take_a_bare_name(runtime):
    with tracebus.session() as run:
        refunds(runtime)
    calls = [step for step in tracebus.load_run(run.path).steps() if step.phase == "tool"]
    assert calls[0].input == {"amount": 8, "urgent": True}

    subject = Subject(tracebus.load_run(run.path))
    assert "found #" in subject.tool_not_called("pay.refund")
    assert subject.tool_not_called("pay") is subject.tool_not_called("pay.refund@v2") is None
    assert subject.tool_called("pay.refund", 2) is None
    assert subject.tool_called_with("pay.refund", {"amount": 9}) is None
    assert subject.tool_order(["pay.refund", "pay.refund@v1"]) is None


def test_a_recording_of_unconverted_arguments_still_replays(bundled, monkeypatch):
    with monkeypatch.context() as patch, tracebus.session() as run:
        patch.setattr(Toolbox, "arguments_for", lambda self, ref, args, span_id: args)
        result = refunds(bundled)
    assert '"amount":"8"' in (run.path / "steps.jsonl").read_text()
    with tracebus.replay(run.path, strict=True) as replay:
        assert refunds(bundled) == result
    assert diff_runs(tracebus.load_run(run.path), tracebus.load_run(replay.path)).same


def test_a_replay_s_stand_in_for_a_tool_needs_no_annotations(bundled):
    with tracebus.session() as run:
        result = refunds(bundled)
    with tracebus.replay(run.path, strict=True) as replay:
        assert refunds(bundled, lambda **arguments: pytest.fail("the tool ran")) == result
    assert diff_runs(tracebus.load_run(run.path), tracebus.load_run(replay.path)).same


def test_show_tells_a_map_s_items_apart(bundled):
    refunds(bundled)
    shown = subprocess.check_output([Path(sys.executable).with_name("tracebus"), "show"], text=True)
    assert "pay[1]" in shown
    assert "pay[2]" in shown


@pytest.mark.anyio
async def test_plain_tools_in_turn_share_a_thread_and_leave_the_loop_free(bundled):
    who, threads, loop_ran = contextvars.ContextVar("who"), [], threading.Event()

    async def later(n):
        await anyio.sleep(0)
        return {"n": n}

    @bundled.tool("step")
    def step(n: int):
        threads.append(threading.get_ident())
        assert who.get() == "caller"
        who.set("tool")
        assert loop_ran.wait(20)
        return later(n) if n == 3 else {"n": n}

    async def meanwhile():
        while not threads:
            await anyio.sleep(0.001)
        loop_ran.set()

    who.set("caller")
    bundle = write_bundle({"all": each("one"), "one": call("step", n="$.item")})
    async with anyio.create_task_group() as group:
        group.start_soon(meanwhile)
        result = await bundled.arun(bundle, {"items": [1, 2, 3, 4]})
    assert result == {"result": {"items": [{"n": n} for n in (1, 2, 3, 4)]}}
    assert len(set(threads[:3])) == 1
    assert threading.get_ident() not in threads


@pytest.mark.anyio
async def test_a_map_in_turn_stops_at_a_timeout(bundled):
    calls = []
    bundled.tool("step")(lambda n: calls.append(n) or {})
    bundle = write_bundle({"all": each("one"), "one": call("step", n="$.item")})
    with pytest.raises(TimeoutError):
        await bundled.arun(bundle, {"items": [0] * 300_000}, timeout=0.3)
    made = len(calls)
    await anyio.sleep(0.05)
    assert len(calls) <= made + 1
    [run] = [tracebus.load_run(path) for path in Path("traces").iterdir()]
    assert {step.status for step in run.steps()} <= {"success", "cancelled", "failure"}
