"""The examples of the SDK's documentation, and the rest of its API, on both engines."""

import dataclasses
import inspect
import pickle
import uuid
from pathlib import Path

import pytest
from bundles import call, node, write_bundle

import agent_runtime
from agent_runtime import (
    FileInput,
    MissingAPIKeyError,
    PriorOutputs,
    RunError,
    Runtime,
    TraceEvent,
)

QUOTE = Path(__file__).resolve().parents[2] / "examples" / "quote.agent"


def test_quick_start(engine, capsys):
    rt = Runtime(**engine)
    received = []

    @rt.tool("pricing.get_quote", version="v1")
    def get_quote(sku: str, quantity: int) -> dict:
        received.append((sku, quantity))
        return {"unit_price": 9.99, "currency": "USD"}

    try:
        output = rt.run(QUOTE, inputs={"sku": "ABC-1", "quantity": 10})
        print(output)
    except RunError as e:
        print(f"Flow failed: {e} (run_id={e.run_id})")

    assert output == {"unit_price": 9.99, "currency": "USD", "offer_price": 9.99}
    assert capsys.readouterr().out == f"{output}\n"
    assert received == [("ABC-1", 10), ("ABC-1", 100)]


@pytest.mark.anyio
async def test_plain_and_async_tools_under_arun(engine):
    rt = Runtime(**engine)

    @rt.tool("supplier_api.get_price", version="v1")
    def get_price(item_code: str) -> dict:
        return {"price": 42.0}

    @rt.tool("data.fetch_record", version="v1")
    async def fetch_record(record_id: str) -> dict:
        return {"id": record_id}

    nodes = {
        "price": call("supplier_api.get_price", item_code="$.inputs.query"),
        "record": call("data.fetch_record", record_id="$.price.output.price"),
    }
    write_bundle(nodes, list(nodes), path="bundle.agent")

    result = await rt.arun("./bundle.agent", inputs={"query": "hello"})

    assert result == {"result": {"id": "42"}}
    assert get_price("x") == {"price": 42.0}


def test_validate(runtime):
    assert runtime.validate(QUOTE) is None
    with pytest.raises(RuntimeError, match="ghost"):
        runtime.validate(write_bundle({"a": call("echo")}, ["a", "ghost"]))


def test_file_inputs(runtime, model_server):
    Path("invoice.pdf").write_bytes(b"%PDF-1.7")
    ask = node("prompt", {"document": "$.inputs.document"}, model="claude", user="{{ document }}")
    write_bundle({"ask": ask}, path="ocr_bundle.agent")
    model_server.play([{"text": "Total: 4"}])

    output = runtime.run("./ocr_bundle.agent", inputs={"document": FileInput("./invoice.pdf")})

    assert output == {"result": {"text": "Total: 4"}}
    text, document = model_server.requests[0][2]["messages"][0]["content"]
    assert (text["text"], document["source"]["data"]) == ("invoice.pdf", "JVBERi0xLjc=")
    assert FileInput("./invoice.pdf").path == Path.cwd().resolve() / "invoice.pdf"


def test_streaming_events(runtime, capsys):
    def on_event(event: TraceEvent) -> None:
        print(f"[{event.event}] node={event.node} duration={event.duration_ms}ms")

    write_bundle({"a": call("echo")}, path="bundle.agent")
    runtime.run("./bundle.agent", inputs={}, on_event=on_event)

    assert [line.partition(" duration=")[0] for line in capsys.readouterr().out.splitlines()] == [
        "[flow_start] node=",
        "[node_start] node=a",
        "[tool_start] node=a",
        "[tool_done] node=a",
        "[node_done] node=a",
        "[flow_done] node=",
    ]


def test_debugging_a_failure(runtime, capsys):
    runtime.tool("divide")(lambda: {"x": 1 / 0})
    write_bundle({"a": call("divide")}, path="bundle.agent")
    trace: list[TraceEvent] = []

    with pytest.raises(RunError) as caught:
        try:
            runtime.run("./bundle.agent", inputs={}, on_event=trace.append)
        except RunError:
            failed = [ev for ev in trace if ev.error]
            for ev in failed:
                print(f"node={ev.node} error={ev.error}")
            raise

    first = capsys.readouterr().out.splitlines()[0]
    assert first.startswith("node=a error=") and first.endswith("division by zero")
    assert uuid.UUID(caught.value.run_id).version == 4


