"""What today's services take, against a server that refuses what they refuse."""

import json
import threading

import anyio
import model_server as scripted
import pytest
from bundles import node, write_bundle

from agent_runtime import RunError

USE = {"tool_calls": [{"id": "c1", "name": "echo__v1", "args": {"n": 1}}]}
DONE = {"text": "Done."}


@pytest.fixture
def pauses(monkeypatch):
    asked = []

    async def sleep(seconds):
        asked.append(seconds)

    monkeypatch.setattr(anyio, "sleep", sleep)
    return asked


@pytest.fixture
def sent(bundled, model_server):
    """Runs one prompt node, and gives the requests that the server took."""

    def run(model, replies=(DONE,), run_options=None, **config):
        model_server.play(replies)
        bundle = write_bundle({"ask": node("prompt", model=model, user="Hi.", **config)})
        assert bundled.run(bundle, **run_options or {}) == {"result": DONE}
        return [body for _, _, body in model_server.requests]

    return run


def test_the_newest_gpt_gets_its_tools_through_responses(sent, model_server):
    config = {"tools": ["echo@v1"], "reasoning_effort": "xhigh", "temperature": 0}
    first, second = sent("openai/gpt-5.5", [USE, DONE], **config)
    assert (first["reasoning"], first["store"]) == ({"effort": "xhigh"}, False)
    assert first["tools"][0]["name"] == "echo__v1"
    _, thought, call, result = second["input"]
    assert (thought["encrypted_content"], call["call_id"]) == ("c2VhbGVk", "c1")
    assert result == {"type": "function_call_output", "call_id": "c1", "output": '{"n":1}'}
    assert len(model_server.refused) == 2  # Each once, and not in each round.


def test_a_compatible_server_stays_on_chat_and_gets_its_reasoning_back(sent):
    extras = {"reasoning_content": "Hmm.", "reasoning_details": [{"type": "t", "data": "x"}]}
    of_call = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    reply = USE | {"extras": extras, "call_extras": of_call}
    turn = sent("openai/deepseek-reasoner", [reply, DONE], tools=["echo@v1"])[1]["messages"][1]
    assert extras.items() <= turn.items()
    assert of_call.items() <= turn["tool_calls"][0].items()


@pytest.mark.parametrize("effort", ["none", "minimal", "xhigh", "max"])
@pytest.mark.parametrize("model", ["gpt-oss-120b", "ft:o4-mini:acme::1", "my-azure-deployment"])
def test_an_effort_is_sent_whatever_the_model_is_called(sent, model, effort):
    assert sent(f"openai/{model}", reasoning_effort=effort)[0]["reasoning_effort"] == effort


@pytest.mark.parametrize("model", ["gpt-4o", "my-plain-deployment"])
def test_an_effort_that_cannot_be_sent_is_not_dropped_in_silence(sent, model, caplog):
    assert "reasoning_effort" not in sent(f"openai/{model}", reasoning_effort="low")[0]
    assert "reasoning_effort" in caplog.text


@pytest.mark.parametrize(
    ("model", "finish"),
    [
        *(("openai/m", f) for f in ("insufficient_system_resource", "abort", "error", "novel")),
        ("openai/gpt-5.5", "content_filter"),
        ("anthropic/m", "schema_enforcement_failed"),
    ],
)
def test_an_answer_that_broke_off_is_no_success(sent, pauses, model, finish):
    with pytest.raises(RunError, match=finish):
        sent(model, [DONE | {"finish": finish}] * 5, tools=["echo@v1"])


@pytest.mark.parametrize("reply", [{"truncated": True}, {"cut": True}])
def test_a_response_that_is_not_whole_is_no_success(sent, pauses, reply):
    with pytest.raises(RunError, match=r"cut off|ended before"):
        sent("openai/gpt-5.5", [DONE | reply] * 5, tools=["echo@v1"])


def test_a_502_within_a_stream_is_retried_and_no_credit_is_not(sent, pauses, model_server):
    broken = DONE | {"cut": True, "overloaded": True, "error": {"code": 502, "type": None}}
    assert len(sent("openai/m", [broken, DONE])) == 2
    with pytest.raises(RunError, match="429"):
        sent("openai/m", [{"status": 429, "error": {"code": "insufficient_quota"}}, DONE])
    assert len(model_server.requests) == 1


def test_content_may_be_a_list(sent, monkeypatch):
    def stream(whole, request):
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
        for content, finish in (
            ([thinking], None),
            ([{"type": "text", "text": "Do"}], None),
            ("ne.", "stop"),
        ):
            choice = {"index": 0, "delta": {"content": content}, "finish_reason": finish}
            yield {"object": "chat.completion.chunk", "choices": [choice]}

    monkeypatch.setitem(scripted.FORMATS, "openai", (scripted.openai_whole, stream))
    assert len(sent("openai/magistral")) == 1


