"""What holds for every forwarder: TRACEBUS_FORWARD, outages, exit and fork."""

import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from nats_servers import Server
from receiver import HANG, ClosedPort, Receiver
from recorded import Folder, cli, eventually, folders, only_folder, program, run_program
from sample_agent import files_of, look_up, work
from standardwebhooks import Webhook

import acp
import tracebus
from agent_runtime import Runtime
from tracebus.sinks import NATSSink, OTLPSink, WebhookSink
from tracebus.sinks._environment import forward_from_environment

BUNDLE = Path(__file__).parents[3] / "examples" / "quote.agent"
SECRET = "whsec_c2VjcmV0IHNlY3JldCBzZWNyZXQgc2VjcmV0"
AGENT = """
    import acp
    acp.init()
    for number in range(3):
        acp.tool(name="count")(lambda number: number)(number)
"""


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def forward(monkeypatch):
    """Sets TRACEBUS_FORWARD in this process, and ends its subscriptions afterwards."""
    yield lambda value: monkeypatch.setenv("TRACEBUS_FORWARD", value)
    monkeypatch.setenv("TRACEBUS_FORWARD", "")
    forward_from_environment()


def test_an_unchanged_program_forwards_to_every_destination_by_host_name(receiver):
    """Nearly all of it is sent at exit, when stock thread pools refuse to look up a name."""
    with Receiver() as hook, Server("nats") as server:
        listed = f" OTLP ,, Webhook+{hook.url}/in, {server.url}?stream=Fleet,"
        variables = {
            "TRACEBUS_FORWARD": listed,
            "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
            "TRACEBUS_WEBHOOK_SECRET": SECRET,
            "TRACEBUS_WEBHOOK_HEADERS": "X-Team=quotes",
        }
        by_name = {name: text.replace("127.0.0.1", "localhost") for name, text in variables.items()}
        assert run_program(AGENT, env=by_name).stderr == ""
        cli("collect", "--dir", "fleet", "--until-empty", env=variables)

    assert len(receiver.spans()) == 4
    assert len(hook.events()) == 8
    assert hook.requests[0].headers["x-team"] == "quotes"
    assert Webhook(SECRET).verify(hook.requests[0].body, hook.requests[0].headers)
    assert files_of(only_folder("fleet").path) == files_of(only_folder().path)


def test_the_variable_applies_once_to_sessions_and_flows(receiver, forward):
    forward(f"webhook+{receiver.url},webhook+{receiver.url}")
    for _ in range(2):
        with acp.session():
            pass
    with pytest.raises(Exception):  # noqa: B017
        Runtime().run(str(BUNDLE), inputs={})
    assert tracebus.flush(60)

    starts = [event for event in receiver.events() if event["type"] == "RunStarted"]
    assert [event["source"] for event in starts] == ["acp", "acp", "flow"]


def test_the_variable_applies_to_an_ecp_agent(receiver):
    source = """
        from ecp import Result, agent, on_step, serve

        @agent(name="Echo")
        class Echo:
            @on_step
            def step(self, text):
                return Result(public_output=text)

        serve(Echo())
    """
    request = '{"jsonrpc": "2.0", "id": 1, "method": "agent/step", "params": {"input": "hi"}}\n'
    variables = os.environ | {"TRACEBUS_FORWARD": f"webhook+{receiver.url}"}
    subprocess.run(program(source), input=request.encode(), env=variables, check=True, timeout=60)

    assert [(event["type"], event["source"]) for event in receiver.events()] == [
        (kind, "ecp") for kind in ("RunStarted", "StepStarted", "StepFinished", "RunFinished")
    ]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("https://hooks.invalid/hunter2", "Item 1 .* put otlp\\+ or webhook\\+ before it"),
        ("otlp+http://a.invalid,hunter2", "Item 2 .* is no destination"),
        ("webhook", "is no destination"),
        ("webhook+", "must start with https://"),
        ("otlp+grpc://hunter2.invalid", "must start with http://"),
        ("nats://me:hunter2", "port must be a number"),
        ("nats://me:hunter2,hunter2@a.invalid", "%2C"),
        ("nats://hunter2/x@a.invalid", "has no path"),
        ("nats://a.invalid?password=hunter2", "takes only stream="),
        ("nats://a.invalid?stream=a.b", "stream's name"),
        ("nats://a.invalid?replicas=9", "from 1 to 5"),
        ("nats://a.invalid?creds=hunter2", "credentials file does not exist"),
        ("tls://a.invalid?ca=hunter2", "certificate authority cannot be loaded"),
        ("nats://a.invalid?stream=a,nats://b.invalid?stream=b", "differ in stream="),
        ("nats://hunter2@a.invalid,nats://other@b.invalid", "differ in their login"),
    ],
)
def test_a_malformed_destination_fails_at_the_start(forward, value, cause):
    forward(value)
    for _ in range(2):
        with pytest.raises(ValueError, match=cause) as caught, acp.session():
            pytest.fail("the run began")
        assert "TRACEBUS_FORWARD" in str(caught.value) and "hunter2" not in str(caught.value)
    assert folders() == []


def test_importing_acp_loads_no_forwarder():
    source = """
        import sys, acp, tracebus.sinks, tracebus.sinks._environment
        heavy = {"httpx2", "nats", "google", "opentelemetry", "ssl", "tracebus.sinks._retry"}
        print(sorted(heavy & set(sys.modules)))
    """
    assert run_program(source).stdout == "[]\n"


