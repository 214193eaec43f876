"""A framework's tool calls are held back in a replay, and the framework cannot tell."""

import asyncio
import logging
import shutil
import threading
from pathlib import Path
from typing import Annotated

import crewai
import crewai_agent
import langchain_agent
import llama_index_agent
import pydantic_ai
import pydantic_ai_agent
import pytest
from calculator import ANSWER, CALL, QUESTION
from crewai.tools.tool_failure import ToolFailure
from langchain.tools import ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, interrupt
from llama_index.core.agent.workflow import AgentWorkflow
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.tools import FunctionTool, QueryEngineTool
from llama_index.core.workflow import Context, HumanResponseEvent
from pydantic_ai.capabilities import Hooks
from recorded import eventually
from witnesses import Product, calls_of, plain_tool, ran, steps_of, unhook, wrapping

import tracebus
from ecp.adaptors import (
    ECPCrewAIAdapter,
    ECPLangChainAdapter,
    ECPLlamaIndexAdapter,
    ECPPydanticAIAdapter,
)

# Made by the release whose adaptors only watched tool calls, with the tool `wrapping`.
WATCHED = Path(__file__).with_name("watched")
ARGUMENTS = CALL["arguments"]


def told_to_the_model(run):
    return sorted(str(message) for message in steps_of(run, "reason")[-1].input["messages"])


def record_and_replay(build):
    """Take a step of an adaptor from *build* twice. Return the recorded run and the result."""
    with tracebus.session() as run:
        recorded = build().step(QUESTION)
    live = list(ran)
    with tracebus.replay(run) as replay:
        replayed = build().step(QUESTION)
    assert ran == live
    assert not replay.unused
    assert (replayed.public_output, replayed.usage) == (recorded.public_output, recorded.usage)
    assert sorted(map(str, replayed.tool_calls)) == sorted(map(str, recorded.tool_calls))
    assert sorted(map(str, calls_of(replay))) == sorted(map(str, calls_of(run)))
    if steps_of(run, "reason"):
        assert told_to_the_model(replay) == told_to_the_model(run)
    return run, recorded


def async_tool():
    async def multiply(a: int, b: int) -> Product:
        """Multiply two numbers."""
        await asyncio.sleep(0)
        return plain_tool()(a, b)

    return multiply


@pytest.mark.parametrize("make_tool", [plain_tool, async_tool])
@pytest.mark.parametrize("factors", [[15], [1, 2, 3]], ids=["one", "parallel"])
def test_tools_do_not_run_again(framework, make_tool, factors):
    framework.ask_for(*({"a": a, "b": 8} for a in factors))
    run, result = record_and_replay(lambda: framework.adaptor(make_tool()))
    assert (sorted(ran), result.public_output) == (factors, ANSWER)
    assert sorted(calls_of(run), key=str) == [
        ("multiply", {"a": a, "b": 8}, "success", {"value": a * 8}) for a in factors
    ]


def test_a_tool_that_raised_raises_again(framework):
    def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        ran.append(a)
        raise OverflowError("too big")

    if framework.key in ("crewai", "llama_index"):  # They tell the model.
        run, _ = record_and_replay(lambda: framework.adaptor(multiply))
        assert "too big" in str(told_to_the_model(run))
    else:
        with tracebus.session() as run, pytest.raises(OverflowError):
            framework.adaptor(multiply).step(QUESTION)
        with tracebus.replay(run), pytest.raises(OverflowError, match="too big"):
            framework.adaptor(multiply).step(QUESTION)
    assert ran == [15]
    assert [step.error.type for step in steps_of(run, "tool")] == ["OverflowError"]


def test_a_changed_argument_diverges(framework):
    adaptor = framework.adaptor(plain_tool())
    with tracebus.session() as run:
        adaptor.step(QUESTION)
    framework.ask_for({"a": 16, "b": 8})
    with pytest.raises(tracebus.ReplayDivergence, match=r"15.*16"), tracebus.replay(run):
        adaptor.step(QUESTION)
    assert ran == [15]


