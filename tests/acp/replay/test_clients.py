"""The real clients are recorded, by `instrument` or `llm_wrapper`, and replayed with no server."""

import anthropic
import openai
import pydantic
import pytest
import responses_format
from google import genai
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from recorded import Folder
from wire_server import WireServer, completion_events, event_stream

import acp
import tracebus
from tracebus.analysis import diff_runs

CHAT = {"model": "m-1", "messages": [{"role": "user", "content": "Hi"}]}
COUNTED = {**CHAT, "stream_options": {"include_usage": True}}
MESSAGE = {**CHAT, "max_tokens": 50}
RESPONSE = {"model": "m-1", "input": "Hi"}
TEXT = '{"city": "Paris"}'
REPLY = {"text": TEXT, "tool_calls": [{"id": "call_1", "name": "find", "args": {"q": 1}}]}

# Clients leave the generators of a stream unclosed, which trio reports.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Async generator '(http|openai|tracebus):ResourceWarning"
)


class Place(pydantic.BaseModel):
    city: str


@pytest.fixture
def connect(model_server, monkeypatch):
    responses_format.serve(monkeypatch)
    url = f"http://127.0.0.1:{model_server.server_address[1]}"

    def make(api, *, asynchronous=False):
        key = f"dummy-{api}-key"
        if api == "anthropic":
            kind = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
            return kind(api_key=key, base_url=url, max_retries=0)
        kind = openai.AsyncOpenAI if asynchronous else openai.OpenAI
        return kind(api_key=key, base_url=f"{url}/v1", max_retries=0)

    return make


def read(manager, how=list):
    with manager as stream:
        return how(stream)


def described(value):
    """Types, values and which fields were set."""
    if isinstance(value, list):
        return [described(item) for item in value]
    if isinstance(value, pydantic.BaseModel):
        name = type(value).__name__.partition("[")[0]
        return name, value.model_dump(warnings=False), value.model_fields_set
    return value


def check_recording(run, replay, name):
    (step,) = Folder(run.path).steps
    assert (step["name"], step["model"], step["status"]) == (name, "m-1", "success")
    assert step["output"]["text"] == TEXT
    assert (step["usage"]["input_tokens"], step["usage"]["output_tokens"]) == (11, 7)
    assert diff_runs(tracebus.load_run(run.path), tracebus.load_run(replay.path)).same
    assert "dummy-" not in Folder(run.path).everything()


USES = {
    "openai create": lambda c: c.chat.completions.create(**CHAT),
    "openai copy": lambda c: c.with_options(timeout=30).chat.completions.create(**CHAT),
    "openai streamed": lambda c: read(c.chat.completions.create(**COUNTED, stream=True)),
    "openai parse": lambda c: c.chat.completions.parse(**CHAT, response_format=Place),
    "openai helper": lambda c: read(c.chat.completions.stream(**COUNTED, response_format=Place)),
    "responses create": lambda c: c.responses.create(**RESPONSE),
    "responses streamed": lambda c: list(c.responses.create(**RESPONSE, stream=True)),
    "responses parse": lambda c: c.responses.parse(**RESPONSE, text_format=Place).output_parsed,
    "responses helper": lambda c: read(
        c.responses.stream(**RESPONSE), lambda stream: stream.get_final_response()
    ),
    "anthropic create": lambda c: c.messages.create(**MESSAGE),
    "anthropic streamed": lambda c: list(c.messages.create(**MESSAGE, stream=True)),
    "anthropic parse": lambda c: c.messages.parse(**MESSAGE, output_format=Place).parsed_output,
    "anthropic helper": lambda c: read(
        c.messages.stream(**MESSAGE), lambda s: [*s.text_stream, s.get_final_message()]
    ),
}
STEP_NAMES = {
    "openai": "openai.chat",
    "responses": "openai.responses",
    "anthropic": "anthropic.messages",
}


@pytest.mark.parametrize("use", USES)
def test_an_instrumented_client(connect, model_server, use):
    api = use.split()[0]
    model_server.play([REPLY, REPLY])
    with connect(api) as client:
        expected = described(USES[use](client))
        assert acp.instrument(acp.instrument(client)) is client
        with acp.session() as run:
            assert described(USES[use](client)) == expected
        with acp.replay(run) as replay:
            assert described(USES[use](client)) == expected
    assert len(model_server.requests) == 2 and model_server.requests[0] == model_server.requests[1]
    assert Folder(run.path).steps[0]["input"] == model_server.requests[1][2]
    check_recording(run, replay, STEP_NAMES[api])


