import contextlib
import sys
from pathlib import Path

import anyio
import pytest
from bundles import call, node, write_bundle
from ecp_clients import Child, ask, request, step
from recorded import Folder, only_folder, program

import acp
import ecp
import tracebus
from agent_runtime import Runtime, ask as ask_a_person
from ecp.adaptors import ECPFlowAdapter

pytestmark = pytest.mark.anyio

SECRET = "sk-" + "A1b2" * 8


@acp.tool
def search(query, api_key=None):
    return "found"


@acp.llm_wrapper
def think():
    return {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}


def searched(query, api_key=None):
    return {"name": "search", "arguments": {"query": query, "api_key": api_key}}


@pytest.fixture
def serve():
    """Serves a function as a step hook, and ends its scenario afterwards."""
    apps = []

    def make(function, **options):
        class Agent:
            step = staticmethod(ecp.on_step(lambda text: function(text)))

        apps.append(ecp.asgi_app(Agent(), **options))

        async def say(text="x"):
            response = await ask(apps[-1], step(text))
            return response.get("result") or response["error"]

        return say

    yield make
    for app in apps:
        app.scenarios.end()
    tracebus.flush()


@pytest.mark.parametrize("trace_dir", [None, "traces"])
async def test_calls_and_tokens_are_filled_in_for_each_request(serve, trace_dir):
    shared = ecp.Result()
    say = serve(lambda text: (search(text), think(), think()) and shared, trace_dir=trace_dir)
    for text in ("one", "two"):
        result = await say(text)
        assert result["tool_calls"] == [searched(text)]
        assert result["usage"] == {"input_tokens": 20, "output_tokens": 10, "total_tokens": 30}
    assert shared == ecp.Result()
    assert Path("traces").exists() == bool(trace_dir)


async def test_what_a_hook_sets_is_kept(serve):
    result = await serve(
        lambda text: (search(text), think()) and ecp.Result(tool_calls=[], usage={})
    )()
    assert (result["tool_calls"], result["usage"]) == ([], {})


async def test_the_evaluator_gets_real_arguments_and_the_folder_masked_ones(serve):
    result = await serve(lambda text: search(SECRET, api_key="hunter2"), trace_dir="traces")()
    assert result["tool_calls"] == [searched(SECRET, "hunter2")]
    recorded = only_folder().everything()
    assert SECRET not in recorded and "hunter2" not in recorded


async def test_arguments_that_a_step_keeps_out_of_the_folder_stay_out(serve):
    @acp.tool(capture_input=False)
    def sign(document):
        pass

    result = await serve(lambda text: sign("private letter"), trace_dir="traces")()
    assert result["tool_calls"] == [{"name": "sign", "arguments": {"document": "private letter"}}]
    assert "private letter" not in only_folder().everything()


@pytest.mark.parametrize("account", [None, [{"name": "sign", "arguments": {"d": "letter"}}] * 2])
async def test_a_namesake_or_a_hooks_own_account_lets_no_withheld_argument_in(serve, account):
    def hook(text):
        acp.tool("sign")(lambda document: None)("public")
        acp.tool("sign", capture_input=False)(lambda document: None)("letter")
        return ecp.Result(tool_calls=account)

    await serve(hook, trace_dir="traces")()
    assert "letter" not in only_folder().everything()
    recorded = [each["arguments"] for each in only_folder().steps[-1]["output"]["tool_calls"]]
    assert recorded == ["[not recorded]" if account else {"document": "public"}, "[not recorded]"]


async def test_arguments_are_those_of_the_moment_of_the_call(serve):
    @acp.tool
    def drain(queue):
        queue.clear()

    assert (await serve(lambda text: drain([1]))())["tool_calls"][0]["arguments"] == {"queue": [1]}


async def test_keyword_arguments_are_reported_as_the_caller_wrote_them(serve):
    @acp.tool
    def find(kind, /, kwargs=None, **filters):
        pass

    def hook(text):
        find("a"), find("a", {"x": 1}, api_key="hunter2"), find("a", kind="b")

    calls = (await serve(hook, trace_dir="traces")())["tool_calls"]
    assert [each["arguments"] for each in calls] == [
        {"kind": "a", "kwargs": None},
        {"kind": "a", "kwargs": {"x": 1}, "api_key": "hunter2"},
        {"kind": "a", "kwargs": None, "filters": {"kind": "b"}},
    ]
    assert "hunter2" not in only_folder().everything()