def test_an_override_reaches_the_model(framework):
    adaptor = framework.adaptor(plain_tool())
    with tracebus.session() as run:
        adaptor.step(QUESTION)
    (call,) = steps_of(run, "tool")
    with tracebus.replay(run, overrides={call.step_id: "out of paper"}) as replay:
        adaptor.step(QUESTION)
    assert "out of paper" in str(told_to_the_model(replay))


def test_a_decorated_call_is_replayed_along_with_the_tool_around_it(framework):
    record_and_replay(lambda: framework.adaptor(wrapping()))
    assert ran == ["outer", "inner"]


class Opaque(str):
    """A result that no replay can make again."""

    def __new__(cls, value):
        made = super().__new__(cls, value)
        made.lock = threading.Lock()
        return made


def test_a_tool_whose_result_is_lost_runs_again_around_its_decorated_call(framework):
    with tracebus.session() as run:
        framework.adaptor(wrapping(Opaque)).step(QUESTION)
    with tracebus.replay(run) as replay:
        framework.adaptor(wrapping(Opaque)).step(QUESTION)
    assert ran == ["outer", "inner", "outer"]
    assert told_to_the_model(replay) == told_to_the_model(run)


def test_a_tool_with_no_decorated_call_never_runs_again():
    def multiply(a: int, b: int):
        """Multiply two numbers."""
        ran.append(a)
        return Opaque(a * b)

    adaptor = langchain_adaptor(multiply)()
    with tracebus.session() as run:
        adaptor.step(QUESTION)
    with pytest.raises(tracebus.ReplayError, match="faithfully"), tracebus.replay(run):
        adaptor.step(QUESTION)
    assert ran == [15]


def test_a_tool_that_was_under_way_when_its_run_ended_does_not_run_again(tmp_path):
    def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        ran.append(a)
        eventually(lambda: len(ran) > 1 or steps_of(run, "tool"))
        shutil.copytree(run.path, tmp_path / "cut", dirs_exist_ok=True)
        return a * b

    adaptor = langchain_adaptor(multiply)()
    with tracebus.session() as run:
        adaptor.step(QUESTION)
    with pytest.raises(tracebus.ReplayDivergence), tracebus.replay(tmp_path / "cut"):
        adaptor.step(QUESTION)
    assert ran == [15]


def test_a_run_whose_tool_calls_were_only_watched_replays_as_it_did(framework):
    with tracebus.replay(WATCHED / framework.key) as replay:
        result = framework.adaptor(wrapping()).step(QUESTION)
    assert (result.public_output, ran, replay.unused) == (ANSWER, ["outer"], [])
    assert "120" in str(told_to_the_model(replay))


def test_outside_an_adaptors_step_a_tool_is_not_recorded(framework):
    framework.adaptor().step(QUESTION)
    agent = framework.build(plain_tool())

    async def run_workflow():
        await agent.run(QUESTION)

    with tracebus.session() as run:
        {
            "crewai": lambda: agent.kickoff({"input": QUESTION}),
            "langchain": lambda: agent.invoke({"messages": [QUESTION]}),
        }.get(framework.key, lambda: asyncio.run(run_workflow()))()
    assert (ran, list(tracebus.load_run(run.path).steps())) == ([15], [])


def test_a_hook_that_does_not_fit_warns_once_and_stands_aside(request, monkeypatch, caplog):
    unhook("langchain_core")  # As in a new process.
    request.addfinalizer(lambda: unhook("langchain_core"))
    original = BaseTool.run
    monkeypatch.setattr(BaseTool, "run", lambda *args, **options: original(*args, **options))
    adaptor = ECPLangChainAdapter(langchain_agent.build(plain_tool()))
    with caplog.at_level(logging.WARNING), tracebus.session() as run:
        results = [adaptor.step(QUESTION) for _ in range(2)]
    assert [(each.public_output, each.tool_calls) for each in results] == [(ANSWER, [CALL])] * 2
    assert (ran, [call[:3] for call in calls_of(run)]) == (
        [15, 15],
        [("multiply", ARGUMENTS, "success")] * 2,
    )
    (warning,) = caplog.messages
    assert "does not fit this version of langchain_core" in warning


