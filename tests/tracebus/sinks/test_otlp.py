import json
import logging
import os
import random
import signal
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from receiver import HANG, RESET, Answer, ClosedPort, Receiver, attributes_of, make_certificate
from recorded import only_folder, run_program
from sample_agent import REPLY, look_up, work

import acp
import tracebus
from agent_runtime import Runtime
from tracebus.sinks import OTLPSink
from tracebus.sinks._export import ForwardingError, send_run

ROOT, CHAT = "invoke_agent tracebus", "chat gpt-4o-2024-08-06"
TREE = [
    (CHAT, "quote"),
    ("execute_tool look_up", "quote"),
    ("execute_tool reserve", "quote"),
    (ROOT, ""),
    ("quote", ROOT),
]
BUNDLE = Path(__file__).parents[3] / "examples" / "quote.agent"


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


def record(*sinks, task=work, **options):
    with acp.session(sinks=sinks, drain_timeout=60, **options) as run:
        task()
    return run


def stored_run(task=work):
    return tracebus.load_run(record(task=task).path)


def partial_success(rejected, message):
    response = ExportTraceServiceResponse()
    response.partial_success.rejected_spans = rejected
    response.partial_success.error_message = message
    return Answer(body=response.SerializeToString())


@pytest.mark.anyio
async def test_the_tree_arrives_through_429_503_a_hang_and_a_reset(receiver):
    receiver.script = [429, 503, HANG, RESET]
    async with acp.session(sinks=[OTLPSink(receiver.url, timeout=2)], drain_timeout=60) as run:
        work()

    assert sorted(set(receiver.parents())) == TREE
    assert len({span.span_id for span in receiver.spans()}) == len(TREE)
    assert len({request.body for request in receiver.requests[:5]}) == 1
    assert run.subscriptions[0].statistics() == tracebus.Statistics(6, 0, 0, 0)


def test_spans_carry_both_families_of_attributes(receiver):
    run = record(OTLPSink(receiver.url), agent_version="v3", tags=["nightly"], metadata={"a": 1})

    request = receiver.requests[0]
    assert request.path == "/v1/traces"
    assert request.headers["content-type"] == "application/x-protobuf"
    assert request.headers["content-encoding"] == "gzip"

    chat = receiver.span(CHAT)
    assert chat.kind == Span.SPAN_KIND_CLIENT
    assert chat.attributes.items() >= {
        "openinference.span.kind": "LLM",
        "gen_ai.operation.name": "chat",
        "llm.model_name": REPLY["model"],
        "gen_ai.response.model": REPLY["model"],
        "gen_ai.provider.name": "openai",
        "llm.token_count.prompt": 120,
        "gen_ai.usage.input_tokens": 120,
        "llm.token_count.completion": 7,
        "gen_ai.usage.output_tokens": 7,
        "llm.token_count.prompt_details.cache_read": 100,
        "gen_ai.usage.cache_read.input_tokens": 100,
        "tracebus.run.id": run.id,
    }.items()  # fmt: skip
    assert json.loads(chat.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "How many Ä-1?"}]}
    ]
    answer = {"role": "assistant", "parts": [{"type": "text", "content": "Order twelve."}]}
    assert json.loads(chat.attributes["gen_ai.output.messages"]) == [
        answer | {"finish_reason": "stop"}
    ]

    tool = receiver.span("execute_tool look_up").attributes
    assert (tool["openinference.span.kind"], tool["gen_ai.tool.name"]) == ("TOOL", "look_up")
    assert tool["input.value"] == tool["gen_ai.tool.call.arguments"] == '{"sku":"Ä-1"}'
    assert tool["output.value"] == tool["gen_ai.tool.call.result"] == '{"sku":"Ä-1","price":2.5}'
    assert tool["output.mime_type"] == "application/json"

    failed = receiver.span("execute_tool reserve")
    assert failed.status.code == Status.STATUS_CODE_ERROR
    assert failed.status.message == "LookupError: Ä-1 is sold out"
    assert failed.attributes["error.type"] == "LookupError"
    assert "in reserve" in attributes_of(failed.events[0])["exception.stacktrace"]

    root = receiver.span(ROOT)
    assert root.attributes["openinference.span.kind"] == "AGENT"
    assert root.attributes["gen_ai.agent.version"] == "v3"
    assert (root.attributes["tag.tags"], root.attributes["metadata"]) == (["nightly"], '{"a":1}')
    assert root.start_time_unix_nano <= chat.start_time_unix_nano < chat.end_time_unix_nano
    assert abs(root.end_time_unix_nano / 1e9 - time.time()) < 600


