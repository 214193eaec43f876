"""Every call that a framework announces has one step, also where no hook sees it."""

import asyncio
from pathlib import Path

import crewai
import crewai_agent
import langchain_agent
import llama_index_agent
import pydantic_ai
import pytest
from calculator import ANSWER, CALL, QUESTION
from crewai_agent import TextModel, text_crew
from ecp_clients import ask, step
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from llama_index.core.agent.workflow import ToolCall, ToolCallResult
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import (
    Context,
    StartEvent,
    StopEvent,
    Workflow,
    step as workflow_step,
)
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from witnesses import (
    ask_in_turn,
    calls_of,
    divide,
    multiply,
    plain_tool,
    ran,
    steps_of,
    unhook,
    wrapping,
)

import ecp
import tracebus
from ecp.adaptors import (
    ECPCrewAIAdapter,
    ECPLangChainAdapter,
    ECPLlamaIndexAdapter,
    ECPPydanticAIAdapter,
)
from tracebus.integrations import _pydantic_ai, _tool_hooks

WATCHED = Path(__file__).with_name("watched")
ARGUMENTS = CALL["arguments"]


def record(adaptor):
    with tracebus.session() as run:
        adaptor.step(QUESTION)
    return run


def outcomes(run):
    return [(name, status, str(output)) for name, _, status, output in calls_of(run)]


def warnings_about(name, caplog):
    return [each for each in caplog.messages if repr(name) in each and "for real" in each]


def cached(crew):
    return ECPCrewAIAdapter(crewai.Crew(agents=crew.agents, tasks=crew.tasks, cache=True))


def test_a_tool_that_does_not_exist_is_a_failed_step(ask_for):
    for adaptor in (
        ECPLlamaIndexAdapter(llama_index_agent.build(divide)),
        ECPCrewAIAdapter(crewai_agent.build(crewai.tools.tool("divide")(divide))),
    ):
        (call,) = steps_of(record(adaptor), "tool")
        assert (call.name, call.input, call.status) == ("multiply", ARGUMENTS, "failure")
        assert "not found" in call.error.message


def test_a_cache_hit_beside_a_real_call_has_its_own_step(ask_for, model_server):
    ask_in_turn(model_server, [ARGUMENTS], [{"a": 2, "b": 8}, ARGUMENTS, {"a": 3, "b": 8}])
    run = record(cached(crewai_agent.build(multiply)))
    assert sorted(ran) == [2, 3, 15]
    steps = sorted((each.input["a"], str(each.output)) for each in steps_of(run, "tool"))
    assert steps == [(2, "16"), (3, "24"), (15, "120"), (15, "120")]


def test_a_cache_hit_in_text_mode_has_the_name_that_the_model_wrote():
    first, other = ("Multiply", ARGUMENTS), ("Multiply", {"a": 2, "b": 8})
    run = record(cached(text_crew(multiply, first, other, first)))
    assert ran == [15, 2]
    # CrewAI appends reminders to some results.
    found = sorted((name, status, output.split()[0]) for name, status, output in outcomes(run))
    assert found == [("Multiply", "success", n) for n in ["120", "120", "16"]]


def test_a_cache_hit_never_lets_its_tool_run_in_a_replay(ask_for, model_server):
    ask_in_turn(model_server, [ARGUMENTS], [ARGUMENTS])
    run = record(cached(crewai_agent.build(multiply)))
    ask_in_turn(model_server, [ARGUMENTS], [ARGUMENTS])
    with tracebus.replay(run) as replay:
        cached(crewai_agent.build(multiply)).step(QUESTION)
    assert outcomes(replay) == outcomes(run) == [("multiply", "success", "120")] * 2
    ask_in_turn(model_server, [ARGUMENTS], [ARGUMENTS])
    with pytest.raises(tracebus.ReplayDivergence), tracebus.replay(replay):
        ECPCrewAIAdapter(crewai_agent.build(multiply)).step(QUESTION)  # It has no cache.
    assert ran == [15]


