"""What is special to each framework."""

import asyncio
import json
import threading

import crewai
import crewai_agent
import langchain_agent
import llama_index_agent
import pydantic
import pydantic_ai
import pydantic_ai_agent
import pytest
from calculator import ANSWER, CALL, QUESTION, multiply
from langchain.agents.middleware import wrap_tool_call
from langchain_agent import ScriptedModel
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableBranch, RunnableLambda, RunnablePassthrough
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from llama_index.core.workflow import StartEvent, StopEvent, Workflow, step
from pydantic_ai.usage import RunUsage
from recorded import Folder

import acp
import tracebus
from ecp.adaptors import (
    ECPCrewAIAdapter,
    ECPLangChainAdapter,
    ECPLlamaIndexAdapter,
    ECPPydanticAIAdapter,
)
from ecp.testing import AdapterFixture, diff_expected, record_fixture


def replays_clean(key, client, **options):
    fixture = record_fixture(key, client, QUESTION, **options)
    assert diff_expected(AdapterFixture.load(fixture.save("fixture.json"))) == []
    return fixture.expected


def test_langchain_adaptor_is_a_handler_that_reports_each_reply_as_a_thought():
    adaptor = ECPLangChainAdapter(langchain_agent.build())
    assert isinstance(adaptor, BaseCallbackHandler)
    assert adaptor.step(QUESTION).evaluation_context == f"I will multiply.\n{ANSWER}"


@pytest.mark.parametrize("wrap", [lambda graph: graph, lambda graph: graph.with_retry()])
def test_langchain_async_only_tool(wrap):
    @tool("multiply")
    async def later(a: int, b: int) -> int:
        """Multiply two numbers."""
        return multiply(a, b)

    with acp.session() as run:
        result = ECPLangChainAdapter(wrap(langchain_agent.build(later))).step(QUESTION)
    assert (result.public_output, result.tool_calls) == (ANSWER, [CALL])
    tools = [each for each in Folder(run.path).steps if each["phase"] == "tool"]
    assert [each["source"] for each in tools] == ["ecp"]  # The decorator sees the same call.


async def shout(value):
    return "LOUD"


def graph_with_an_async_edge():
    graph = StateGraph(MessagesState).add_node("say", lambda state: {"messages": AIMessage("LOUD")})
    return graph.add_conditional_edges(START, shout, {"LOUD": "say"}).compile()


@pytest.mark.parametrize(
    "build",
    [
        graph_with_an_async_edge,
        lambda: RunnableBranch((bool, shout), str),
        lambda: RunnableBranch((str.isdigit, str), shout),
        lambda: (lambda text: {}) | RunnablePassthrough.assign(output=shout),
        lambda: RunnableLambda(int).with_fallbacks([RunnableLambda(shout)]),
    ],
)
def test_langchain_async_only_part_is_found_wherever_it_is(build):
    assert ECPLangChainAdapter(build()).step(QUESTION).public_output == "LOUD"


def test_langchain_async_only_middleware_works_as_the_docs_say():
    @wrap_tool_call
    async def middleware(request, handler):
        return await handler(request)

    graph = langchain_agent.build(middleware=[middleware])
    adaptor = ECPLangChainAdapter(
        RunnableLambda(graph.ainvoke), input_mapper=lambda text: {"messages": [text]}
    )
    result = adaptor.step(QUESTION)
    assert (result.public_output, result.tool_calls) == (ANSWER, [CALL])


def test_langchain_checkpointer_keeps_history_only_in_a_thread_that_is_named():
    def messages_in_second_step(graph):
        with acp.session() as run:
            adaptor = ECPLangChainAdapter(graph)
            assert [adaptor.step(QUESTION).tool_calls for _ in range(2)] == [[CALL]] * 2
        requests = [each for each in Folder(run.path).steps if each["phase"] == "reason"]
        return len(requests[2]["input"]["messages"])

    graph = langchain_agent.build(checkpointer=InMemorySaver())
    assert messages_in_second_step(graph) == 1
    assert messages_in_second_step(graph.with_config(configurable={"thread_id": "t"})) == 5


