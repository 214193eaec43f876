"""Prompt nodes and model routers, through the real clients, against the scripted server."""

import dataclasses
import email.utils
import os
import socket
import subprocess
import sys
import threading
import time

import anyio
import jsonschema
import normalise
import pydantic
import pytest
from bundles import node, write_bundle
from model_server import FORMATS

from agent_runtime import MissingAPIKeyError, RunError, Runtime

PROVIDERS = ["anthropic", "openai", "gemini"]
every_provider = pytest.mark.parametrize("provider", PROVIDERS)
STARS = {"type": "object", "properties": {"stars": {"type": "integer"}}, "required": ["stars"]}
USE = {"id": "c1", "name": "echo__v1", "args": {"n": 1}}


def asking(provider, files=None, **config):
    ask = node("prompt", model=f"{provider}/m", user="Hi.", **config)
    return write_bundle({"ask": ask}, files=files)


def bodies(server):
    return [body for _, _, body in server.requests]


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that the engine would have waited."""
    asked = []

    async def sleep(seconds):
        asked.append(seconds)

    monkeypatch.setattr(anyio, "sleep", sleep)
    return asked


@every_provider
@pytest.mark.anyio
async def test_a_tool_loop_on_either_loop_leaves_the_environment_alone(
    bundled, model_server, provider
):
    before = dict(os.environ)
    bundled.tool("echo")(lambda n: {"untouched": dict(os.environ) == before})
    model_server.play([{"tool_calls": [USE]}, {"text": "Done."}])

    assert await bundled.arun(asking(provider, tools=["echo@v1"])) == {"result": {"text": "Done."}}
    last_turn = normalise.model_request(*model_server.requests[1])["messages"][-1]
    assert [part["result"] for parts in last_turn.values() for part in parts] == [
        {"untouched": True}
    ]


def offered_tool(provider, body):
    tool = body["tools"][0]
    if provider == "gemini":
        tool = normalise.camel_keys(tool["functionDeclarations"][0])
        return tool["description"], tool["parametersJsonSchema"]
    tool = tool.get("function", tool)
    return tool["description"], tool.get("parameters", tool.get("input_schema"))


@dataclasses.dataclass
class Address:
    city: str


class Line(pydantic.BaseModel):
    quantity: int


class Order(pydantic.BaseModel):
    lines: list[Line]


@every_provider
def test_a_tool_is_described_by_its_function(bundled, model_server, provider):
    @bundled.tool("ship")
    def ship(order: Order, to: Address, note: str | None = None, anything=1):
        """Ship an order."""
        received.append((order, to))
        return {}

    received, good = [], {"order": {"lines": [{"quantity": 2}]}, "to": {"city": "Oslo"}}
    model_server.play([{"tool_calls": [{**USE, "name": "ship__v1", "args": good}]}, {"text": "Ok"}])
    bundled.run(asking(provider, tools=["ship@v1"]))

    description, schema = offered_tool(provider, bodies(model_server)[0])
    assert (description, schema["required"]) == ("Ship an order.", ["order", "to"])
    assert list(schema["properties"]) == ["order", "to", "note", "anything"]
    jsonschema.validate(good, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**good, "order": {"lines": [{"quantity": "2"}]}}, schema)
    assert received == [(Order(lines=[Line(quantity=2)]), Address("Oslo"))]


@every_provider
def test_signature_json_comes_first(bundled, model_server, provider):
    files = {"tools/echo/v1/signature.json": {"description": "Rate it.", "input_schema": STARS}}
    model_server.play([{"text": "Ok."}])
    bundled.run(asking(provider, files, tools=["echo@v1"]))
    assert offered_tool(provider, bodies(model_server)[0]) == ("Rate it.", STARS)


@every_provider
def test_a_wrong_answer_is_repaired_by_the_same_model_in_view(bundled, model_server, provider):
    model_server.play([{"text": '{"stars": "four"}'}, {"text": '{"stars": 4}'}])
    trace = []
    output = bundled.run(asking(provider, output_schema=STARS), on_event=trace.append)

    assert output == {"result": {"stars": 4}}
    assert [request[:2] for request in model_server.requests] == [(provider, "m")] * 2
    assert "$.stars: 'four' is not of type 'integer'" in str(bodies(model_server)[1]).replace(
        "\\", ""
    )
    assert [e.input_tokens for e in trace if e.event == "llm_response"] == [11, 11]


def test_an_answer_that_stays_wrong_fails(bundled, model_server):
    model_server.play([{"text": '{"z": 1}'}] * 3)
    with pytest.raises(RunError, match=r"output_schema.*'stars' is a required property"):
        bundled.run(asking("openai", output_schema=STARS))
    assert len(model_server.requests) == 2


def test_the_answer_null_is_text(bundled, model_server):
    model_server.play([{"text": "null"}])
    assert bundled.run(asking("openai")) == {"result": {"text": "null"}}


@every_provider
def test_truncation_is_an_error(bundled, model_server, provider):
    model_server.play([{"text": "Once upon", "truncated": True}])
    with pytest.raises(RunError, match="max_tokens"):
        bundled.run(asking(provider))


def test_anthropic_gets_its_thinking_back(bundled, model_server):
    model_server.play([{"thinking": "Hm.", "text": "So.", "tool_calls": [USE]}, {"text": "Ok."}])
    bundled.run(asking("anthropic", tools=["echo@v1"], thinking_budget=1024))
    assert bodies(model_server)[1]["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        {"type": "text", "text": "So."},
        {"type": "tool_use", "id": "c1", "name": "echo__v1", "input": {"n": 1}},
    ]


def test_a_paused_anthropic_turn_goes_on(bundled, model_server):
    model_server.play([{"builtin": "web_search", "text": "A", "paused": True}, {"text": "B"}])
    assert (
        bundled.run(asking("anthropic", tools=["anthropic:web_search"]))["result"]["text"] == "AB"
    )
    sent_back = bodies(model_server)[1]["messages"][1]["content"]
    assert [b["type"] for b in sent_back] == ["server_tool_use", "web_search_tool_result", "text"]


def test_gemini_gets_its_ids_and_signatures_back(bundled, model_server):
    unnamed = {"name": "echo__v1", "args": {}}
    model_server.play([{"tool_calls": [USE, unnamed], "signature": "c2ln"}, {"text": "Ok."}])
    bundled.run(asking("gemini", tools=["echo@v1"]))

    _, calls, results = (turn["parts"] for turn in bodies(model_server)[1]["contents"])
    assert calls == [{"functionCall": USE, "thoughtSignature": "c2ln"}, {"functionCall": unnamed}]
    assert [part["functionResponse"].get("id") for part in results] == ["c1", None]


def routing(model):
    decide = {"model": model, "prompt": "Which?", "choices": ["a", "b"]}
    gate = node("router", decide_with=decide, branches=[{"default": True, "goto": "end"}])
    return write_bundle({"gate": gate, "end": node("parallel", branches={})})


@every_provider
def test_a_routers_schema_is_sent_natively(bundled, model_server, provider):
    model_server.play([{"text": '{"decision": "b"}'}])
    assert bundled.run(routing(f"{provider}/m")) == {"result": {"decision": "b"}}
    assert normalise.model_request(*model_server.requests[0])["choices"] == ["a", "b"]
    assert ("'additionalProperties': False" in str(bodies(model_server))) == (provider != "gemini")


@pytest.mark.parametrize(
    ("model", "limit"),
    [("o3", "max_completion_tokens"), ("gpt-5", "max_completion_tokens"), ("llama", "max_tokens")],
)
def test_openai_token_limit(bundled, model_server, model, limit):
    model_server.play([{"text": "Ok."}])
    bundled.run(write_bundle({"ask": node("prompt", model=f"openai/{model}", user="Hi.")}))
    assert [key for key in bodies(model_server)[0] if key.startswith("max_")] == [limit]


def test_a_client_tool_that_nothing_runs_is_an_error(bundled, model_server):
    model_server.play([{"tool_calls": [{"id": "c", "name": "bash", "args": {"command": "ls"}}]}])
    with pytest.raises(RunError, match="'bash', which nothing here runs"):
        bundled.run(asking("anthropic", tools=["anthropic:bash"]))


def test_a_bare_model_name_is_anthropics_in_every_way(bundled, model_server):
    search = node("prompt", model="claude", user="Hi.", tools=["anthropic:web_search"])
    for bundle in (lambda: routing("claude"), lambda: write_bundle({"ask": search})):
        with pytest.raises(MissingAPIKeyError) as caught:
            Runtime(env=model_server.environment(["openai"])).run(bundle())
        assert caught.value.missing_keys == ["ANTHROPIC_API_KEY"]
    model_server.play([{"text": "Ok."}])
    assert bundled.run("test.agent") == {"result": {"text": "Ok."}}


@every_provider
def test_one_layer_retries_and_honours_retry_after(bundled, model_server, provider, pauses):
    date = email.utils.formatdate(time.time() + 100, usegmt=True)
    refusals = [
        {"status": 429, "headers": {"Retry-After": "7"}},
        {"status": 503, "headers": {"Retry-After": date}},
        {"text": "Half an answer.", "cut": True},
        {"status": 500, "headers": {"Retry-After": "soon"}},
    ]
    model_server.play([*refusals, {"text": "Back."}])
    assert bundled.run(asking(provider)) == {"result": {"text": "Back."}}
    assert pauses == [
        7,
        pytest.approx(90, abs=10),
        pytest.approx(7, abs=1),
        pytest.approx(17.5, abs=2.5),
    ]

    model_server.play([{"status": 503}] * 9)
    with pytest.raises(RunError, match="503"):
        bundled.run(asking(provider))
    assert len(model_server.requests) == 5


@every_provider
@pytest.mark.parametrize(
    "reply",
    [
        {"status": 400, "text": "500 tokens is a rate limit, overloaded"},
        {"status": 429, "text": "daily quota", "headers": {"Retry-After": "86400"}},
    ],
)
def test_what_is_not_retried(bundled, model_server, provider, reply):
    model_server.play([reply, {"text": "Never asked for."}])
    with pytest.raises(RunError, match=reply["text"]) as caught:
        bundled.run(asking(provider))
    assert type(caught.value.__cause__).__module__.split(".")[0] in (provider, "google")


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_an_overload_within_a_stream_is_retried(bundled, model_server, provider, pauses):
    model_server.play([{"text": "Half.", "cut": True, "overloaded": True}] * 5)
    with pytest.raises(RunError, match="scripted overload"):
        bundled.run(asking(provider))
    assert len(pauses) == 4


@every_provider
def test_a_refused_connection_is_retried(model_server, provider, pauses):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        urls = dict.fromkeys(
            model_server.base_urls(), f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        )
        with pytest.raises(RunError, match=r"(?i)connection"):
            Runtime(env=model_server.environment() | urls).run(asking(provider))
    assert len(pauses) == 4


def test_clients_load_on_first_use_and_a_missing_one_names_its_extra(model_server):
    asking("openai")
    program = """
