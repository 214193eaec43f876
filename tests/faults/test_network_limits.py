"""The limits of forwarders and ECP, exceeded with little memory and time."""

import gzip
import json
import sys
from pathlib import Path

import pytest
from capped import capped, sparse
from ecp_clients import line, step
from nats_servers import Server, stream_info
from receiver import Answer, Receiver

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


def test_a_huge_reply_is_not_read_and_a_huge_value_is_cut(receiver):
    two_gibibytes = gzip.compress(bytes(2**20)) * 2048
    receiver.default = Answer(200, {"content-encoding": "gzip"}, two_gibibytes)
    assert capped(f"""
        import acp
        from tracebus.sinks import OTLPSink, WebhookSink
        with acp.session(sinks=[OTLPSink("{receiver.url}")], drain_timeout=60) as first:
            acp.tool(name="read")(lambda: "." * 2**24)()
        with acp.session(sinks=[WebhookSink("{receiver.url}/hook")], drain_timeout=60) as second:
            pass
        print(*(run.subscriptions[0].statistics().delivered for run in (first, second)))
    """).split() == ["3", "2"]  # OTLP takes no step's start.

    receiver.requests = [each for each in receiver.requests if each.path != "/hook"]
    attributes = receiver.span("execute_tool read").attributes
    assert len(attributes["output.value"]) == 2**20
    assert attributes["tracebus.output.cut_from"] == 2**24


def test_an_event_too_large_for_nats_is_named_and_its_neighbour_is_sent():
    with Server("nats") as server:
        said = capped(f"""
            import functools, time, anyio
            from msgspec import Raw
            from tracebus import Notice
            from tracebus.sinks import NATSSink

            async def send():
                sink, huge = NATSSink("{server.url}"), Raw(bytes(2**30 + 1))
                notice = functools.partial(Notice, "run_1", 1, time.time(), "acp", 1)
                try:
                    await sink.write([notice("huge", huge), notice("small")])
                except Exception as error:
                    print(error)
                await sink.aclose()

            anyio.run(send)
        """)
        assert "1 events were not sent" in said and "over 1024 MiB" in said
        assert stream_info(server.url).state.messages == 1


def test_an_evaluators_message_is_refused_and_the_next_one_answered():
    sparse("requests", size=2 * 2**30)
    with open("requests", "a") as file:
        print("", "[" * 10**6 + "]" * 10**6, [1] * 10**6, sep="\n", file=file)
        print('{"jsonrpc": "2.0", "id": 1, "method": "agent/reset"}', file=file)
    output = capped("""
        import os, ecp
        os.dup2(os.open("requests", os.O_RDONLY), 0)
        ecp.serve(object())
    """)
    too_long, too_deep, too_many, answered = map(json.loads, output.splitlines())
    assert "64 MiB" in too_long["error"]["message"] and "error" in too_deep
    assert "10,000" in too_many["error"]["message"]
    assert answered["result"] is True


def test_an_answer_of_objects_that_all_know_each_other_is_cut():
    Path("requests").write_bytes(line(step("go")))
    output = capped("""
        import os, ecp
        tangle = [[] for _ in range(1000)]
        for member in tangle:
            member += tangle

        @ecp.agent(name="tangled")
        class Agent:
            @ecp.on_step
            def step(self, text):
                return ecp.Result(tool_calls=[{"name": "look", "arguments": {"at": tangle}}])

        os.dup2(os.open("requests", os.O_RDONLY), 0)
        ecp.serve(Agent())
    """)
    assert '"result"' in output and "<cut: too large>" in output