@pytest.mark.parametrize(
    ("content", "output"),
    [
        ([{"type": "text", "text": "It is "}, {"type": "reasoning"}, "120."], "It is 120."),
        ("", ""),
    ],
)
def test_langchain_answer_is_the_last_assistant_message(content, output):
    graph = langchain_agent.build(model=ScriptedModel(answer=content))
    assert replays_clean("langchain", graph)["public_output"] == output


def test_langchain_tool_that_returns_directly_gives_the_answer():
    graph = langchain_agent.build(tool(return_direct=True)(multiply))
    assert ECPLangChainAdapter(graph).step(QUESTION).public_output == "120"


def test_langchain_tools_called_by_code_are_reported_even_from_a_bare_thread():
    def chain(text, config):
        tool(multiply).invoke({"a": 1, "b": 2})
        thread = threading.Thread(target=tool(multiply).invoke, args=({"a": 3, "b": 4}, config))
        thread.start()
        thread.join()
        return "done"

    calls = replays_clean("langchain", RunnableLambda(chain))["tool_calls"]
    assert [call["arguments"] for call in calls] == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]


@pytest.mark.parametrize("runnable", [ScriptedModel(), ScriptedModel() | StrOutputParser()])
def test_langchain_models_and_sequences_can_be_recorded(runnable):
    expected = replays_clean("langchain", runnable, adapter_kwargs={"input_mapper": str.upper})
    assert (expected["public_output"], expected["tool_calls"]) == ("I will multiply.", [CALL])


def test_tokens_that_a_decorator_inside_the_model_has_counted_are_not_counted_again():
    class Wrapped(ScriptedModel):
        def _generate(self, *args, **options):
            result = super()._generate(*args, **options)
            acp.llm_wrapper(lambda: result.generations[0].message)()
            return result

    with acp.session() as run:
        result = ECPLangChainAdapter(langchain_agent.build(model=Wrapped())).step(QUESTION)
    recorded = [
        each["usage"]["input_tokens"] for each in Folder(run.path).steps if each.get("usage")
    ]
    assert (result.usage["input_tokens"], recorded) == (22, [11, 11])


def test_tokens_of_an_earlier_decorated_call_do_not_pass_for_the_models():
    def chain(text):
        acp.llm_wrapper(lambda: AIMessage("", usage_metadata=usage))()
        return ScriptedModel().invoke(text)

    usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}
    with acp.session() as run:
        ECPLangChainAdapter(RunnableLambda(chain)).step(QUESTION)
    assert tracebus.load_run(run.path).usage == tracebus.Usage(22, 14)


def test_pydantic_ai_thoughts_leave_out_the_answer():
    result = ECPPydanticAIAdapter(pydantic_ai_agent.build()).step(QUESTION)
    assert result.evaluation_context == "Needs arithmetic.\nI will multiply."


def test_pydantic_ai_structured_output_is_json():
    class Product(pydantic.BaseModel):
        value: int

    expected = replays_clean("pydantic_ai", pydantic_ai_agent.build(output_type=Product))
    assert json.loads(expected["public_output"]) == {"value": 120}
    assert [call["name"] for call in expected["tool_calls"]] == ["multiply", "final_result"]


def test_pydantic_ai_history_is_reported_only_on_request():
    agent = pydantic_ai_agent.build()
    options = {"message_history": asyncio.run(agent.run(QUESTION)).all_messages()}
    assert ECPPydanticAIAdapter(agent, run_kwargs=options).step(QUESTION).tool_calls == [CALL]
    everything = ECPPydanticAIAdapter(agent, run_kwargs=options, include_all_messages=True)
    assert everything.step(QUESTION).tool_calls == [CALL, CALL]


def test_pydantic_ai_running_total_is_reported_by_step():
    adaptor = ECPPydanticAIAdapter(pydantic_ai_agent.build(), run_kwargs={"usage": RunUsage()})
    assert [adaptor.step(QUESTION).usage["total_tokens"] for _ in range(2)] == [36, 36]


