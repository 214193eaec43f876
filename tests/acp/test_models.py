"""`llm_wrapper` around the real clients, which talk to the scripted model server."""

import anthropic
import httpx2
import model_server as scripted
import openai
import pytest
import responses_format
from google import genai
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk

import acp

CALL = {"id": "call_1", "name": "search", "args": {"query": "cats"}}
CALLS = [{"id": "call_1", "name": "search", "arguments": {"query": "cats"}}]
REQUEST = {"model": "m-1", "messages": [{"role": "user", "content": "Hi"}]}
WITH_USAGE = {"stream_options": {"include_usage": True}}
# On trio, openai's stream leaves a generator of httpcore2 to the collector, recorded or not.
HTTPCORE_WARNING = "ignore:Async generator '(httpcore|httpx|openai):ResourceWarning"

# The provider's own counts, and what they come to: in, out, cached, cache writes, reasoning.
USAGE = {
    "openai": {
        "prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 2},
        "completion_tokens_details": {"reasoning_tokens": 3},
    },
    "anthropic": {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 20},
    "gemini": {"cachedContentTokenCount": 4, "toolUsePromptTokenCount": 1},
}
OPENAI, ANTHROPIC, GEMINI = (11, 7, 4, 2, 3), (131, 7, 100, 20, 0), (12, 7, 4, 0, 2)


@pytest.fixture
def connect(model_server, monkeypatch):
    """Scripts one reply with detailed usage, and gives a client's arguments."""

    def with_details(provider):
        build_whole, build_stream = scripted.FORMATS[provider]

        def whole(reply, model):
            built = build_whole(reply, model + "-dated")
            built.get("usage", built.get("usageMetadata")).update(USAGE[provider])
            return built

        def stream(whole, request):
            for event in build_stream(whole, request):
                if event.get("type") == "message_start":
                    event["message"]["usage"].update(USAGE[provider])
                yield event

        monkeypatch.setitem(scripted.FORMATS, provider, (whole, stream))

    def arguments(provider):
        with_details(provider)
        model_server.play([{"text": "Hello there", "thinking": "Hmm", "tool_calls": [CALL]}])
        url = f"http://127.0.0.1:{model_server.server_address[1]}"
        key = f"dummy-{provider}-key"
        if provider == "gemini":
            return {"api_key": key, "http_options": {"base_url": url}}
        return {"api_key": key, "base_url": url + "/v1" * (provider == "openai")}

    return arguments


def check(folder, usage, model="m-1-dated"):
    (step,) = folder.steps
    assert (step["phase"], step["status"], step["model"]) == ("reason", "success", model)
    assert (step["output"]["text"], step["output"]["tool_calls"]) == ("Hello there", CALLS)
    assert (step["usage"] and tuple(step["usage"].values())) == usage
    assert folder.meta["usage_by_model"] == ({model: step["usage"]} if usage else {})
    assert "dummy-" not in folder.everything()
    return step


def test_openai_reply(finish, connect):
    with openai.OpenAI(**connect("openai")) as client:
        reply = acp.llm_wrapper(lambda client: client.chat.completions.create(**REQUEST))(client)
    assert check(finish(), OPENAI)["output"]["response"] == reply.model_dump()


@pytest.mark.parametrize(("options", "usage"), [(WITH_USAGE, OPENAI), ({}, None)])
def test_openai_stream(finish, connect, model_server, options, usage):
    with openai.OpenAI(**connect("openai")) as client:
        stream = acp.llm_wrapper(client.chat.completions.create)(**REQUEST, **options, stream=True)
        assert isinstance(stream, openai.Stream) and stream.response.status_code == 200
        with stream as chunks:
            text = "".join(c.choices[0].delta.content or "" for c in chunks if c.choices)
    assert text == "Hello there"
    assert model_server.requests[0][2] == {**REQUEST, **options, "stream": True}
    check(finish(), usage)


@pytest.mark.anyio
@pytest.mark.filterwarnings(HTTPCORE_WARNING)
@pytest.mark.parametrize("streamed", [False, True])
async def test_async_openai(finish, connect, streamed):
    async with openai.AsyncOpenAI(**connect("openai")) as client:
        ask = acp.llm_wrapper(
            lambda **options: client.chat.completions.create(**REQUEST, **options)
        )
        if streamed:
            async with await ask(stream=True, **WITH_USAGE) as stream:
                assert isinstance(stream, openai.AsyncStream)
                assert len([chunk async for chunk in stream]) == 8
        else:
            await ask()
    check(finish(), OPENAI)


def test_openai_stream_closed_early(finish, connect):
    with openai.OpenAI(**connect("openai")) as client:
        stream = acp.llm_wrapper(client.chat.completions.create)(**REQUEST, stream=True)
        next(stream), next(stream)
        stream.close()
        assert stream.response.is_closed
    assert finish().column("status", "output") == [("success", {"text": "Hello"})]


@pytest.mark.parametrize("read", [list, lambda stream: stream.get_final_completion()])
def test_openai_stream_helper(finish, connect, read):
    with openai.OpenAI(**connect("openai")) as client:
        ask = acp.llm_wrapper(lambda: client.chat.completions.stream(**REQUEST, **WITH_USAGE))
        with ask() as stream:
            read(stream)
    check(finish(), OPENAI)