def test_a_crewai_tool_that_replaces_run_has_a_step_and_a_replay_says_that_it_ran(ask_for, caplog):
    class Multiply(crewai.tools.BaseTool):
        name: str = "multiply"
        description: str = "Multiply two numbers."

        def _run(self, a: int, b: int) -> int:
            return multiply(a, b)

        def run(self, **arguments):
            crewai.tools.tool("divide")(divide).run(**arguments)
            return self._run(**arguments)

    adaptor = ECPCrewAIAdapter(crewai_agent.build(Multiply()))
    run = record(adaptor)
    assert not warnings_about("multiply", caplog)
    assert sorted(outcomes(run)) == [("divide", "success", "1.875"), ("multiply", "success", "120")]
    with tracebus.replay(run):
        adaptor.step(QUESTION)
    assert (ran, len(warnings_about("multiply", caplog))) == ([15, 15], 1)


def test_a_call_in_a_step_of_a_crewai_plan_has_one_step():
    from crewai.agents.parser import parse
    from crewai.agents.step_executor import StepExecutor
    from crewai.utilities.planning_types import TodoItem

    class Plan:
        def kickoff(self, inputs):
            model = TextModel(model="scripted", actions=[("multiply", ARGUMENTS)])
            (agent,) = crewai_agent.build(multiply, model).agents
            executor = StepExecutor(model, [agent.tools[0].to_structured_tool()], agent)
            todo = TodoItem(step_number=1, description="Multiply.")
            return executor._execute_text_tool_with_events(parse(model.call([])), todo).result

    assert outcomes(record(ECPCrewAIAdapter(Plan()))) == [("multiply", "success", "120")]


def custom_workflow(function, *, announces_start=True):
    class Custom(Workflow):
        @workflow_step
        async def answer(self, ctx: Context, event: StartEvent) -> StopEvent:
            call = {"tool_name": "multiply", "tool_kwargs": ARGUMENTS, "tool_id": "c1"}
            if announces_start:
                ctx.write_event_to_stream(ToolCall(**call))
            output = FunctionTool.from_defaults(function).call(**ARGUMENTS)
            ctx.write_event_to_stream(
                ToolCallResult(**call, tool_output=output, return_direct=False)
            )
            return StopEvent(ANSWER)

    return ECPLlamaIndexAdapter(Custom())


@pytest.mark.parametrize("announces_start", [True, False])
def test_calls_that_a_custom_workflow_streams_are_steps(announces_start, caplog):
    adaptor = custom_workflow(multiply, announces_start=announces_start)
    run = record(adaptor)
    assert calls_of(run) == [("multiply", ARGUMENTS, "success", 120)]
    with tracebus.replay(run):
        adaptor.step(QUESTION)
    assert (ran, warnings_about("multiply", caplog)) == ([15], [])


def test_an_unhooked_call_that_a_decorator_also_sees_counts_once():
    class Wrapper:
        @ecp.on_step
        def step(self, text):
            return custom_workflow(tracebus.tool(multiply)).step(text).public_output

    result = asyncio.run(ask(ecp.asgi_app(Wrapper()), step(QUESTION)))["result"]
    assert result["tool_calls"] == [CALL]


def test_pydantic_ais_own_tools_are_steps():
    def reply(messages, info):
        search = ToolCallPart("search_tools", {"queries": ["multiply"]})
        parts = [search, ToolCallPart("multiply", ARGUMENTS), TextPart(ANSWER)]
        return ModelResponse([parts[sum(each.kind == "response" for each in messages)]])

    tools = [pydantic_ai.Tool(multiply, defer_loading=True)]
    adaptor = ECPPydanticAIAdapter(pydantic_ai.Agent(FunctionModel(reply), tools=tools))
    run = record(adaptor)
    assert [each[:2] for each in outcomes(run)] == [
        ("search_tools", "success"),
        ("multiply", "success"),
    ]
    with tracebus.replay(run) as replay:
        adaptor.step(QUESTION)
    assert (ran, outcomes(replay)) == ([15], outcomes(run))


@pytest.fixture
def standing_aside(framework, monkeypatch):
    """The framework's tools are not as its hook expects."""
    libraries = framework.adaptor()._LIBRARIES
    unhook(*libraries)
    monkeypatch.setattr(_tool_hooks, "pkgutil", None)
    monkeypatch.setattr(_pydantic_ai.StepCapability, "get_wrapper_toolset", lambda *_: None)
    yield
    unhook(*libraries)