def test_llama_index_without_streaming():
    result = ECPLlamaIndexAdapter(llama_index_agent.build(streaming=False)).step(QUESTION)
    assert (result.tool_calls, result.usage["total_tokens"]) == ([CALL], 36)


def test_llama_index_workflow_keeps_its_loop_and_runs_inside_another():
    loops = []

    class Custom(Workflow):
        @step
        async def answer(self, event: StartEvent) -> StopEvent:
            loops.append(asyncio.get_running_loop())
            if event.user_msg == "fail":
                raise LookupError("no answer")
            return StopEvent({"response": event.user_msg, "metadata": {"reasoning": " Echo. "}})

    async def inside_a_loop():
        return adaptor.step("two")

    adaptor = ECPLlamaIndexAdapter(Custom())
    assert adaptor.step("one").evaluation_context == "Echo."
    assert asyncio.run(inside_a_loop()).public_output == "two"
    with pytest.raises(LookupError, match="no answer"):
        adaptor.step("fail")
    assert len(set(loops)) == 1
    assert loops[0].is_running()
    assert replays_clean("llama_index", Custom())["public_output"] == QUESTION


def test_crewai_tool_calls_in_text_mode():
    replies = [
        'Thought: Multiply.\nAction: multiply\nAction Input: {"a": 15, "b": 8}',
        f"Thought: Done.\nFinal Answer: {ANSWER}",
    ]

    class TextModel(crewai.BaseLLM):
        def call(self, messages, *args, **options):
            return replies.pop(0)

        def supports_function_calling(self):
            return False

    expected = replays_clean("crewai", crewai_agent.build(model=TextModel(model="fake")))
    assert (expected["public_output"], expected["tool_calls"]) == (ANSWER, [CALL])
    assert expected["usage"] is None


def test_crewai_parallel_calls_are_paired_with_their_own_results(model_server, monkeypatch):
    for name, value in model_server.environment(["openai"]).items():
        monkeypatch.setenv(name, value)
    calls = [{"id": f"c{a}", "name": "multiply", "args": {"a": a, "b": 2}} for a in (1, 2, 3)]
    model_server.play([{"tool_calls": calls}, {"text": ANSWER}])
    with acp.session() as run:
        result = ECPCrewAIAdapter(crewai_agent.build()).step(QUESTION)
    assert sorted(call["arguments"]["a"] for call in result.tool_calls) == [1, 2, 3]
    steps = [s for s in Folder(run.path).steps if (s["source"], s["phase"]) == ("ecp", "tool")]
    assert {s["input"]["a"]: s["output"] for s in steps} == {1: 2, 2: 4, 3: 6}


def test_crewai_step_without_a_call_does_not_repeat_the_previous_one(model_server, monkeypatch):
    for name, value in model_server.environment(["openai"]).items():
        monkeypatch.setenv(name, value)
    call = {"id": "c1", "name": "multiply", "args": CALL["arguments"]}
    model_server.play([{"tool_calls": [call]}, {"text": ANSWER}, {"text": "Hello."}])
    adaptor = ECPCrewAIAdapter(crewai_agent.build())
    adaptor.step(QUESTION)
    result = adaptor.step("Hi")
    assert (result.evaluation_context, result.tool_calls) == ("Hello.", None)
    assert result.usage["total_tokens"] == 18


def test_a_decorated_tool_is_recorded_without_its_frameworks_context():
    @acp.tool
    def stock(ctx: pydantic_ai.RunContext, sku: str, context: dict | None = None) -> int:
        return 3

    agent = pydantic_ai.Agent("test", tools=[stock])
    with acp.session() as run:
        answer = agent.run_sync("Hi").output
    assert Folder(run.path).column("input") == [{"sku": "a", "context": None}]
    with acp.replay(run, strict=True):
        assert agent.run_sync("Hi").output == answer