async def read_async(manager):
    async with manager as stream:
        return [event async for event in stream]


async def read_awaited(request):
    return await read_async(await request)


ASYNC_USES = {
    "openai create": lambda c: c.chat.completions.create(**CHAT),
    "openai streamed": lambda c: read_awaited(c.chat.completions.create(**COUNTED, stream=True)),
    "openai parse": lambda c: c.chat.completions.parse(**CHAT, response_format=Place),
    "openai helper": lambda c: read_async(c.chat.completions.stream(**COUNTED)),
    "responses create": lambda c: c.responses.create(**RESPONSE),
    "responses helper": lambda c: read_async(c.responses.stream(**RESPONSE)),
    "anthropic create": lambda c: c.messages.create(**MESSAGE),
    "anthropic streamed": lambda c: read_awaited(c.messages.create(**MESSAGE, stream=True)),
    "anthropic helper": lambda c: read_async(c.messages.stream(**MESSAGE)),
}


@pytest.mark.anyio
@pytest.mark.parametrize("use", ASYNC_USES)
async def test_an_instrumented_async_client(connect, model_server, use):
    api = use.split()[0]
    model_server.play([REPLY])
    async with acp.instrument(connect(api, asynchronous=True)) as client:
        async with acp.session() as run:
            expected = described(await ASYNC_USES[use](client))
        async with acp.replay(run) as replay:
            assert described(await ASYNC_USES[use](client)) == expected
    assert len(model_server.requests) == 1
    check_recording(run, replay, STEP_NAMES[api])


WRAPPED = {
    "openai create": (USES["openai create"], lambda reply: reply),
    "openai streamed": (lambda c: c.chat.completions.create(**COUNTED, stream=True), read),
    "openai helper": (lambda c: c.chat.completions.stream(**COUNTED), read),
    "responses helper": (lambda c: c.responses.stream(**RESPONSE), read),
    "anthropic helper": (
        lambda c: c.messages.stream(**MESSAGE),
        lambda manager: read(manager, lambda s: [*s.text_stream, s.get_final_message()]),
    ),
}


@pytest.mark.parametrize("instrumented", [False, True])
@pytest.mark.parametrize("use", WRAPPED)
def test_a_wrapper_replays_and_counts_tokens_once(connect, model_server, use, instrumented):
    request, consume = WRAPPED[use]
    model_server.play([REPLY])
    with connect(use.split()[0]) as client:
        ask = acp.llm_wrapper("ask")(lambda: request(client))
        if instrumented:
            acp.instrument(client)
        with acp.session() as run:
            expected = described(consume(ask()))
        with acp.replay(run) as replay:
            assert described(consume(ask())) == expected
    for recorded in map(tracebus.load_run, (run.path, replay.path)):
        assert (recorded.step_count, recorded.usage.total_tokens) == (1 + instrumented, 18)
    assert len(model_server.requests) == 1


@pytest.mark.anyio
async def test_a_wrapped_async_helper_replays(connect, model_server):
    model_server.play([REPLY])
    async with connect("anthropic", asynchronous=True) as client:
        ask = acp.llm_wrapper("ask")(lambda: client.messages.stream(**MESSAGE))
        async with acp.session() as run:
            expected = described(await read_async(ask()))
        async with acp.replay(run):
            assert described(await read_async(ask())) == expected


def test_a_wrapped_helper_that_parses_says_what_to_use(connect, model_server):
    model_server.play([REPLY])
    with connect("openai") as client:
        ask = acp.llm_wrapper(lambda: client.chat.completions.stream(**CHAT, response_format=Place))
        with acp.session() as run:
            read(ask())
        with pytest.raises(acp.ReplayError, match=r"tracebus\.instrument"), acp.replay(run):
            ask()


