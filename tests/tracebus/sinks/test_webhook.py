import base64
import json
import os

import pytest
from receiver import RESET, Answer, Receiver
from sample_agent import look_up, work
from standardwebhooks import Webhook, WebhookVerificationError

import acp
import tracebus
from tracebus.sinks import WebhookSink

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


def record(sink, task=work):
    with acp.session(sinks=[sink], drain_timeout=60) as run:
        task()
    return run.subscriptions[0].statistics()


@pytest.mark.anyio
async def test_every_event_arrives_in_order_as_json(receiver):
    sink = WebhookSink(f" {receiver.url}/hook?a=1 ", headers={"X-Team": " quotes "})
    async with acp.session(sinks=[sink], drain_timeout=60) as run:
        work()

    events = receiver.events()
    assert [event["seq"] for event in events] == list(range(1, 12))
    assert (events[0]["type"], events[-1]["type"]) == ("RunStarted", "RunFinished")
    (found,) = [e for e in events if e["type"] == "StepFinished" and e["name"] == "look_up"]
    assert (found["run_id"], found["output"]) == (run.id, {"sku": "Ä-1", "price": 2.5})
    request = receiver.requests[0]
    assert (request.path, request.headers["x-team"]) == ("/hook?a=1", "quotes")
    assert request.headers["content-type"] == "application/json"
    assert "webhook-signature" not in request.headers
    body = json.loads(request.body)
    assert (body["version"], body["pid"]) == (1, os.getpid())


def test_the_reference_library_accepts_the_signature(receiver):
    record(WebhookSink(receiver.url, secret=SECRET))

    request = receiver.requests[0]
    assert Webhook(SECRET).verify(request.body, request.headers) == json.loads(request.body)
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(request.body + b" ", request.headers)


def test_a_retry_keeps_its_id_and_is_signed_anew(receiver):
    receiver.script = [500, RESET, Answer(429, {"Retry-After": "1"})]
    assert record(WebhookSink(receiver.url, secret=SECRET)).delivered == 11

    first, *_, fourth = attempts = receiver.requests[:4]
    assert len({request.headers["webhook-id"] for request in attempts}) == 1
    assert fourth.headers["webhook-timestamp"] > first.headers["webhook-timestamp"]
    assert Webhook(SECRET).verify(fourth.body, fourth.headers)
    accepted = [request.headers["webhook-id"] for request in receiver.requests[3:]]
    assert len(set(accepted)) == len(accepted)


def test_a_refusal_is_counted_and_logged_and_later_batches_still_go(receiver, caplog):
    receiver.script = [401]
    counts = record(WebhookSink(receiver.url), lambda: (tracebus.flush(60), work()))

    assert (counts.failed, counts.delivered) == (1, 10)
    assert "status 401. Check the credentials" in caplog.text


def test_nothing_more_is_sent_after_410_gone(receiver):
    receiver.script = [410]
    counts = record(WebhookSink(receiver.url), lambda: (tracebus.flush(60), work()))

    assert (len(receiver.requests), counts.failed) == (1, 11)


def test_a_pause_that_was_asked_for_holds_for_later_batches_too(receiver):
    receiver.script = [Answer(429, {"Retry-After": "3000"})]
    counts = record(WebhookSink(receiver.url), lambda: (tracebus.flush(60), work()))

    assert (len(receiver.requests), counts.failed) == (1, 11)


def test_a_batch_that_is_too_large_is_split(receiver, caplog):
    receiver.default = lambda request: 413 if len(request.body) > 4000 else 200
    record(WebhookSink(receiver.url), lambda: [look_up(sku) for sku in [*"abcdefghij", "x" * 3000]])

    assert [event["seq"] for event in receiver.events()] == [*range(1, 23), 24]
    assert "were each too large" in caplog.text


def test_one_sink_serves_session_after_session(receiver):
    sink = WebhookSink(receiver.url)
    assert [record(sink).delivered for _ in range(3)] == [11, 11, 11]
    assert len(receiver.events()) == 33


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"url": "hooks.invalid/hunter2"}, "must start with https:// or http://"),
        ({"url": "https:///hunter2"}, "needs a host"),
        ({"url": "https://hooks.invalid:99999/hunter2"}, "port"),
        ({"url": "https://hooks.invalid/hunter2\nx"}, "control character"),
        ({"url": None}, "must start with https://"),
        ({"headers": {"X-Key": "hunter2\r\nX-Other: 1"}}, "x-key must be one line"),
        ({"headers": {"Bearer hunter2": ""}}, "name of header 1"),
        ({"secret": "hunter2 is no base64"}, "whsec_"),
        ({"secret": ""}, "whsec_"),
        ({"timeout": 0}, "more than 0"),
        ({"retry_for": "long"}, "number of seconds"),
    ],
)
def test_a_malformed_argument_fails_at_the_start_and_is_not_repeated(arguments, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        WebhookSink(**{"url": "https://hooks.invalid/", **arguments})

    assert "hunter2" not in str(caught.value)