import sys
from agent_runtime import Runtime
runtime = Runtime()
runtime.validate("test.agent")
print(sorted({"openai", "anthropic", "google.genai", "uvicorn", "httpx2"} & set(sys.modules)))
sys.modules["openai"] = None
runtime.run("test.agent")
"""
    env = os.environ | model_server.environment()
    result = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, text=True
    )
    assert result.stdout == "[]\n"
    assert result.stderr.endswith('`pip install ".[openai]"` in a clone of tracebus.\n')


def test_calls_that_share_an_index_are_told_apart_by_id(bundled, model_server, monkeypatch):
    whole, stream = FORMATS["openai"]

    def with_one_index(*arguments):
        for chunk in stream(*arguments):
            for choice in chunk["choices"]:
                for piece in choice["delta"].get("tool_calls", []):
                    piece["index"] = 0
            yield chunk

    monkeypatch.setitem(FORMATS, "openai", (whole, with_one_index))
    model_server.play([{"tool_calls": [USE, USE | {"id": "c2", "args": {"n": 2}}]}, {"text": "."}])

    bundled.run(asking("openai", tools=["echo@v1"]))

    results = [(m["tool_call_id"], m["content"]) for m in bodies(model_server)[1]["messages"][2:]]
    assert results == [("c1", '{"n":1}'), ("c2", '{"n":2}')]


def test_a_timeout_does_not_wait_for_a_client_to_load(bundled, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr("agent_runtime._providers.Models._connect", lambda *_: release.wait())
    with pytest.raises(TimeoutError):
        bundled.run(asking("openai"), timeout=0.05)
    release.set()