def test_a_helper_left_early_ends_its_step_at_once():
    with WireServer() as server, acp.session() as run:
        server.play(event_stream(completion_events(["one"])[:1], ending="silent"))
        with acp.instrument(openai.OpenAI(api_key="dummy-key", base_url=server.url)) as client:
            with client.chat.completions.stream(**CHAT) as stream:
                next(stream)
            acp.flush()
            ((status, metadata),) = Folder(run.path).column("status", "metadata")
        assert (status, metadata["closed_early"]) == ("success", True)


def test_gemini_and_langchain_replies_replay(model_server):
    model_server.play([REPLY, REPLY])
    options = {"base_url": model_server.base_urls()["GOOGLE_GEMINI_BASE_URL"]}
    fake = GenericFakeChatModel(messages=iter(["one two", "three four"]))
    with genai.Client(api_key="dummy-gemini-key", http_options=options) as client:

        def agent():
            request = {"model": "m-1", "contents": "Hi"}
            return [
                acp.llm_wrapper(client.models.generate_content)(**request),
                *acp.llm_wrapper(client.models.generate_content_stream)(**request),
                acp.llm_wrapper(fake.invoke)("Hi"),
                *acp.llm_wrapper(fake.stream)("Hi"),
            ]

        with acp.session() as run:
            expected = agent()
        with acp.replay(run):
            assert agent() == expected


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_refusal_comes_back_as_the_clients_exception(connect, model_server, api):
    model_server.play([{"status": 429, "text": "slow down", "headers": {"Retry-After": "7"}}])
    kind = {"openai": openai, "anthropic": anthropic}[api].RateLimitError
    with acp.instrument(connect(api)) as client:
        with acp.session() as run, pytest.raises(kind) as original:
            USES[f"{api} create"](client)
        with acp.replay(run), pytest.raises(kind) as replayed:
            USES[f"{api} create"](client)
    assert (str(replayed.value), replayed.value.status_code) == (str(original.value), 429)
    assert replayed.value.body == original.value.body
    assert replayed.value.response.headers["retry-after"] == "7"
    assert replayed.value.response.json() == original.value.response.json()


def test_a_reply_can_be_sent_back_and_a_client_needs_no_key(connect, model_server):
    def agent(client):
        first = client.chat.completions.create(**CHAT).choices[0].message
        reply = client.chat.completions.create(model="m-1", messages=[*CHAT["messages"], first])
        return reply.choices[0].message.content

    model_server.play([REPLY, {"text": "done"}])
    with acp.instrument(connect("openai")) as client, acp.session() as run:
        agent(client)
    with acp.replay(run), acp.instrument(openai.OpenAI(base_url=client.base_url)) as keyless:
        assert agent(keyless) == "done"


def test_other_endpoints_are_recorded_too_and_do_not_slip_out_of_a_replay(connect, model_server):
    with acp.instrument(connect("openai")) as client:
        with acp.session() as run, pytest.raises(openai.NotFoundError):
            client.batches.cancel("batch_1")
        assert Folder(run.path).column("name", "status") == [("POST 127.0.0.1", "failure")]
        model_server.shutdown()
        with acp.replay(run), pytest.raises(openai.NotFoundError):
            client.batches.cancel("batch_1")
        with pytest.raises(acp.ReplayDivergence, match="batch_2"), acp.replay(run):
            client.batches.cancel("batch_2")


def test_instrument_refuses_what_is_no_client():
    for wrong in (openai, openai.OpenAI, "client"):
        with pytest.raises(TypeError, match="llm_wrapper"):
            acp.instrument(wrong)


def test_tokens_count_once_when_the_reader_breaks_out(connect, model_server):
    model_server.play([REPLY])
    with acp.instrument(connect("anthropic")) as client, acp.session() as run:
        for event in acp.llm_wrapper(lambda: client.messages.create(**MESSAGE, stream=True))():
            if event.type == "message_stop":
                break
    recorded = tracebus.load_run(run.path)
    assert (recorded.step_count, recorded.usage.total_tokens) == (2, 18)


def test_a_raw_response_has_its_text_and_tokens_recorded(connect, model_server):
    model_server.play([REPLY])
    with acp.instrument(connect("openai")) as client, acp.session() as run:
        assert client.chat.completions.with_raw_response.create(**CHAT).parse().model == "m-1"
    (step,) = tracebus.load_run(run.path).steps()
    assert (step.output["text"], step.usage.total_tokens) == (TEXT, 18)
