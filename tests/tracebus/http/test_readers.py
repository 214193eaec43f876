"""What prices, `diff` and OTLP make of replies that came over the wire."""

from pathlib import Path

import httpx2
import pytest
from receiver import Answer, Receiver
from recorded import cli, run_program
from wire_server import completion, completion_events, event_stream, json_reply

import tracebus
from tracebus.analysis import diff_runs, total_cost
from tracebus.sinks import OTLPSink
from tracebus.testing import expect

MESSAGES = [{"role": "user", "content": "Hi"}]
CHAT = "/v1/chat/completions", {"model": "asked", "messages": MESSAGES}
CLAUDE = "/v1/messages", {"model": "asked", "messages": MESSAGES, "max_tokens": 9}
RESPONSES = "/v1/responses", {"model": "asked", "instructions": "Be brief.", "input": "Hi"}
MILLION = {"prompt_tokens": 1_000_000, "completion_tokens": 0}


@pytest.fixture
def ask(server, instrumented):
    def ask(request, reply, **options):
        path, body = request
        server.play(json_reply(reply) if isinstance(reply, dict) else reply)
        with tracebus.session(**options) as run:
            httpx2.post(server.url + path, json=body)
        return tracebus.load_run(run.path)

    return ask


def cost(run):
    return str(total_cost(run.steps()))


def chat(model, **more):
    return completion("Hello") | {"model": model, "usage": MILLION, **more}


def message(**usage):
    counts = {"input_tokens": 0, "output_tokens": 0, **usage}
    return {"type": "message", "model": "claude-sonnet-4-5", "content": [], "usage": counts}


def response(*output, **more):
    usage = {"input_tokens": 5, "output_tokens": 2}
    return {"object": "response", "model": "gpt-4o", "output": output, "usage": usage, **more}


@pytest.mark.parametrize(
    ("sent", "reply", "price"),
    [
        (CHAT, chat("gpt-4o"), "$2.50"),  # A gateway on this machine is no local model.
        (CHAT, chat("gpt-4o", service_tier="priority"), "$4.25"),
        (CHAT, chat("deepseek-r1:8b"), "$0.00"),
        (CHAT, chat("deepseek/deepseek-r1:free"), "$0.00"),
        (CHAT, chat("our-own"), "unknown"),
        (CLAUDE, message(server_tool_use={"web_search_requests": 10}), "$0.10"),
        (
            CLAUDE,
            message(
                cache_creation_input_tokens=100_000,
                cache_creation={"ephemeral_1h_input_tokens": 100_000},
            ),
            "$0.60",
        ),
    ],
)
def test_the_price_of_a_reply(ask, sent, reply, price):
    assert cost(ask(sent, reply)) == price


def test_a_stream_that_ends_early_costs_at_least_so_much_and_passes_no_budget(ask):
    start = b'data: {"type": "message_start", "message": %b}\n\n'
    head = httpx2.Response(200, json=message(input_tokens=100_000)).content
    run = ask(CLAUDE, event_stream([start % head]))
    assert cost(run) == "at least $0.30"
    with pytest.raises(AssertionError):
        expect(run).max_cost(100)
    assert "at least" not in cost(ask(CHAT, event_stream(completion_events(["whole"]))))


def test_own_prices_win_however_their_file_was_saved(ask, monkeypatch):
    runs = [ask(CHAT, chat(model)) for model in ("our-own", "gpt-4o")]
    Path("prices.yaml").write_text(
        '\ufeffOur-Own: {Input: 7, output: 0}\r\n\r\n"gpt-*": {input: 1, output: 1}\r\n', "utf-8"
    )
    monkeypatch.setenv("TRACEBUS_PRICES", str(Path("prices.yaml").resolve()))
    assert [*map(cost, runs)] == ["$7.00", "$1.00"]
    Path("prices.yaml").write_text("our-own: {input: cheap, output: 0}")
    assert "prices.yaml:1" in cli("analyze", exit_code=2).stderr


def test_another_input_of_a_custom_tool_is_a_difference(ask):
    def run(sql, call_id):
        call = {"type": "custom_tool_call", "name": "sql", "input": sql, "call_id": call_id}
        return ask(RESPONSES, response(call))

    assert diff_runs(run("SELECT 1", "a"), run("SELECT 1", "b")).same
    assert not diff_runs(run("SELECT 1", "a"), run("DROP TABLE orders", "a")).same


def test_the_span_of_a_responses_call(ask):
    text = {"type": "message", "content": [{"type": "output_text", "text": "Hel"}]}
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    with Receiver() as receiver:
        ask(RESPONSES, response(text, **cut), sinks=[OTLPSink(receiver.url)], drain_timeout=60)
    attributes = receiver.span("chat asked").attributes
    names = ("provider.name", "request.model", "response.model")
    assert [attributes[f"gen_ai.{name}"] for name in names] == ["openai", "asked", "gpt-4o"]
    assert '"Hi"' in attributes["gen_ai.input.messages"]
    assert '"finish_reason":"length"' in attributes["gen_ai.output.messages"]


def test_a_reason_block_is_no_model_call():
    with Receiver() as receiver:
        session = tracebus.session(sinks=[OTLPSink(receiver.url)], drain_timeout=60)
        with session, tracebus.step("reason", name="plan"):
            pass
    assert receiver.span("plan").attributes["openinference.span.kind"] == "CHAIN"


def test_a_refusal_has_the_receivers_words(caplog):
    with Receiver() as receiver:
        status = b"\x12\x0equota exceeded"  # A google.rpc.Status with only its message.
        receiver.default = Answer(400, {"content-type": "application/x-protobuf"}, status)
        with tracebus.session(sinks=[OTLPSink(receiver.url)], drain_timeout=60):
            pass
    assert "quota exceeded" in caplog.text


@pytest.mark.parametrize("off", [{"OTEL_SDK_DISABLED": "True"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_only_the_bare_item_obeys_the_switches_of_opentelemetry(off):
    source = "import tracebus\nwith tracebus.session(): pass"
    with Receiver() as receiver:
        env = off | {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
        run_program(source, env=env | {"TRACEBUS_FORWARD": "otlp"})
        assert not receiver.requests
        run_program(source, env=env | {"TRACEBUS_FORWARD": f"otlp+{receiver.url}"})
        assert receiver.requests