def test_once_a_hook_stands_aside_calls_are_still_steps(framework, standing_aside, caplog):
    run = record(framework.adaptor(multiply))
    assert outcomes(run) == [("multiply", "success", "120")]
    with tracebus.replay(run):
        framework.adaptor(multiply).step(QUESTION)
    assert (ran, len(warnings_about("multiply", caplog))) == ([15, 15], 1)


def test_once_a_hook_stands_aside_a_tool_that_raises_is_a_failed_step(framework, standing_aside):
    def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        raise OverflowError("too big")

    with tracebus.session() as run:
        try:
            framework.adaptor(multiply).step(QUESTION)
        except OverflowError:
            assert framework.key in ("langchain", "pydantic_ai")
    (call,) = steps_of(run, "tool")
    assert (call.status, call.error.message) == ("failure", "too big")


def test_a_refused_langchain_call_is_not_taken_for_a_namesake_that_is_running():
    def slow(a: int, b: int) -> int:
        """Refuses its own inner call."""
        multiply.invoke({"a": "many", "b": b})
        return a * b

    multiply = tool("multiply")(slow)
    multiply.handle_validation_error = lambda error: "refused"
    run = record(ECPLangChainAdapter(RunnableLambda(lambda text: multiply.invoke(ARGUMENTS))))
    assert [(each[1]["a"], each[3]) for each in calls_of(run)] == [(15, 120), ("many", "refused")]


def test_a_replay_warns_once_of_each_tool_that_it_runs_again(framework, caplog):
    framework.ask_for(ARGUMENTS, ARGUMENTS)
    with tracebus.replay(WATCHED / framework.key):
        framework.adaptor(multiply).step(QUESTION)
    assert (ran, len(warnings_about("multiply", caplog))) == ([15, 15], 1)


def test_a_replay_that_holds_every_tool_back_warns_of_none(framework, caplog):
    with tracebus.replay(record(framework.adaptor(plain_tool()))):
        framework.adaptor(plain_tool()).step(QUESTION)
    assert not warnings_about("multiply", caplog)


@pytest.mark.parametrize("written", ["Get Product", "get_product", "Get Produkt"])
def test_crewai_text_mode_names_a_step_as_the_model_did(written):
    def adaptor():
        named = crewai.tools.tool("Get Product")(multiply)
        return ECPCrewAIAdapter(text_crew(named, (written, ARGUMENTS)))

    run = record(adaptor())
    with tracebus.replay(run):
        adaptor().step(QUESTION)
    assert (ran, outcomes(run)) == ([15], [(written, "success", "120")])


@pytest.mark.parametrize("written", ["Get Product", "get_product"])
def test_crewai_native_mode_sanitises_the_name(written, ask_for, model_server):
    ask_in_turn(model_server, [ARGUMENTS], name=written)
    run = record(ECPCrewAIAdapter(crewai_agent.build(crewai.tools.tool("Get Product")(multiply))))
    assert outcomes(run) == [("get_product", "success", "120")]


@pytest.mark.parametrize("written", ["Get Product", "get_product"])
def test_a_watched_crewai_run_in_text_mode_replays_as_it_did(written):
    """The model of that run wrote ``Get Product``."""
    crew = text_crew(crewai.tools.tool("Get Product")(wrapping()), (written, ARGUMENTS))
    with tracebus.replay(WATCHED / "crewai_text") as replay:
        ECPCrewAIAdapter(crew).step(QUESTION)
    assert (ran, replay.unused) == (["outer"], [])


def test_tokens_of_an_agent_inside_a_tool_are_counted_once():
    class Wrapped(langchain_agent.ScriptedModel):
        def _generate(self, *args, **options):
            result = super()._generate(*args, **options)
            tracebus.llm_wrapper(lambda: result.generations[0].message)()
            return result

    def multiply(a: int, b: int) -> str:
        """Ask an expert."""
        return Wrapped().invoke(QUESTION).content

    run = record(ECPLangChainAdapter(langchain_agent.build(multiply)))
    assert tracebus.load_run(run.path).usage == tracebus.Usage(33, 21)
