"""The model clients above the HTTP libraries: retries, credentials, uploads and cut streams."""

import itertools
import json
import random
import struct
import time
import zlib

import anthropic
import boto3
import httpx2
import openai
import pytest
import urllib3
from botocore.config import Config
from google import genai
from http_libraries import Request, fetch
from recorded import Folder, run_program
from wire_server import Reply, completion, completion_events, event_stream, json_reply

import tracebus
from tracebus.integrations._http import _exchange

CHAT = {"model": "m-1", "messages": [{"role": "user", "content": "Hi"}]}
KEY = "dummy" + "-0a1b2c3d4e5f"
MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "m-1",
    "content": [{"type": "text", "text": "Hello"}],
    "usage": {"input_tokens": 11, "output_tokens": 7},
}
GEMINI = {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hello"}]}}]}
BEDROCK_USAGE = {"inputTokens": 11, "outputTokens": 7, "totalTokens": 18}
CONVERSE = {
    "output": {"message": {"role": "assistant", "content": [{"text": "Hello"}]}},
    "stopReason": "end_turn",
    "usage": BEDROCK_USAGE,
}
QUESTION = {"modelId": "m-1", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}


def record_and_replay(server, agent):
    with tracebus.session() as run:
        result = agent()
    server.stop()
    with tracebus.replay(run, strict=True):
        assert agent() == result
    return result, run, list(tracebus.load_run(run.path).steps())


def ask_openai(server):
    with openai.OpenAI(api_key=KEY, base_url=server.url) as client:
        return client.chat.completions.create(**CHAT).choices[0].message.content


def ask_anthropic(server):
    with anthropic.Anthropic(api_key=KEY, base_url=server.url) as client:
        return client.messages.create(**CHAT, max_tokens=9).content[0].text


def gemini_client(server):
    retries = {"attempts": 2, "initial_delay": 0.01, "jitter": 0.01}
    return genai.Client(
        api_key=KEY, http_options={"base_url": server.url, "retry_options": retries}
    )


def ask_gemini(server):
    with gemini_client(server) as client:
        return client.models.generate_content(model="m-1", contents="Hi").text


def bedrock(server):
    keys = {
        "aws_access_key_id": "dummy",
        "aws_secret_access_key": "dummy",
        "aws_session_token": KEY,
    }
    config = Config(region_name="us-east-1", retries={"mode": "standard", "max_attempts": 1})
    return boto3.client("bedrock-runtime", endpoint_url=server.url, config=config, **keys)


def ask_bedrock(server):
    client = bedrock(server)
    reply = client.converse(**QUESTION)
    client.close()
    return reply["output"]["message"]["content"][0]["text"]


def ask_urllib3(server):
    retries = urllib3.Retry(1, status_forcelist=[503], allowed_methods=None)
    with urllib3.PoolManager(retries=retries) as pool:
        headers = {"Authorization": f"Bearer {KEY}"}
        reply = pool.request("POST", f"{server.url}/chat/completions", json=CHAT, headers=headers)
        return reply.json()["choices"][0]["message"]["content"]


CLIENTS = {
    ask_openai: completion("Hello"),
    ask_anthropic: MESSAGE,
    ask_gemini: GEMINI,
    ask_bedrock: CONVERSE,
    ask_urllib3: completion("Hello"),
}


@pytest.mark.parametrize("ask", CLIENTS)
def test_a_retry_is_a_step_and_replays_without_its_pause(ask, server, instrumented, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    busy = json_reply({"error": {"message": f"{KEY} is busy"}}, 503, {"Retry-After": "1"})
    server.play(busy, json_reply(CLIENTS[ask]))
    text, run, (retry, answer) = record_and_replay(server, lambda: ask(server))
    assert (text, answer.output["text"], answer.status) == ("Hello", "Hello", "success")
    assert (retry.status, answer.metadata["retry_of"]) == ("retry", retry.step_id)
    assert len(pauses) <= 1 and len(server.requests) == 2
    assert KEY not in Folder(run.path).everything()


def test_a_call_that_fails_every_time_replays_as_the_clients_error(
    server, instrumented, monkeypatch
):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    server.play(*[json_reply({"error": {"message": "slow down"}}, 429)] * 3)

    def agent():
        with pytest.raises(openai.RateLimitError) as raised:
            ask_openai(server)
        return str(raised.value)

    _, _, steps = record_and_replay(server, agent)
    assert [step.status for step in steps] == ["retry", "retry", "failure"]


def frame(kind, value):
    headers = b"".join(
        bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(text)) + text
        for name, text in {b":event-type": kind.encode(), b":message-type": b"event"}.items()
    )
    payload = json.dumps(value).encode()
    start = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    whole = start + zlib.crc32(start).to_bytes(4) + headers + payload
    return whole + zlib.crc32(whole).to_bytes(4)


def test_a_converse_stream(server, instrumented):
    deltas = [{"contentBlockIndex": 0, "delta": {"text": text}} for text in ("Hel", "lo")]
    frames = [
        frame("messageStart", {"role": "assistant"}),
        *(frame("contentBlockDelta", delta) for delta in deltas),
        frame("messageStop", {"stopReason": "end_turn"}),
        frame("metadata", {"usage": BEDROCK_USAGE}),
    ]
    headers = {"Content-Type": "application/vnd.amazon.eventstream"}
    server.play(Reply(frames, headers=headers, framing="chunked"))
    client = bedrock(server)
    events, _, (step,) = record_and_replay(
        server, lambda: list(client.converse_stream(**QUESTION)["stream"])
    )
    client.close()
    assert len(events) == 5
    assert (step.name, step.output["text"], step.usage.total_tokens) == (
        "bedrock.converse",
        "Hello",
        18,
    )


def test_one_gemini_client_is_recorded_and_no_other(server):
    server.play(json_reply(GEMINI), json_reply(GEMINI))
    with tracebus.instrument(gemini_client(server)) as client, tracebus.session() as run:
        client.models.generate_content(model="m-1", contents="Mine")
        ask_gemini(server)
    (step,) = tracebus.load_run(run.path).steps()
    assert "Mine" in str(step.input)


@pytest.mark.parametrize(
    "where",
    [
        {"headers": {"X-Api-Key": KEY}},
        {"headers": {"Cookie": f"session={KEY}"}},
        {"params": {"key": KEY}},
        {"json": {"client_secret": KEY}},
        {"data": {"password": KEY}},
    ],
)
def test_no_credential_reaches_the_disk(where, server, instrumented):
    server.play(json_reply({"access_token": KEY}, headers={"Set-Cookie": f"session={KEY}"}))
    _, run, _ = record_and_replay(server, lambda: httpx2.post(server.url, **where).status_code)
    assert KEY not in Folder(run.path).everything()


def test_an_upload_replays_whatever_its_boundary_and_diverges_if_it_changes(server, instrumented):
    def upload(content):
        return httpx2.post(server.url, files={"file": ("a.bin", content)}).json()

    server.play(json_reply({"id": 1}))
    _, run, _ = record_and_replay(server, lambda: upload(b"\xff\x00"))
    with pytest.raises(tracebus.ReplayDivergence), tracebus.replay(run):
        upload(b"\xff\x01")


def test_a_download_past_the_limit_is_noted_and_its_replay_says_so(server, instrumented):
    server.play(Reply([b"x" * (_exchange.MAX_BODY_BYTES + 1)]))
    with tracebus.session() as run:
        assert len(httpx2.get(server.url).content) > _exchange.MAX_BODY_BYTES
    assert "32 MiB" in Folder(run.path).steps[0]["metadata"]["not_kept"]
    with pytest.raises(tracebus.ReplayError, match="larger than 32 MiB"), tracebus.replay(run):
        httpx2.get(server.url)


def test_a_connection_is_used_again_as_without_us(server, instrumented):
    server.play(json_reply(1), json_reply(2))
    with tracebus.session(), httpx2.Client() as client:
        client.get(server.url), client.get(server.url)
    assert len(set(server.peers)) == 1


def test_a_tracing_exporter_makes_no_step_and_sends_nothing_in_a_replay(server, instrumented):
    server.play(json_reply({}))
    export = lambda: httpx2.post(f"{server.url}/v1/traces/ingest").status_code  # noqa: E731
    assert record_and_replay(server, export)[2] == []


@pytest.mark.parametrize("library", ["httpx2", "urllib3", "aiohttp"])
def test_wherever_a_stream_is_cut_the_step_and_the_replay_are_the_same(
    library, server, instrumented
):
    body = b"".join(completion_events(["Grüße ", "aus ", "Köln 🎉"]))
    headers = {"Content-Type": "application/json"}
    request = Request(
        f"{server.url}/chat/completions", json.dumps(CHAT).encode(), headers, streamed=True
    )
    chance, outcomes = random.Random(7), []
    for count in (0, 1, 3, 10, 40, 200, len(body)):
        edges = [0, *sorted(chance.sample(range(len(body)), count)), len(body)]
        server.play(event_stream([body[start:end] for start, end in itertools.pairwise(edges)]))
        with tracebus.session() as run:
            seen = fetch(library, request)
        with tracebus.replay(run):
            assert fetch(library, request) == seen
        outcomes += Folder(run.path).column("output", "usage", "metadata", "replay")
    assert outcomes[0][0]["text"] == "Grüße aus Köln 🎉"
    assert all(outcome == outcomes[0] for outcome in outcomes)


def test_it_imports_no_library_hooks_later_ones_once_and_is_undone(server):
    server.play(*[json_reply(1)] * 3)
    run_program(f"""
        import sys, tracebus
        tracebus.instrument()
        tracebus.instrument()
        libraries = {{"httpx", "httpx2", "urllib3", "aiohttp", "urllib.request", "http.client"}}
        assert not libraries & sys.modules.keys()
        import urllib.request, httpx2

        with tracebus.session() as run:
            urllib.request.urlopen("{server.url}").read()
            httpx2.get("{server.url}")
            tracebus.uninstrument()
            httpx2.get("{server.url}")
        assert len(list(tracebus.load_run(run.path).steps())) == 2
        assert not hasattr(httpx2.Client._transport_for_url, "__wrapped__")
    """)