@pytest.mark.parametrize("key", ["crewai", "langchain"])
def test_arguments_that_the_framework_refuses_are_a_failed_step(key, ask_for):
    ask_for({"a": "many", "b": 8})
    run, _ = record_and_replay(
        {
            "crewai": lambda: ECPCrewAIAdapter(crewai_agent.build(plain_tool())),
            "langchain": lambda: ECPLangChainAdapter(langchain_agent.build(plain_tool())),
        }[key]
    )
    assert (ran, calls_of(run)) == ([], [("multiply", {"a": "many", "b": 8}, "failure", None)])
    assert "valid integer" in steps_of(run, "tool")[0].error.message


def langchain_adaptor(function, **options):
    return lambda: ECPLangChainAdapter(langchain_agent.build(function, **options))


def test_langchain_injected_arguments_reach_the_tool_and_not_its_step():
    def multiply(
        a: int,
        b: int,
        runtime: ToolRuntime,
        config: RunnableConfig,
        state: Annotated[dict, InjectedState],
    ) -> Command:
        """Multiply two numbers."""
        ran.append((state["messages"][0].content, config["metadata"]["langgraph_node"]))
        return Command(update={"messages": [ToolMessage(a * b, tool_call_id=runtime.tool_call_id)]})

    run, _ = record_and_replay(langchain_adaptor(multiply))
    assert ran == [(QUESTION, "tools")]
    assert [step.input for step in steps_of(run, "tool")] == [ARGUMENTS]


def test_langchain_callbacks_and_error_handling_run_in_a_replay():
    heard = []

    class Listener(BaseCallbackHandler):
        def on_tool_end(self, output, **details):
            heard.append((output.tool_call_id, output.status, output.content))

    class Multiply(BaseTool):
        name: str = "multiply"
        description: str = "Multiply two numbers."
        count: int = 0

        def _run(self, a: int, b: int, run_manager=None):
            self.count += bool(run_manager)
            raise ToolException("too big")

    multiply = Multiply(handle_tool_error=True, callbacks=[Listener()])
    run, _ = record_and_replay(langchain_adaptor(multiply))
    assert (multiply.count, heard) == (1, [("c1", "error", "too big")] * 2)
    assert steps_of(run, "tool")[0].error.type == "ToolException"


def test_langchain_model_under_a_wrapper_is_held_back_too():
    class Wrapped(langchain_agent.ScriptedModel):
        def _generate(self, messages, **options):
            @tracebus.llm_wrapper
            def ask(last):
                ran.append("model")
                return langchain_agent.ScriptedModel()._generate(messages)

            return ask(messages[-1].content)

    record_and_replay(langchain_adaptor(plain_tool(), model=Wrapped()))
    assert ran == ["model", 15, "model"]


def test_langchain_tool_on_a_bare_thread():
    def chain(text, config):
        results = []
        multiply = tool(plain_tool())
        thread = threading.Thread(target=lambda: results.append(multiply.invoke(ARGUMENTS, config)))
        thread.start()
        thread.join()
        return repr(results)

    run, result = record_and_replay(lambda: ECPLangChainAdapter(RunnableLambda(chain)))
    assert (result.public_output, len(calls_of(run))) == ("[Product(value=120)]", 1)