def test_a_refused_request_is_a_failure(finish, connect, model_server):
    with openai.OpenAI(**connect("openai")) as client:
        model_server.play([{"status": 400}])
        ask = acp.llm_wrapper(lambda model: client.chat.completions.stream(**REQUEST))
        with pytest.raises(openai.BadRequestError), ask("m-1"):
            pass
    (step,) = finish().steps
    assert (step["status"], step["model"]) == ("failure", "m-1")
    assert (step["error"]["module"], step["error"]["type"]) == ("openai", "BadRequestError")


@pytest.mark.parametrize(
    "use",
    [
        lambda responses: acp.llm_wrapper(responses.create)(model="m-1", input="Hi"),
        lambda responses: list(
            acp.llm_wrapper(responses.create)(model="m-1", input="", stream=True)
        ),
        lambda responses: read_helper(responses, list),
        lambda responses: read_helper(responses, lambda stream: stream.get_final_response()),
    ],
    ids=["reply", "stream", "helper", "final response"],
)
def test_openai_responses(finish, connect, monkeypatch, use):
    responses_format.serve(monkeypatch)
    with openai.OpenAI(**connect("openai") | {"api_key": responses_format.KEY}) as client:
        use(client.responses)
    check(finish(), (11, 7, 4, 0, 2), model="m-1")


def read_helper(responses, read):
    with acp.llm_wrapper(responses.stream)(model="m-1", input="Hi") as stream:
        read(stream)


@pytest.mark.parametrize("streamed", [False, True])
def test_anthropic(finish, connect, streamed):
    with anthropic.Anthropic(**connect("anthropic")) as client:
        reply = acp.llm_wrapper(client.messages.create)(**REQUEST, max_tokens=50, stream=streamed)
        assert list(reply)
    assert check(finish(), ANTHROPIC)["input"]["max_tokens"] == 50


@pytest.mark.parametrize(
    "read",
    [list, lambda stream: list(stream.text_stream), lambda stream: stream.get_final_message()],
)
def test_anthropic_stream_helper(finish, connect, read):
    with (
        anthropic.Anthropic(**connect("anthropic")) as client,
        acp.llm_wrapper(client.messages.stream)(**REQUEST, max_tokens=50) as stream,
    ):
        assert isinstance(stream, anthropic.MessageStream) and read(stream)
    assert check(finish(), ANTHROPIC)["metadata"] == {}


@pytest.mark.anyio
async def test_async_anthropic_stream_helper(finish, connect):
    async with (
        anthropic.AsyncAnthropic(**connect("anthropic")) as client,
        acp.llm_wrapper(client.messages.stream)(**REQUEST, max_tokens=50) as stream,
    ):
        assert [text async for text in stream.text_stream] == ["Hello", " there"]
    check(finish(), ANTHROPIC)


@pytest.mark.parametrize("method", ["generate_content", "generate_content_stream"])
def test_gemini(finish, connect, method):
    with genai.Client(**connect("gemini")) as client:
        assert list(acp.llm_wrapper(getattr(client.models, method))(model="m-1", contents="Hi"))
    check(finish(), GEMINI)


@pytest.mark.anyio
async def test_async_gemini_stream(finish, connect):
    arguments = connect("gemini")
    async with httpx2.AsyncClient() as http:
        arguments["http_options"]["httpx_async_client"] = http
        with genai.Client(**arguments) as client:
            ask = acp.llm_wrapper(client.aio.models.generate_content_stream)
            assert len([chunk async for chunk in await ask(model="m-1", contents="Hi")]) == 3
    check(finish(), GEMINI)


def langchain_usage(tokens_in, tokens_out, **details):
    total = tokens_in + tokens_out
    return {
        "input_tokens": tokens_in,
        "output_tokens": tokens_out,
        "total_tokens": total,
        **details,
    }


DETAILS = {
    "input_token_details": {"cache_read": 4, "cache_creation": 2},
    "output_token_details": {"reasoning": 3},
}


def test_langchain_message(finish):
    message = AIMessage(
        [{"type": "reasoning", "reasoning": "Hmm"}, "Hello", {"type": "text", "text": " there"}],
        tool_calls=[CALL],
        usage_metadata=langchain_usage(11, 7, **DETAILS),
        response_metadata={"model_name": "m-1-dated"},
    )
    acp.llm_wrapper(GenericFakeChatModel(messages=iter([message])).invoke)("Hi")
    check(finish(), OPENAI)


def test_langchain_chunks_add_up(finish):
    opening = {"index": 0, "id": "call_1", "name": "search", "args": '{"query": '}
    chunks = [
        AIMessageChunk("Hello", usage_metadata=langchain_usage(11, 1, **DETAILS)),
        AIMessageChunk(" there", tool_call_chunks=[opening]),
        AIMessageChunk(
            "",
            tool_call_chunks=[{"index": 0, "args": '"cats"}'}],
            usage_metadata=langchain_usage(0, 6),
            response_metadata={"model_name": "m-1-dated"},
        ),
    ]
    assert list(acp.llm_wrapper(lambda: iter(chunks))()) == chunks
    check(finish(), OPENAI)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_reply_handed_on_by_another_wrapper_counts_once(finish, connect, streamed):
    with anthropic.Anthropic(**connect("anthropic")) as client:
        inner = acp.llm_wrapper(client.messages.create)
        list(acp.llm_wrapper(lambda: inner(**REQUEST, max_tokens=5, stream=streamed))())
    folder = finish()
    assert [bool(usage) for usage in folder.column("usage")] == [True, False]
    assert folder.meta["usage_by_model"]["m-1-dated"]["output_tokens"] == 7