@pytest.mark.parametrize(
    ("sink", "module", "extra"),
    [("OTLPSink", "opentelemetry", "otlp"), ("NATSSink", "nats", "nats")],
)
def test_a_missing_extra_names_its_command(sink, module, extra):
    source = f"import sys; sys.modules[{module!r}] = None; from tracebus.sinks import {sink}"
    assert f'pip install ".[{extra}]"' in run_program(source, exit_code=1).stderr


def test_a_stuck_destination_holds_up_neither_the_agent_nor_its_folder(receiver, caplog):
    released = threading.Event()
    receiver.default = lambda request: 200 if released.wait(100) else 500
    sink = WebhookSink(receiver.url, timeout=100)
    with tracebus.subscribe(sink, max_queue_bytes=20_000, drain_timeout=60) as subscription:
        try:
            with acp.session() as run:
                for number in range(2000):
                    look_up(number)
            stuck = subscription.statistics()
            assert len(Folder(run.path).steps) == 2000
        finally:
            released.set()

    assert stuck.delivered == 0 and stuck.queued <= 100
    assert stuck.dropped + stuck.queued == 4002
    assert len(receiver.events()) == stuck.queued
    assert "dropping events" in caplog.text


def test_exit_gives_up_on_dead_destinations_and_says_what_they_missed(receiver):
    receiver.default = HANG
    with ClosedPort() as port:
        listed = f"otlp+{receiver.url},webhook+http://{port.address}/hunter2-hook"
        listed += f",nats://me:hunter2@{port.address}"
        variables = {"TRACEBUS_FORWARD": listed, "OTEL_EXPORTER_OTLP_TIMEOUT": "0"}
        log = run_program(AGENT, env=variables).stderr

    losses = re.findall(r"could not forward [1-8] of (\d) events to the (\w+)", log)
    assert sorted(losses) == [("5", "OTLP"), ("8", "NATS"), ("8", "webhook")], log
    assert "hunter2" not in log and "Traceback" not in log
    assert len(only_folder().steps) == 3


def test_only_one_session_waits_for_a_dead_destination(receiver):
    receiver.default = 503
    sink = WebhookSink(receiver.url)
    with acp.session(sinks=[sink], drain_timeout=0):
        eventually(lambda: len(receiver.requests) >= 2)
    with acp.session(sinks=[sink], drain_timeout=100) as second:
        work()
    receiver.default = 200
    with acp.session(sinks=[sink], drain_timeout=100) as third:
        tracebus.flush(100)
        receiver.script.append(503)
        work()

    assert second.subscriptions[0].statistics() == tracebus.Statistics(0, 0, 11, 0)
    assert third.subscriptions[0].statistics() == tracebus.Statistics(11, 0, 0, 0)


def test_only_one_session_waits_for_a_destination_that_hangs(receiver):
    receiver.default = HANG
    sink = WebhookSink(receiver.url, timeout=100)
    with acp.session(sinks=[sink], drain_timeout=2.1):
        eventually(lambda: receiver.requests)
    with acp.session(sinks=[sink], drain_timeout=100) as second:
        work()

    assert (len(receiver.requests), second.subscriptions[0].statistics().failed) == (1, 11)


@pytest.mark.parametrize(
    ("kind", "scheme"), [(OTLPSink, "http"), (WebhookSink, "http"), (NATSSink, "nats")]
)
def test_events_count_as_failed_once_the_patience_is_over(caplog, kind, scheme):
    with ClosedPort() as port:
        sink = kind(f"{scheme}://{port.address}", retry_for=0.2)
        with acp.session(sinks=[sink], drain_timeout=60) as run:
            pass

    assert run.subscriptions[0].statistics().failed >= 1
    assert re.search(f"Gave up on the .* at {scheme}://{port.address}: ", caplog.text)


def test_a_trickle_of_events_is_gathered_into_few_requests(receiver):
    began = time.monotonic()
    with acp.session(sinks=[WebhookSink(receiver.url)], drain_timeout=60):
        for number in range(100):
            look_up(number)
            time.sleep(0.003)

    assert len(receiver.events()) == 202
    assert len(receiver.requests) <= (time.monotonic() - began) / 0.05 + 5


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_child_forwards_over_connections_of_its_own(receiver):
    source = """
        import multiprocessing, acp, tracebus
        count = acp.tool(name="count")(lambda number: number)
        acp.init()
        count(1)
        assert tracebus.flush(60)
        child = multiprocessing.get_context("fork").Process(target=count, args=(2,))
        child.start()
        child.join()
        count(3)
    """
    with Server("nats") as server:
        run_program(source, env={"TRACEBUS_FORWARD": f"otlp+{receiver.url},{server.url}"})
        cli("collect", server.url, "--dir", "fleet", "--until-empty")

    assert [files_of(each.path) for each in folders("fleet")] == [
        files_of(each.path) for each in folders()
    ]
    assert len(receiver.spans()) == 5
    assert len({span.resource["process.pid"] for span in receiver.spans()} - {os.getpid()}) == 2


def test_emptying_the_variable_stops_forwarding():
    with Receiver() as receiver:
        source = """
            import os, acp
            for _ in range(2):
                with acp.session():
                    pass
                os.environ["TRACEBUS_FORWARD"] = ""
        """
        run_program(source, env={"TRACEBUS_FORWARD": f"webhook+{receiver.url}"})
    assert [event["type"] for event in receiver.events()] == ["RunStarted", "RunFinished"]