def test_a_conversation_with_tool_calls_becomes_messages(receiver):
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    turns = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "found"},
        {"role": "user", "content": [{"type": "text", "text": "And?"}, {"type": "image"}, 7]},
        "no turn",
    ]
    reply = {"choices": [{"index": 0, "message": {"content": None, "tool_calls": [call]}}]}
    ask = acp.llm_wrapper(name="ask")(lambda system, messages: reply)
    record(OTLPSink(receiver.url), task=lambda: ask("Be brief.", turns))

    attributes = receiver.span("chat ask").attributes
    part = {"type": "tool_call", "id": "c1", "name": "find"}
    assert [(m["role"], m["parts"]) for m in json.loads(attributes["gen_ai.input.messages"])] == [
        ("system", [{"type": "text", "content": "Be brief."}]),
        ("assistant", [part | {"arguments": {}}]),
        ("tool", [{"type": "tool_call_response", "id": "c1", "response": "found"}]),
        ("user", [{"type": "text", "content": "And?"}, {"type": "image"}]),
        ("user", [{"type": "text", "content": "no turn"}]),
    ]
    assert json.loads(attributes["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [part | {"arguments": {}}], "finish_reason": "tool_call"}
    ]


def test_a_flow_is_a_workflow_span_even_when_it_fails(receiver):
    with tracebus.subscribe(OTLPSink(receiver.url), drain_timeout=60), pytest.raises(Exception):  # noqa: B017
        Runtime().run(str(BUNDLE), inputs={})

    (flow,) = [span for span in receiver.spans() if span.name.startswith("invoke_workflow ")]
    assert flow.attributes["gen_ai.operation.name"] == "invoke_workflow"
    assert flow.attributes["openinference.span.kind"] == "CHAIN"
    assert flow.parent_span_id == receiver.span(ROOT).span_id
    assert receiver.span(ROOT).status.code == Status.STATUS_CODE_ERROR


@pytest.mark.parametrize("how", ["argument", "variable", "export"])
def test_content_can_be_left_out(receiver, monkeypatch, how):
    def task():
        work("private-sku")
        acp.stop("private reason")

    if how == "variable":
        monkeypatch.setenv("TRACEBUS_OTLP_CONTENT", " False ")
    sink = OTLPSink(receiver.url, content=False if how == "argument" else None)
    run = record(*[sink] * (how != "export"), task=task, metadata={"user": "private"})
    if how == "export":
        send_run(tracebus.load_run(run.path), "otlp", receiver.url, content=False)

    sent = b"".join(request.content for request in receiver.requests)
    assert b"private" not in sent and b"twelve" not in sent and b"ordered" not in sent
    assert receiver.parents() == TREE
    assert receiver.span(CHAT).attributes["gen_ai.usage.input_tokens"] == 120
    assert receiver.span("execute_tool reserve").attributes["error.type"] == "LookupError"


def test_a_stored_run_gives_the_very_spans_of_the_live_one(receiver):
    run = record(OTLPSink(receiver.url), tags=["a"], metadata={"b": 1})
    live = receiver.spans()
    receiver.requests.clear()
    counts = []

    assert send_run(tracebus.load_run(run.path), "otlp", receiver.url, progress=counts.append) == 4
    assert receiver.spans() == live
    assert counts == [4]


def test_two_runs_with_one_id_are_two_traces(receiver, monkeypatch):
    monkeypatch.setattr("tracebus.store._writer.new_run_id", lambda: "run_00000000")
    sink = OTLPSink(receiver.url)
    assert record(sink, trace_dir="a").id == record(sink, trace_dir="b").id

    assert len({span.trace_id for span in receiver.spans()}) == 2
    assert len({span.span_id for span in receiver.spans()}) == 10


def test_a_step_that_outlives_its_run_joins_the_same_trace(receiver):
    with tracebus.subscribe(OTLPSink(receiver.url), drain_timeout=60):
        with acp.session():
            late = acp.bind(look_up)
        tracebus.flush(60)
        late("A")

    assert receiver.parents() == [("execute_tool look_up", ROOT), (ROOT, "")]


def test_a_sink_added_during_a_run_still_sends_a_tree(receiver):
    with acp.session():
        subscription = tracebus.subscribe(OTLPSink(receiver.url), drain_timeout=60)
        work()
    subscription.close()

    assert receiver.parents() == TREE


def test_a_killed_run_is_exported_with_the_step_it_died_in(receiver):
    source = """
        import os, signal, time, acp
        with acp.session() as run, acp.step("act", name="stuck"):
            while not (path := run.path / "open_steps.jsonl").exists() or not path.read_text():
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGKILL)
    """
    run_program(source, exit_code=-signal.SIGKILL)
    send_run(tracebus.load_run(only_folder().path), "otlp", receiver.url)

    assert receiver.parents() == [(ROOT, ""), ("stuck", ROOT)]
    assert [span.attributes["error.type"] for span in receiver.spans()] == ["unfinished", "killed"]


def test_an_active_run_is_exported_without_what_may_yet_end(receiver):
    with acp.session() as run:
        look_up("A")
        tracebus.flush()
        send_run(tracebus.load_run(run.path), "otlp", receiver.url)

    assert [span.name for span in receiver.spans()] == ["execute_tool look_up"]


def test_a_run_of_the_upstream_sdk_gets_a_root_although_it_stays_active(receiver):
    Path("meta.json").write_text('{"run_id": "run_1", "status": "active", "created_at": 1e9}')
    line = {"step_id": 1, "phase": "tool", "status": "ok", "input": {"toolName": "find"}}
    Path("steps.jsonl").write_text(json.dumps(line) + "\n")
    send_run(tracebus.load_run("."), "otlp", receiver.url)

    assert receiver.parents() == [("execute_tool find", ROOT), (ROOT, "")]


def test_a_value_over_the_limit_is_cut_and_says_so(receiver):
    record(OTLPSink(receiver.url), task=lambda: acp.tool(name="read")(lambda: "é" * 3_000_000)())

    attributes = receiver.span("execute_tool read").attributes
    assert attributes["output.value"] == "é" * 2**20
    assert attributes["tracebus.output.cut_from"] == 3_000_000


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_these_statuses_are_retried(receiver, status):
    receiver.script = [status]
    state = random.getstate()
    assert send_run(stored_run(), "otlp", receiver.url) == 4

    assert receiver.parents() == TREE
    assert random.getstate() == state, "the agent's own random numbers must not change"


@pytest.mark.parametrize("status", [301, 400, 401, 404, 408, 413, 500, 501])
def test_no_other_status_is_retried(receiver, status):
    receiver.script = [status]
    with pytest.raises(ForwardingError, match=rf"5 spans were refused .* status {status}\. \w"):
        send_run(stored_run(), "otlp", receiver.url)

    assert len(receiver.requests) == 1


@pytest.mark.parametrize("form", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_retry_after_is_honoured(receiver, form):
    asked = []

    def refuse(request):
        asked.append(time.monotonic())
        return Answer(429, {"Retry-After": form()})

    receiver.script = [refuse]
    send_run(stored_run(), "otlp", receiver.url)

    assert receiver.requests[1].time - asked[0] >= 0.99


def test_a_pause_longer_than_the_patience_is_reported_at_once(receiver):
    receiver.script = [Answer(503, {"Retry-After": "86400"})]
    with pytest.raises(ForwardingError, match="503 and asked for a pause of 86400 s"):
        send_run(stored_run(), "otlp", receiver.url)


def test_partial_success_is_counted_and_logged_but_never_retried(receiver, caplog):
    receiver.default = partial_success(1, "too old")
    run = record(OTLPSink(receiver.url), task=lambda: None)

    assert len(receiver.requests) == 1
    assert "1 of 1 spans were rejected" in caplog.text and "too old" in caplog.text
    assert run.subscriptions[0].statistics().failed >= 1


def test_an_export_goes_on_after_a_partial_success_and_then_reports_it(receiver):
    receiver.script = [partial_success(1, "too old")]
    run = stored_run(lambda: [look_up("x" * 300_000) for _ in range(4)])
    with pytest.raises(ForwardingError, match="too old"):
        send_run(run, "otlp", receiver.url)

    assert len(receiver.requests) > 1 and len(receiver.spans()) == 5


def test_a_message_with_nothing_rejected_is_only_a_warning(receiver, caplog):
    receiver.default = partial_success(0, "use\x1b[0m v2")
    assert send_run(stored_run(), "otlp", receiver.url) == 4
    assert r"use\x1b[0m v2" in caplog.text


def test_a_web_page_is_not_taken_for_success(receiver):
    receiver.default = Answer(200, {"Content-Type": "text/html"}, b"<html>")
    with pytest.raises(ForwardingError, match="/v1/traces"):
        send_run(stored_run(), "otlp", f"{receiver.url}/projects")


def test_an_export_to_a_closed_port_names_the_cause():
    with ClosedPort() as port, pytest.raises(ForwardingError, match=r"ConnectError.* is running"):
        send_run(stored_run(), "otlp", f"http://{port.address}")


@pytest.mark.parametrize(
    ("variable", "suffix", "path"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "", "/v1/traces"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "/otel/ ", "/otel/v1/traces"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "/exact", "/exact"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "", "/"),
    ],
)
def test_the_endpoint_comes_from_the_standard_variables(
    receiver, monkeypatch, variable, suffix, path
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"{receiver.url}/overridden")
    monkeypatch.setenv(variable, receiver.url + suffix)
    send_run(stored_run(), "otlp", None)

    assert [request.path for request in receiver.requests] == [path]


def test_the_other_standard_variables_apply(receiver, monkeypatch):
    for name, value in {
        "OTEL_EXPORTER_OTLP_HEADERS": " Authorization = Basic%20YTpi== ,, X-Team=a,X-Own=lost,",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION": "None",
        "OTEL_SERVICE_NAME": "quotes",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=lost,deployment.environment.name=eu%2Cprod",
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "5",
    }.items():
        monkeypatch.setenv(name, value)
    record(OTLPSink(receiver.url, headers={"x-own": "kept"}))

    headers = receiver.requests[0].headers
    assert (headers["authorization"], headers["x-team"]) == ("Basic YTpi==", "a")
    assert headers["x-own"] == "kept" and "content-encoding" not in headers
    resource = receiver.span("invoke_agent quotes").resource
    assert resource["service.name"] == "quotes"
    assert resource["deployment.environment.name"] == "eu,prod"
    assert resource["process.pid"] == os.getpid()
    assert receiver.span("quote").attributes["input.value"] == '{"sku'


@pytest.mark.parametrize("value", ["200", "0.2"])
def test_the_timeout_is_in_milliseconds_or_in_the_python_sdks_seconds(
    receiver, monkeypatch, caplog, value
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", value)
    receiver.default = HANG
    record(OTLPSink(receiver.url, retry_for=0), task=lambda: None)

    assert "no answer came in 0.2 s" in caplog.text


def test_certificates_come_from_the_standard_variables(monkeypatch):
    certificate, key = make_certificate()
    run = stored_run()
    with Receiver((certificate, key)) as receiver:
        with pytest.raises(ForwardingError, match="CERTIFICATE_VERIFY_FAILED"):
            send_run(run, "otlp", receiver.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", certificate)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", certificate)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_KEY", key)
        send_run(run, "otlp", receiver.url)

    assert receiver.parents() == TREE


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("ENDPOINT", "hunter2.invalid:4318"),
        ("ENDPOINT", "http://user:hunter2/x@127.0.0.1"),
        ("HEADERS", "Authorization: Bearer hunter2"),
        ("TIMEOUT", "soon"),
        ("COMPRESSION", "brotli"),
        ("PROTOCOL", "grpc"),
        ("CERTIFICATE", "missing.pem"),
        ("CLIENT_KEY", "key.pem"),
    ],
)
def test_a_malformed_variable_is_named_at_the_start(monkeypatch, option, value):
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{option}", value)
    with pytest.raises(ValueError, match=f"OTEL_EXPORTER_OTLP_{option}") as caught:
        OTLPSink()

    assert "hunter2" not in str(caught.value)


def test_credentials_reach_neither_a_log_nor_a_trace(receiver, caplog):
    caplog.set_level(logging.DEBUG)
    receiver.script = [503, RESET]
    receiver.default = partial_success(1, "bad key hunter2-header at /hunter2-path?hunter2-query")
    url = receiver.url.replace("//", "//me:hunter2-password@") + "/hunter2-path?k=hunter2-query"
    sink = OTLPSink(url, headers={"X-Key": "hunter2-header"})
    record(sink, task=lambda: look_up(sink))

    assert "bad key [masked]" in caplog.text
    assert receiver.requests[0].headers["authorization"] == "Basic bWU6aHVudGVyMi1wYXNzd29yZA=="
    assert "hunter2" not in caplog.text + only_folder().everything() + repr(sink)


def test_messages_are_found_under_any_name_for_the_keywords(receiver):
    ask = acp.llm_wrapper(name="ask")(lambda **request: "Hello")
    record(OTLPSink(receiver.url), task=lambda: ask(messages=[{"role": "user", "content": "Hi"}]))
    (message,) = json.loads(receiver.span("chat ask").attributes["gen_ai.input.messages"])
    assert message["parts"] == [{"type": "text", "content": "Hi"}]
