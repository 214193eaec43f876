import base64
import copy
import json
import random

import pytest
from wire_replies import AWS_EVENTS, SAMPLES, SSE, Sample, aws_frame, chat_chunk, sse

from tracebus import Usage, models

CHAT, RESPONSES, ANTHROPIC, GEMINI, INTERACTIONS, CONVERSE = SAMPLES.values()
each_format = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    """`read_reply` logs a fault of its own instead of raising it."""
    yield
    assert caplog.get_records("call") == []


def kinds(reply):
    return [type(part).__name__ for part in models.read_output(reply.output).parts]


def test_the_samples_are_what_the_clients_types_describe():
    import anthropic.types
    import botocore.eventstream
    import botocore.session
    import botocore.validate
    from google.genai import interactions, types
    from openai.types import chat, responses
    from pydantic import TypeAdapter

    for sample, whole, event in [
        (CHAT, chat.ChatCompletion, chat.ChatCompletionChunk),
        (RESPONSES, responses.Response, responses.ResponseStreamEvent),
        (ANTHROPIC, anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
        (GEMINI, types.GenerateContentResponse, types.GenerateContentResponse),
        (INTERACTIONS, interactions.Interaction, interactions.InteractionSSEEvent),
    ]:
        TypeAdapter(whole).validate_python(sample.whole)
        parsed = TypeAdapter(list[event]).validate_python(sample.events)
        assert "Unknown" not in repr(parsed)

    shapes = botocore.session.get_session().get_service_model("bedrock-runtime")
    botocore.validate.validate_parameters(CONVERSE.whole, shapes.shape_for("ConverseResponse"))
    for event in CONVERSE.events:
        botocore.validate.validate_parameters(event, shapes.shape_for("ConverseStreamOutput"))
    frames = botocore.eventstream.EventStreamBuffer()
    frames.add_data(CONVERSE.stream)
    assert [{f.headers[":event-type"]: json.loads(f.payload)} for f in frames] == CONVERSE.events


@each_format
def test_a_stream_holds_all_that_the_whole_reply_does(sample):
    whole, streamed = sample.read(sample.whole), sample.read_stream()

    assert models.read_output(streamed.output) == models.read_output(whole.output)
    for reply in (whole, streamed):
        assert reply.output["text"] == "Jå, looking."
        assert reply.output["tool_calls"] == [{"id": "t1", "name": "find", "arguments": {"a": 1}}]
        assert models.read_output(reply.output).parts[0].text == "Hmm."
        assert reply.usage.counts[:3] == (10, 5, 4)
        assert not reply.usage.incomplete and reply.failure is None
        assert reply.metadata["finish_reason"] == "tool_call"


def test_parts_keep_their_order_around_a_hosted_call():
    assert kinds(ANTHROPIC.read_stream()) == [
        "ReasoningPart", "TextPart", "ToolCallPart", "ToolResultPart", "TextPart", "ToolCallPart",
    ]  # fmt: skip


@each_format
def test_a_stream_cut_at_any_byte_keeps_what_came_and_claims_no_exact_usage(sample):
    stream = sample.stream.rstrip(b"\n")
    for end in range(0, len(stream), 7):
        reply = sample.read_stream(stream[:end])
        assert "Jå, looking.".startswith(reply.output["text"])
        assert reply.usage is None or reply.usage.incomplete, end
    assert sample.read_stream(stream[:-1]).output["text"] == "Jå, looking."


@each_format
def test_no_member_of_the_wrong_type_makes_reading_raise(sample):
    chance = random.Random(0)
    wrong = [None, True, -1, 1.5, 10**30, "", "x", [], [None], [[1]], {}, {"type": []}, ["a"]]

    def damaged(value):
        value = holder = copy.deepcopy(value)
        while True:
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (holder[key] and isinstance(holder[key], dict | list)) or chance.random() < 0.25:
                holder[key] = copy.deepcopy(chance.choice(wrong))
                return value
            holder = holder[key]

    for _ in range(300):
        events = damaged(sample.events)
        if sample is CONVERSE:
            events = [event for event in events if isinstance(event, dict)]
        stream = Sample(sample.url, sample.request, {}, events).stream
        for reply in (sample.read(damaged(sample.whole)), sample.read_stream(stream)):
            json.dumps(reply.output)
            [models.comparable(choice) for choice in models.read_output(reply.output).choices]
            models.read_input({"messages": [damaged(sample.whole), reply.output]})


@pytest.mark.parametrize("body", ["<html>Log in</html>", '{"choices": [{"mess', "[" * 100_000])
def test_a_body_that_cannot_be_read_is_kept_as_it_came(body):
    reply = CHAT.read(body.encode())
    assert reply.output == {"text": "", "response": body}
    assert reply.usage.incomplete


def test_line_ends_comments_and_a_byte_order_mark_change_nothing():
    dressed = b"\xef\xbb\xbf: waiting\r\n\r\n" + CHAT.stream.replace(b"\n", b"\r\n")
    assert CHAT.read_stream(dressed + b"data: [DONE]\r\n\r\n") == CHAT.read_stream()
    assert GEMINI.read(GEMINI.events) == GEMINI.read_stream()  # Without alt=sse, it is an array.


@pytest.mark.parametrize("index", [{}, {"index": 0}], ids=["no index", "one index"])
@pytest.mark.parametrize("ids", [("t1", "t2"), ("", "")])
def test_parallel_calls_stay_apart(index, ids):
    calls = [{"id": id, "function": {"name": "f", "arguments": f'{{"n": "{id}"}}'}} for id in ids]
    reply = CHAT.read_stream(sse(chat_chunk({"tool_calls": [call | index]}) for call in calls))
    assert [call["arguments"] for call in reply.output["tool_calls"]] == [{"n": id} for id in ids]


def test_older_function_calls_and_lists_of_content_are_read():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
    deltas = [{"content": [thinking]}, {"content": "Yes"}, {"function_call": {"name": "f"}}]
    deltas.append({"function_call": {"arguments": "{}"}})
    reply = CHAT.read_stream(sse(map(chat_chunk, deltas)))
    assert kinds(reply) == ["ReasoningPart", "TextPart", "ToolCallPart"]
    assert reply.output["tool_calls"] == [{"id": None, "name": "f", "arguments": {}}]


BUSY = {"code": 529, "message": "Busy"}


@pytest.mark.parametrize(
    ("sample", "ending"),
    [
        (CHAT, sse([{"error": BUSY}])),
        (RESPONSES, sse([{"type": "error", **BUSY}])),
        (RESPONSES, sse([{"type": "response.failed", "response": {"error": BUSY}}])),
        (ANTHROPIC, sse([{"type": "error", "error": BUSY}])),
        (GEMINI, sse([{"error": BUSY}])),
        (INTERACTIONS, sse([{"event_type": "error", "error": BUSY}])),
        (CONVERSE, aws_frame("throttlingException", {"message": "Busy"}, "exception")),
    ],
)
@pytest.mark.parametrize("events_before", [0, 2])
def test_a_failure_inside_a_stream_is_reported(sample, ending, events_before):
    start = Sample(sample.url, {}, {}, sample.events[:events_before]).stream
    assert sample.read_stream(start + ending).failure.endswith(": Busy")


@each_format
def test_a_failure_in_place_of_a_reply_is_reported(sample):
    assert sample.read({"error": BUSY}).failure == "529: Busy"


COUNTS = {"prompt_tokens": 10, "completion_tokens": 9, "total_tokens": 19}


@pytest.mark.parametrize(
    ("members", "usage"),
    [
        ({"x_groq": {"usage": COUNTS}}, Usage(10, 9)),
        ({"usage": COUNTS | {"num_cached_tokens": 4}}, Usage(10, 9, 4)),
        ({"usage": COUNTS | {"prompt_cache_hit_tokens": 4}}, Usage(10, 9, 4)),
        ({"usage": COUNTS | {"total_tokens": 113}}, Usage(10, 103, reasoning_tokens=94)),
    ],
    ids=["Groq", "Mistral", "DeepSeek", "xAI and Gemini"],
)
def test_compatible_servers_counts_are_found(members, usage):
    assert CHAT.read_stream(sse([chat_chunk({}, finish="stop", **members)])).usage == usage


def test_anthropic_s_further_passes_are_counted():
    passes = [
        {"type": "compaction", "input_tokens": 55_000, "output_tokens": 196},
        {"type": "message", "input_tokens": 200, "output_tokens": 29},
    ]
    counts = {"input_tokens": 200, "output_tokens": 29, "iterations": passes}
    assert ANTHROPIC.read(ANTHROPIC.whole | {"usage": counts}).usage == Usage(55_200, 225)


VERTEX = "/v1/projects/p/locations/l/publishers"


@pytest.mark.parametrize(
    ("path", "key", "name"),
    [
        ("/openai/deployments/d/chat/completions?api-version=1", "messages", "openai.chat"),
        ("/v1/responses/compact", "model", "openai.responses.compact"),
        ("/v1/embeddings/", "input", "openai.embeddings"),
        (
            f"{VERTEX}/anthropic/models/c:streamRawPredict",
            "anthropic_version",
            "anthropic.messages",
        ),
        (f"{VERTEX}/google/models/g:streamGenerateContent", "contents", "gemini.generate_content"),
        ("/model/arn%3Aaws%2Fx/converse-stream", "messages", "bedrock.converse"),
        ("/model/c/invoke", "anthropic_version", "anthropic.messages"),
        ("/v1/messages/count_tokens", "messages", None),
        ("/channels/7/messages", "content", None),
        ("/surveys/7/responses", "answers", None),
    ],
)
def test_a_format_is_known_by_its_path_and_body(path, key, name):
    assert getattr(models.recognise(path, {key: "x"}), "name", None) == name


@pytest.mark.parametrize(
    ("path", "body", "usage"),
    [
        ("/v1/embeddings", {"data": [], "usage": {"prompt_tokens": 8}}, Usage(8)),
        (
            "/v1/responses/compact",
            {"object": "response.compaction", "usage": {"input_tokens": 9, "output_tokens": 7}},
            Usage(9, 7),
        ),
        ("/v1/images/edits", {"usage": {"input_tokens": 9, "output_tokens": 7}}, Usage(9, 7)),
        ("/model/titan/invoke", {"embedding": [0.5], "inputTextTokenCount": 8}, Usage(8)),
        ("/v1beta/models/e:embedContent", {"embedding": {"values": [0.5]}}, None),
    ],
)
def test_other_billed_endpoints_give_their_usage(path, body, usage):
    request = dict.fromkeys(("model", "input", "inputText", "content"), "m")
    reply = Sample(f"http://gateway.test{path}", request, {}, []).read(body)
    assert (reply.usage, reply.model, reply.output["response"]) == (usage, "m", body)


def test_bedrock_wraps_a_model_s_own_events():
    pieces = (base64.b64encode(json.dumps(event).encode()).decode() for event in ANTHROPIC.events)
    stream = b"".join(aws_frame("chunk", {"bytes": piece}) for piece in pieces)
    assert ANTHROPIC.read(stream, AWS_EVENTS) == ANTHROPIC.read(ANTHROPIC.stream, SSE)


def test_the_model_may_be_named_in_the_path_alone():
    assert CONVERSE.read(CONVERSE.whole).model == "us.amazon.nova-pro-v1:0"


@pytest.mark.parametrize(
    "request_body",
    [
        {"tools": [{"type": "function", "function": {"name": "find"}}]},
        {"functions": [{"name": "find"}]},
        {"tools": [{"type": "custom", "name": "find"}, {"type": "web_search"}]},
        {"tools": [{"name": "find"}, {"type": "web_search_20260209", "name": "web_search"}]},
        {"tools": [{"functionDeclarations": [{"name": "find"}]}, {"googleSearch": {}}]},
        {"toolConfig": {"tools": [{"toolSpec": {"name": "find"}}, {"cachePoint": {}}]}},
    ],
)
def test_only_the_caller_s_own_tools_count_as_offered(request_body):
    assert models.offered_tools(models.format_named("openai.chat"), request_body) == ["find"]