@pytest.mark.parametrize("key", ["crewai", "langchain"])
def test_a_failure_that_a_tool_returns_is_a_failed_step(key, ask_for):
    def multiply(a: int, b: int):
        """Multiply two numbers."""
        ran.append(a)
        if key == "crewai":
            return ToolFailure(message="too big")
        return ToolMessage("too big", tool_call_id="c1", status="error")

    run, _ = record_and_replay(
        {
            "crewai": lambda: ECPCrewAIAdapter(crewai_agent.build(multiply)),
            "langchain": langchain_adaptor(multiply),
        }[key]
    )
    (step,) = steps_of(run, "tool")
    assert (step.status, step.error.message) == ("failure", "too big")
    assert "too big" in str(told_to_the_model(run))


@pytest.mark.parametrize(
    "decorate", [lambda function: function, tracebus.tool(retry_policy=2)], ids=["plain", "retried"]
)
def test_langgraph_interrupt_is_no_failure_and_resumes(decorate):
    @decorate
    def multiply(a: int, b: int) -> str:
        """Multiply two numbers."""
        ran.append(a)
        return f"{a * b}, {interrupt('May I?')}"

    def converse():
        graph = langchain_agent.build(multiply, checkpointer=InMemorySaver())
        thread = {"configurable": {"thread_id": "t"}}
        ECPLangChainAdapter(graph.with_config(thread)).step(QUESTION)
        (question,) = graph.get_state(thread).interrupts
        resume = ECPLangChainAdapter(
            graph.with_config(thread), input_mapper=lambda text: Command(resume=text)
        )
        answer = resume.step("yes").public_output
        return question.value, answer, graph.get_state(thread).values["messages"][-2].content

    with tracebus.session() as run:
        assert converse() == ("May I?", ANSWER, "120, yes")
    assert ran == [15, 15]
    statuses = {step.status for step in tracebus.load_run(run.path).steps()}
    assert not statuses & {"failure", "retry"}
    with tracebus.replay(run) as replay:
        assert converse() == ("May I?", ANSWER, "120, yes")
    assert (ran, replay.unused) == ([15, 15], [])


def test_pydantic_ai_step_has_the_models_arguments_and_no_context():
    def multiply(ctx: pydantic_ai.RunContext[str], a: int, b: float, unit: str = "m") -> float:
        """Multiply two numbers."""
        ran.append(ctx.deps)
        return a * b

    agent = pydantic_ai_agent.build(multiply)
    run, _ = record_and_replay(lambda: ECPPydanticAIAdapter(agent, run_kwargs={"deps": "db"}))
    assert (ran, str(calls_of(run)[0][1])) == (["db"], str(ARGUMENTS))


@pytest.mark.parametrize("raised", [pydantic_ai.ModelRetry("Again."), pydantic_ai.CallDeferred()])
def test_pydantic_ai_control_flow_is_no_failure(raised):
    def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        ran.append(a)
        raise raised

    agent = pydantic_ai_agent.build(multiply, output_type=[str, pydantic_ai.DeferredToolRequests])
    with tracebus.session() as run:
        ECPPydanticAIAdapter(agent).step(QUESTION)
    with tracebus.replay(run) as replay:
        result = ECPPydanticAIAdapter(agent).step(QUESTION)
    assert (ran, told_to_the_model(replay)) == ([15], told_to_the_model(run))
    assert (result.public_output == ANSWER) == isinstance(raised, pydantic_ai.ModelRetry)
    assert steps_of(run, "tool")[0].status not in ("failure", "retry")


def test_pydantic_ai_error_hooks_run_in_a_replay():
    def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        ran.append(a)
        raise OverflowError("too big")

    recovered = []

    async def recover(ctx, *, error, **details):
        recovered.append(repr(error))
        return "recovered"

    agent = pydantic_ai_agent.build(multiply, capabilities=[Hooks(tool_execute_error=recover)])
    run, _ = record_and_replay(lambda: ECPPydanticAIAdapter(agent))
    assert recovered == ["OverflowError('too big')"] * 2
    assert steps_of(run, "tool")[0].status == "failure"