def test_a_skipped_node_is_done_with_its_error(runtime):
    runtime.tool("divide")(lambda: {"x": 1 / 0})
    trace = []
    runtime.run(
        write_bundle({"a": call("divide", "skip"), "b": call("echo")}, ["a", "b"]),
        None,
        trace.append,
    )

    skipped, after = [event for event in trace if event.event == "node_done"]
    assert skipped.error.endswith("division by zero")
    assert (skipped.attempt, skipped.max_retries, skipped.output) == (1, 0, {})
    assert (after.error, after.attempt) == ("", 0)


def test_binary_resolution(monkeypatch, go_binary):
    def has_span_ids(runtime):
        trace = []
        runtime.run(write_bundle({"a": node("parallel", branches={})}), on_event=trace.append)
        return bool(trace[0].span_id)

    assert has_span_ids(Runtime())
    assert has_span_ids(Runtime(isolated=True))
    monkeypatch.setenv("AGENT_RUNTIME_BIN", go_binary)
    assert not has_span_ids(Runtime())
    assert not has_span_ids(Runtime(isolated=True))
    monkeypatch.setenv("AGENT_RUNTIME_BIN", "/no/such/engine")
    assert not has_span_ids(Runtime(binary=Path(go_binary)))


def test_a_frozen_program_looks_on_path(monkeypatch, go_binary, tmp_path):
    monkeypatch.setattr("sys.frozen", True, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="PATH"):
        Runtime(isolated=True)
    Path("agent-runtime").symlink_to(go_binary)
    assert Runtime(isolated=True).validate(QUOTE) is None


@pytest.mark.parametrize("method", ["run", "validate"])
def test_a_missing_binary_names_the_remedy(method):
    runtime = Runtime("/no/such/engine")
    with pytest.raises(FileNotFoundError, match=r"/no/such/engine.*AGENT_RUNTIME_BIN"):
        getattr(runtime, method)(QUOTE)


@pytest.mark.parametrize("value", [{1, 2}, float("nan"), [FileInput("x")], {(1,): 2}])
def test_inputs_that_are_not_json_are_refused(runtime, value):
    with pytest.raises(TypeError, match="bad"):
        runtime.run(QUOTE, {"bad": value})


def test_the_public_names():
    names = ["FileInput", "MissingAPIKeyError", "PriorOutputs", "RunError", "Runtime", "TraceEvent"]
    ours = ["Question", "RunPaused", "ask", "idempotency_key"]
    assert sorted(agent_runtime.__all__) == sorted(names + ours)
    positional = (
        "self bundle inputs on_event start_at stop_after seed_outputs prior_outputs advisory_inputs"
    )
    for method in (Runtime.run, Runtime.arun):
        assert list(inspect.signature(method).parameters)[:9] == positional.split()
    assert PriorOutputs().banked is not PriorOutputs().banked


def test_trace_event_from_json():
    line = b'{"event":"node_done","ts":5,"type":"map","run_id":"r","condition":"c","output":null}'
    assert TraceEvent.from_json(line) == TraceEvent("node_done", 5, node_type="map")
    assert TraceEvent.from_json("{}") == TraceEvent("", 0)
    names = [field.name for field in dataclasses.fields(TraceEvent)]
    assert names[:6] == ["event", "ts", "flow", "bundle", "node", "node_type"]


def test_errors_survive_pickling():
    run_error = pickle.loads(pickle.dumps(RunError("failed", "r1")))
    key_error = pickle.loads(pickle.dumps(MissingAPIKeyError(["B", "A"], "detail")))

    assert (str(run_error), run_error.run_id) == ("failed", "r1")
    assert not isinstance(run_error, RuntimeError)
    assert str(key_error) == "Missing API key(s): A, B\n\ndetail"
    assert key_error.missing_keys == ["B", "A"]