async def test_a_session_inside_the_hook_hides_nothing(serve):
    def hook(text):
        with acp.session() as runs[0]:
            search(text), think()

    runs = [None]
    result = await serve(hook)()
    assert (result["tool_calls"], result["usage"]["total_tokens"]) == ([searched("x")], 15)
    assert Folder(runs[0].path).column("name") == ["search", "think"]


async def test_retries_count_once_and_failed_and_inner_calls_count(serve):
    @acp.tool(retry_policy=1)
    def flaky(query):
        raise OSError(search(query))

    def hook(text):
        with contextlib.suppress(OSError):
            flaky(text)

    assert [each["name"] for each in (await serve(hook)())["tool_calls"]] == [
        "search",
        "flaky",
        "search",
    ]


async def test_overlapping_requests_never_see_each_others_calls():
    arrived, results = {"a": anyio.Event(), "b": anyio.Event()}, {}

    class Agent:
        @ecp.on_step
        async def step(self, text):
            search(text)
            arrived[text].set()
            for event in arrived.values():
                await event.wait()
            await anyio.to_thread.run_sync(search, text)

    async def send(text):
        results[text] = (await ask(app, step(text)))["result"]["tool_calls"]

    app = ecp.asgi_app(Agent())
    async with anyio.create_task_group() as group:
        for text in arrived:
            group.start_soon(send, text)
    assert results == {text: [searched(text)] * 2 for text in arrived}


async def test_a_subscriber_hears_requests_with_no_folder(serve):
    events = []
    with tracebus.subscribe(events.append):
        await serve(search)("q")
    finished = [each for each in events if isinstance(each, tracebus.StepFinished)]
    assert [(each.source, each.phase, each.name) for each in finished] == [
        ("acp", "tool", "search"),
        ("ecp", "act", "agent/step"),
    ]
    assert (finished[1].input, finished[1].output["public_output"]) == ({"input": "q"}, "found")


async def test_a_stop_iteration_is_reported_and_recorded_as_itself(serve):
    error = await serve(lambda text: next(iter(())), trace_dir="traces")()
    assert error == {"code": -32000, "message": "StopIteration: "}
    assert only_folder().steps[0]["error"]["type"] == "StopIteration"


async def test_a_run_is_listed_under_its_agents_name():
    @ecp.agent(name="Calculator")
    class Agent:
        pass

    await ask(ecp.asgi_app(Agent(), trace_dir="traces"), request("initialize"))
    assert only_folder().meta["agent_version"] == "Calculator"


async def test_a_failed_hook_fails_its_step_and_its_scenario():
    class Agent:
        @ecp.on_step
        def step(self, text):
            raise KeyError(text)

    app = ecp.asgi_app(Agent(), trace_dir="traces")
    for message in (request("fly"), step("x")):
        await ask(app, message)
    folder = only_folder()
    await ask(app, request("initialize"))
    assert folder.column("name", "status") == [("agent/fly", "failure"), ("agent/step", "failure")]
    assert (folder.meta["status"], folder.meta["error"]["type"]) == ("failure", "KeyError")


@pytest.mark.parametrize("prefix", ["", "async "])
@pytest.mark.parametrize("start", ["ecp.serve(Agent())", "acp.init(); ecp.serve(Agent())"])
def test_the_folder_is_complete_when_the_reply_arrives(prefix, start):
    command = program(f"""
        import acp, ecp

        class Agent:
            @ecp.on_step
            {prefix}def step(self, text):
                return [acp.tool("echo")(str)(number) for number in range(100)]

        {start}
    """)
    with Child(command, {"TRACEBUS_DIR": "traces"}) as child:
        child.ask(request("initialize"))
        child.say("x")
        child.kill()
    folder = only_folder()
    assert folder.column("name") == ["agent/initialize", *["echo"] * 100, "agent/step"]
    assert len(list((folder.path / "tools").iterdir())) == 100


def test_request_flow_tool_and_decorated_step_are_one_tree_in_one_folder():
    command = [sys.executable, Path(__file__).with_name("agents") / "bundle.py"]
    with Child(command, {"TRACEBUS_DIR": "traces"}) as child:
        assert child.say("A-1") == "EUR"
    steps = {each["step_id"]: each for each in only_folder().steps}
    lineage = [next(each for each in steps.values() if each["source"] == "acp")]
    while parent := lineage[0]["parent_id"]:
        lineage.insert(0, steps[parent])
    assert [(each["source"], each["phase"], each["name"]) for each in lineage] == [
        ("ecp", "act", "agent/step"),
        ("ecp", "act", "quote"),
        ("flow", "act", "quote"),
        ("flow", "act", "get_quote"),
        ("flow", "tool", "pricing.get_quote@v1"),
        ("acp", "tool", "read_price_list"),
    ]
    assert [each["parent_id"] for each in steps.values()].count(None) == 1