def test_llama_index_step_has_no_context_and_no_partial_parameters():
    async def multiply(ctx: Context, a: int, b: int, password: str) -> int:
        """Multiply two numbers."""
        ran.append((type(ctx), password))
        return a * b

    function = FunctionTool.from_defaults(multiply, partial_params={"password": "swordfish"})
    run, _ = record_and_replay(lambda: ECPLlamaIndexAdapter(llama_index_agent.build(function)))
    assert (ran, calls_of(run)) == (
        [(Context, "swordfish")],
        [("multiply", ARGUMENTS, "success", 120)],
    )


def test_llama_index_tool_that_is_no_function(ask_for):
    class Engine(CustomQueryEngine):
        def custom_query(self, query_str):
            ran.append(query_str)
            return "120"

    ask_for({"input": "15 * 8"})
    engine = QueryEngineTool.from_defaults(Engine(), name="multiply")
    run, _ = record_and_replay(lambda: ECPLlamaIndexAdapter(llama_index_agent.build(engine)))
    assert ran == ["15 * 8"]
    assert "120" in str(told_to_the_model(run))


def test_llama_index_waiting_for_an_event_is_no_failure():
    async def multiply(ctx: Context, a: int, b: int) -> str:
        """Multiply two numbers."""
        try:
            await ctx.wait_for_event(HumanResponseEvent, timeout=0.01)
        except TimeoutError:
            return "Nobody answered."

    with tracebus.session() as run:
        ECPLlamaIndexAdapter(llama_index_agent.build(multiply)).step(QUESTION)
    assert [step.status for step in steps_of(run, "tool")] == ["cancelled", "success"]
    with tracebus.replay(run) as replay:
        ECPLlamaIndexAdapter(llama_index_agent.build(multiply)).step(QUESTION)
    assert calls_of(replay) == calls_of(run)


def test_llama_index_hand_off_happens_in_a_replay():
    def hand_off(messages, **options):
        arguments = {"to_agent": "expert", "reason": "Arithmetic."}
        call = ToolCallBlock(tool_call_id="h", tool_name="handoff", tool_kwargs=arguments)
        return ChatMessage(role="assistant", blocks=[call])

    def build():
        desk = llama_index_agent.build(name="desk", description="Greets.")
        desk.llm = llama_index_agent.ScriptedModel(response_generator=hand_off, is_chat_model=True)
        expert = llama_index_agent.build(name="expert", description="Multiplies.")
        return ECPLlamaIndexAdapter(AgentWorkflow([desk, expert], root_agent="desk"))

    run, result = record_and_replay(build)
    assert (result.public_output, [call[0] for call in calls_of(run)]) == (ANSWER, ["handoff"])


@pytest.mark.parametrize("make_tool", [plain_tool, async_tool])
def test_crewai_text_mode(make_tool):
    class TextModel(crewai.BaseLLM):
        def call(self, messages, *args, **options):
            if "value=120" in str(messages):
                return f"Thought: Done.\nFinal Answer: {ANSWER}"
            return 'Thought: Multiply.\nAction: multiply\nAction Input: {"a": 15, "b": 8}'

        def supports_function_calling(self):
            return False

    model = TextModel(model="scripted")
    run, result = record_and_replay(
        lambda: ECPCrewAIAdapter(crewai_agent.build(make_tool(), model))
    )
    assert result.public_output == ANSWER
    assert calls_of(run) == [("multiply", ARGUMENTS, "success", {"value": 120})]


def test_crewai_tool_class_counts_its_uses_in_a_replay(ask_for):
    class Multiply(crewai.tools.BaseTool):
        name: str = "Multiply"
        description: str = "Multiply two numbers."

        def _run(self, a: int, b: int) -> int:
            ran.append(a)
            return a * b

    tools = [Multiply(), Multiply()]
    fresh = iter(tools)
    run, _ = record_and_replay(lambda: ECPCrewAIAdapter(crewai_agent.build(next(fresh))))
    assert ([each.current_usage_count for each in tools], ran) == ([1, 1], [15])
    assert calls_of(run) == [("multiply", ARGUMENTS, "success", 120)]