ADAPTIVE = {"thinking": {"type": "adaptive"}}


@pytest.mark.parametrize(
    ("model", "config", "expected"),
    [
        ("claude-opus-4-7", {"thinking_budget": 2048}, ADAPTIVE),
        ("my-gateway-alias", {"thinking_budget": 2048}, ADAPTIVE),
        (
            "claude-sonnet-5",
            {"reasoning_effort": "max"},
            ADAPTIVE | {"output_config": {"effort": "max"}},
        ),
        ("claude-sonnet-5", {"thinking_budget": 0}, {"thinking": {"type": "disabled"}}),
        ("claude-fable-5", {"thinking_budget": 0}, {}),
        ("my-gateway-alias", {}, {}),
        ("claude-haiku-4-5", {"reasoning_effort": "low"}, {"temperature": 0.5}),
        ("claude-sonnet-4-20250514", {}, {"temperature": 0.5}),
    ],
)
def test_claude_gets_the_settings_of_its_generation(sent, model, config, expected):
    [body] = sent(model, temperature=0.5, **config)
    assert {
        k: body[k] for k in ("thinking", "output_config", "temperature") if k in body
    } == expected


def test_the_container_goes_back_after_a_pause_and_in_a_tool_loop(sent):
    replies = [{"paused": True, "builtin": "web_search", "container": "box"}, USE, DONE]
    bodies = sent("anthropic/m", replies, tools=["echo@v1", "anthropic:code_execution"])
    assert [body.get("container") for body in bodies] == [None, "box", "box"]


@pytest.mark.parametrize(
    ("model", "expected"),
    [("gemini-3-pro", "HIGH"), ("gemini-2.5-pro", 512), ("gemini-pro-latest", "HIGH")],
)
def test_gemini_gets_a_budget_or_a_level(sent, model, expected):
    config = {"thinking_budget": 512, "reasoning_effort": "high"}
    [body] = sent(f"gemini/{model}", tools=["echo@v1", "gemini:google_search"], **config)
    assert list(body["generationConfig"]["thinkingConfig"].values()) == [expected]


def test_gemini_is_retried_when_it_says(sent, pauses):
    info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "39.2s"}
    sent("gemini/m", [{"status": 429, "error": {"details": [info]}}, DONE])
    assert pauses == [40]


@pytest.mark.parametrize("name", ["3d.render", "x" * 62])
def test_a_tool_name_that_services_refuse_fails_validation(bundled, name):
    bundle = write_bundle({"ask": node("prompt", model="m", user="Hi.", tools=[f"{name}@v1"])})
    with pytest.raises(RuntimeError, match="Rename the tool"):
        bundled.validate(bundle)


@pytest.mark.parametrize("model", ["openai/m", "openai/gpt-5.5", "anthropic/m", "gemini/m"])
def test_tokens_come_to_those_who_ask(sent, pauses, model):
    for wanted in (False, True):
        events = []
        options = {"on_event": events.append, "stream_tokens": wanted}
        sent(model, run_options=options, tools=["echo@v1"])
        told = [event.text or event.event for event in events if event.event.startswith("llm_")]
        assert told == ["llm_request", *(["Do", "ne."] if wanted else []), "llm_response"]


def test_tokens_of_a_broken_stream_are_taken_back(sent, pauses):
    events = []
    sent(
        "openai/m", [DONE | {"cut": True}, DONE], {"on_event": events.append, "stream_tokens": True}
    )
    told = [event.text or event.event for event in events if event.event.startswith("llm_")]
    assert told[1:-1] == ["Do", "ne.", "llm_restart", "Do", "ne."]


@pytest.mark.parametrize("engine", ["in-process", "isolated"], indirect=True)
def test_a_token_comes_before_the_stream_ends(runtime, model_server, monkeypatch):
    seen, waited = threading.Event(), []

    def send_slowly(handler, status, text, content_type=None, headers=None):
        handler.send_response(status)
        handler.send_header("Content-Type", "text/event-stream")
        handler.end_headers()
        cut = text.index("data:", text.index(json.dumps("Do")))
        handler.wfile.write(text[:cut].encode())
        waited.append(seen.wait(20))
        handler.wfile.write(text[cut:].encode())

    monkeypatch.setattr(scripted.Handler, "send", send_slowly)
    model_server.play([DONE])
    bundle = write_bundle({"ask": node("prompt", model="openai/m", user="Hi.")})
    runtime.run(bundle, on_event=lambda event: event.text and seen.set(), stream_tokens=True)
    assert waited == [True]