@pytest.fixture
def runtime():
    runtime = Runtime()

    @runtime.tool("text.shout")
    @acp.tool
    def shout(text):
        return {"loud": text.upper()}

    return runtime


def bundle(inputs, outputs, kind="string"):
    path = write_bundle({"n": call("text.shout", text="$.inputs.question")}, outputs=outputs)
    flow = path / "flows/main/v1/flow.json"
    declared = ", ".join(f'"{name}": {{"type": "{kind}"}}' for name in inputs)
    flow.write_text(
        f'\ufeff{{"Inputs": {{{declared}}},\r\n{flow.read_text()[1:]}', encoding="utf-8"
    )
    return path


async def test_a_flow_tool_that_is_also_decorated_counts_once(serve, runtime):
    path = bundle(["question"], {"answer": "$.n.output.loud"})
    result = await serve(lambda text: runtime.run(path, {"question": text}))("hi")
    assert result["tool_calls"] == [{"name": "text.shout", "arguments": {"text": "hi"}}]


def test_a_bundle_with_one_input_and_one_output_needs_no_settings(runtime):
    adaptor = ECPFlowAdapter(runtime, bundle(["question"], {"answer": "$.n.output.loud"}))
    assert adaptor.step("{é}") == ecp.Result(
        public_output="{É}",
        evaluation_context='{"answer":"{É}"}',
        tool_calls=[{"name": "text.shout", "arguments": {"text": "{é}"}}],
    )


def test_a_bundle_that_asks_a_person_is_paused_and_no_failure(runtime):
    path = bundle(["question"], {"answer": "$.n.output.loud"})
    runtime.tool("text.shout")(lambda text: {"loud": ask_a_person(f"Shout {text}?")})
    adaptor = ECPFlowAdapter(runtime, path, output_key="answer", run_kwargs={"checkpoint": "state"})
    with acp.session() as run:
        for text in ("hi", "bye"):
            result = adaptor.step(text)
            assert (result.status, result.public_output) == ("paused", f"Shout {text}?")
            assert result.tool_calls == [{"name": "text.shout", "arguments": {"text": text}}]
    assert "failure" not in {step.status for step in tracebus.load_run(run.path).steps()}


@pytest.mark.parametrize("text", ['["a"]', '{"question": ["a"]}'])
def test_an_only_input_that_is_no_string_is_given_as_json(runtime, text):
    path = bundle(["question"], {"answer": "$.inputs.question"}, "array")
    runtime.tool("text.shout")(lambda text: {})
    assert ECPFlowAdapter(runtime, path).step(text).public_output == '["a"]'


def test_a_bundle_is_read_as_leniently_as_the_runtime_reads_it(runtime):
    path = bundle(["question"], {"answer": "$.inputs.question"}, "array")
    flow = path / "flows/main/v1/flow.json"
    loose = b'"description": "caf\xe9", "Type": "array"'
    flow.write_bytes(flow.read_bytes().replace(b'"type": "array"', loose))
    runtime.tool("text.shout")(lambda text: {})
    assert ECPFlowAdapter(runtime, path).step('[ "a" ]').public_output == '["a"]'


def test_a_bundle_with_several_inputs_and_outputs_speaks_json(runtime):
    path = bundle(["question", "tone"], {"a": "$.n.output.loud", "b": "$.inputs.tone"})
    adaptor = ECPFlowAdapter(runtime, path)
    assert adaptor.step('{"question": "q", "tone": "t"}').public_output == '{"a":"Q","b":"t"}'
    with pytest.raises(ValueError, match=r"question, tone.*input_mapper"):
        adaptor.step("words")
    with pytest.raises(ValueError, match="Its outputs: a, b"):
        ECPFlowAdapter(runtime, path, output_key="c")


def test_a_bundle_reports_the_tokens_of_each_step(model_server):
    model_server.play([{"text": "Hello."}] * 2)
    ask_model = node("prompt", model="openai/gpt-4o-mini", user="Hi")
    path = write_bundle({"n": ask_model}, outputs={"answer": "$.n.output.text"})
    adaptor = ECPFlowAdapter(Runtime(env=model_server.environment()), path)
    for result in (adaptor.step("x"), adaptor.step("y")):
        assert (result.public_output, result.usage["total_tokens"]) == ("Hello.", 18)
