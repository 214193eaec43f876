"""Each HTTP library sees the same bare, recorded, and replayed with the server down."""

import gzip
import json
import threading

import pytest
from http_libraries import LIBRARIES, Request, fetch
from recorded import Folder
from wire_server import Reply, completion, completion_events, event, event_stream, json_reply

import tracebus
from tracebus.analysis import diff_runs

CHAT = {"model": "m-1", "messages": [{"role": "user", "content": "Hi"}]}
JSON = {"Content-Type": "application/json"}
WORDS = ["Grüße ", "aus ", "Köln"]

pytestmark = [
    pytest.mark.parametrize("library", LIBRARIES),
    pytest.mark.filterwarnings("ignore:Async generator '(http|tracebus):ResourceWarning"),
]


def chat(server, **options):
    body = json.dumps(CHAT).encode()
    return Request(f"{server.url}/v1/chat/completions", body, JSON, **options)


def three_ways(library, server, request, *replies):
    """What the caller saw each time, and the recorded steps."""
    server.play(*replies, *replies)
    bare = fetch(library, request)
    tracebus.instrument()
    try:
        with tracebus.session() as run:
            assert fetch(library, request) == bare
        server.stop()
        with tracebus.replay(run) as replay:
            replayed = fetch(library, request)
    finally:
        tracebus.uninstrument()
    for seen in (bare, replayed):
        if "content-encoding" in seen.headers:  # Its size depends on who compressed it.
            seen.headers.pop("content-length", None)
    assert replayed == bare
    sent = [(method, path, head.items(), body) for method, path, head, body in server.requests]
    assert sent[: len(sent) // 2] == sent[len(sent) // 2 :]
    assert diff_runs(tracebus.load_run(run.path), tracebus.load_run(replay.path)).same
    return bare, list(tracebus.load_run(run.path).steps())


def test_a_model_call(library, server):
    reply = json_reply(completion("Hello"), headers={"x-request-id": "req_1"})
    seen, (step,) = three_ways(library, server, chat(server), reply)
    assert (seen.status, seen.headers["x-request-id"]) == (200, "req_1")
    assert (step.name, step.phase, step.status) == ("openai.chat", "reason", "success")
    assert (step.input, step.output["text"], step.usage.total_tokens) == (CHAT, "Hello", 18)
    assert step.output["response"] == completion("Hello")


@pytest.mark.parametrize("framing", ["chunked", "length", "close"])
def test_a_streamed_model_call(library, server, framing):
    reply = event_stream(completion_events(WORDS), framing=framing)
    seen, (step,) = three_ways(library, server, chat(server, streamed=True), reply)
    assert len(seen.lines) == 6
    assert (step.output["text"], step.usage.total_tokens) == ("".join(WORDS), 18)
    assert step.status == "success" and "closed_early" not in step.metadata


def test_a_stream_is_not_buffered(library, server, instrumented):
    first_was_seen = threading.Event()
    server.play(event_stream([event(1), first_was_seen, event(2)]))
    with tracebus.session():
        seen = fetch(library, Request(server.url, streamed=True, on_line=first_was_seen.set))
    assert (seen.lines, seen.error) == ([b"data: 1", b"data: 2"], None)


def test_any_other_request(library, server):
    request = Request(f"{server.url}/weather?city=K%C3%B6ln&day=1&day=2")
    _, (step,) = three_ways(library, server, request, json_reply({"degrees": 4}))
    assert (step.name, step.phase) == ("GET 127.0.0.1", "act")
    query = {"city": "Köln", "day": ["1", "2"]}
    assert step.input == {"method": "GET", "url": f"{server.url}/weather", "query": query}
    assert step.output == {"status": 200, "body": {"degrees": 4}}


def test_headers_that_are_not_ascii(library, server):
    headers = {"x-latin": "K\xf6ln", "x-utf8": "Köln".encode().decode("latin-1")}
    seen, _ = three_ways(library, server, Request(server.url), json_reply({}, headers=headers))
    assert seen.headers.keys() >= headers.keys()


def test_a_compressed_reply_is_stored_decoded(library, server):
    body = gzip.compress(json.dumps(completion("Hello")).encode())
    reply = Reply([body], headers={**JSON, "Content-Encoding": "gzip"})
    if library == "urllib":  # It leaves the decoding to its caller.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("http.client.HTTPResponse.read", _decompressing_read())
            _, (step,) = three_ways(library, server, chat(server), reply)
    else:
        _, (step,) = three_ways(library, server, chat(server), reply)
    assert step.output["text"] == "Hello"


def _decompressing_read():
    import http.client

    read = http.client.HTTPResponse.read
    return lambda response: gzip.decompress(read(response))


@pytest.mark.parametrize(
    "body", [b"", b'{"choices": [', b"\xff\x00\xfe", b"[" * 5000, b'{"choices": 3, "usage": []}']
)
def test_a_malformed_reply_is_kept_as_it_came(library, server, body, caplog):
    seen, (step,) = three_ways(library, server, chat(server), Reply([body], headers=JSON))
    assert (seen.lines, step.name) == (body.splitlines(), "openai.chat")
    assert not caplog.records


def test_an_error_reply(library, server):
    reply = json_reply({"error": {"message": "slow down"}}, 429, {"Retry-After": "7"})
    seen, (step,) = three_ways(library, server, chat(server), reply)
    assert (seen.status, seen.headers["retry-after"], step.status) == (429, "7", "failure")
    assert "429" in step.error.message and "slow down" in step.error.message


@pytest.mark.parametrize("framing", ["chunked", "length"])
def test_a_broken_stream(library, server, framing):
    all_were_seen = threading.Event()
    reply = event_stream(
        [completion_events(WORDS)[0], all_were_seen], framing=framing, ending="cut"
    )
    request = chat(server, streamed=True, on_line=all_were_seen.set)
    seen, (step,) = three_ways(library, server, request, reply)
    assert seen.error or library == "urllib"  # Its `readline` takes a cut for the end.
    assert (step.status, step.output["text"]) == ("failure", WORDS[0])


@pytest.mark.parametrize("pieces", [None, completion_events(WORDS)[:1]], ids=["head", "body"])
def test_a_timeout(library, server, pieces):
    reply = event_stream(pieces, ending="silent") if pieces else Reply([], 0, ending="silent")
    request = chat(server, streamed=True, timeout=0.5 if pieces else 0.2)
    server.play(reply)
    tracebus.instrument()
    try:
        with tracebus.session() as run:
            seen = fetch(library, request)
        server.stop()
        with tracebus.replay(run):
            assert fetch(library, request) == seen
    finally:
        tracebus.uninstrument()
    assert "Timeout" in seen.error or seen.error == "requests.exceptions.ConnectionError"
    assert Folder(run.path).column("status") == ["failure"]


def test_a_refused_connection(library, server):
    server.stop()
    seen, (step,) = three_ways(library, server, chat(server))
    assert seen.error and step.status == "failure"


def test_a_stream_that_is_left_early(library, server, instrumented):
    server.play(event_stream(completion_events(WORDS)[:2], ending="silent"))
    with tracebus.session() as run:
        seen = fetch(library, chat(server, streamed=True, most=2))
    (step,) = tracebus.load_run(run.path).steps()
    assert (step.status, step.metadata["closed_early"]) == ("success", True)
    server.stop()
    with tracebus.replay(run):
        assert fetch(library, chat(server, streamed=True, most=2)) == seen
    with pytest.raises(tracebus.ReplayDivergence, match="reads on"), tracebus.replay(run):
        fetch(library, chat(server, streamed=True))


def test_another_request_diverges_and_is_not_sent(library, server, instrumented):
    server.play(json_reply({}))
    with tracebus.session() as run:
        fetch(library, Request(f"{server.url}/refund?amount=42"))
    with pytest.raises(tracebus.ReplayDivergence, match="4200"), tracebus.replay(run):
        fetch(library, Request(f"{server.url}/refund?amount=4200"))
    assert len(server.requests) == 1


def test_nothing_is_recorded_outside_a_run(library, server, instrumented, tmp_path):
    server.play(json_reply({}))
    assert fetch(library, Request(server.url)).status == 200
    assert not list(tmp_path.iterdir())
