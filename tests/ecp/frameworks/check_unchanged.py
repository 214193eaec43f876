"""Tools as users write them do the same with an adaptor around their agent as without."""

import asyncio

import crewai
import crewai_agent
import langchain_agent
import llama_index_agent
import pytest
from calculator import CALL, QUESTION
from crewai_agent import text_crew
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException, tool
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.tools import FunctionTool, ToolMetadata, ToolOutput
from llama_index.core.tools.types import BaseTool as LlamaTool
from llama_index.core.workflow import Context
from pydantic import PrivateAttr
from witnesses import ask_in_turn, calls_of, divide, multiply

import tracebus
from ecp.adaptors import ECPCrewAIAdapter, ECPLangChainAdapter, ECPLlamaIndexAdapter

ARGUMENTS = CALL["arguments"]


def stateful(base):
    class Stateful(base):
        name: str = "multiply"
        description: str = "Multiply two numbers."
        count: int = 0
        _seen: list = PrivateAttr(default_factory=list)
        _total: int = PrivateAttr(0)

        @property
        def state(self):
            return self.count, self._seen, self._total

        def _run(self, a: int, b: int):
            self.count += 1
            self._total += a * b
            self._seen.append(type(self) is base)
            return f"{a * b} {self.state}"

    return Stateful


def overriding_run(base):
    class Overriding(stateful(base)):
        def run(self, *args, **options):
            self.count += 10
            return super().run(*args, **options)

    return Overriding


def calling_another(base, call):
    class Calling(stateful(base)):
        def _run(self, a: int, b: int):
            return f"{call(a, b)} {super()._run(a, b)}"

    return Calling


def with_artifact(a: int, b: int, config: RunnableConfig, callbacks=None):
    """Multiply two numbers."""
    return f"{a * b} {bool(config)} {bool(callbacks)}", {"factors": (a, b)}


async def later(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


def refusing(a: int, b: int) -> int:
    """Multiply two numbers."""
    raise ToolException("too big")


def texts(a: str, b: str) -> str:
    """Join two texts."""
    return a + b


def structured(function=None, **options):
    return lambda: StructuredTool.from_function(function, name="multiply", **options)


LANGCHAIN = {
    "stateful": stateful(BaseTool),
    "overriding run": overriding_run(BaseTool),
    "calling another": calling_another(BaseTool, lambda a, b: tool(divide).run({"a": a, "b": b})),
    "return_direct": structured(multiply, return_direct=True),
    "artifact": structured(with_artifact, response_format="content_and_artifact"),
    "handle_tool_error": structured(refusing, handle_tool_error=lambda error: f"No: {error}"),
    "handle_validation_error": structured(texts, handle_validation_error=True),
    "refused": structured(texts),
    "both forms": structured(multiply, coroutine=later),
    "one string": lambda: Tool("multiply", lambda text: text, "", handle_tool_error=True),
}


@pytest.mark.parametrize("asynchronous", [False, True], ids=["plain", "async"])
@pytest.mark.parametrize("kind", LANGCHAIN)
def test_langchain(kind, asynchronous):
    seen = []

    def converse(text):
        graph = langchain_agent.build(made := LANGCHAIN[kind]())
        given = {"messages": [text]}
        state = asyncio.run(graph.ainvoke(given)) if asynchronous else graph.invoke(given)
        messages = [each.model_dump(exclude={"id"}) for each in state["messages"]]
        seen.append((messages, getattr(made, "state", None)))

    converse(QUESTION)
    with tracebus.session() as run:
        ECPLangChainAdapter(RunnableLambda(converse)).step(QUESTION)
    assert seen[0] == seen[1]
    assert [step.name for step in tracebus.load_run(run.path).steps()].count("multiply") == 1


Stateful = stateful(crewai.tools.BaseTool)
CREWAI = {
    "stateful": Stateful,
    "overriding run": overriding_run(crewai.tools.BaseTool),
    "calling another": calling_another(
        crewai.tools.BaseTool, lambda a, b: crewai.tools.tool(divide).run(a, b)
    ),
    "usage limit": lambda: Stateful(max_usage_count=1),
    "result_as_answer": lambda: Stateful(result_as_answer=True),
    "function with a limit": lambda: crewai.tools.tool("multiply", max_usage_count=1)(multiply),
    "async": lambda: crewai.tools.tool("multiply")(later),
    "raising": lambda: crewai.tools.tool("multiply")(refusing),
    "refused": lambda: crewai.tools.tool("multiply")(texts),
}


@pytest.mark.parametrize("mode", ["native", "text"])
@pytest.mark.parametrize("kind", CREWAI)
def test_crewai(kind, mode, ask_for, model_server):
    calls = [ARGUMENTS, {"a": 2, "b": 3}]

    def converse(start):
        made = CREWAI[kind]()
        ask_in_turn(model_server, *([each] for each in calls))
        crew = crewai_agent.build(made)
        if mode == "text":
            crew = text_crew(made, *(("multiply", each) for each in calls))
        start(crew)
        output = crew.tasks[0].output
        return output.raw, output.messages, made.current_usage_count, getattr(made, "state", None)

    alone = converse(lambda crew: crew.kickoff({"input": QUESTION}))
    with tracebus.session():
        assert converse(lambda crew: ECPCrewAIAdapter(crew).step(QUESTION)) == alone


class Counting(FunctionTool):
    state = 0

    def _parse_tool_output(self, output):
        self.state += 1
        return super()._parse_tool_output(output)


class Overriding(FunctionTool):
    state = 0

    async def acall(self, **arguments):
        self.state += 1
        return await super().acall(**arguments)


class Plain(LlamaTool):
    metadata = ToolMetadata("Multiply two numbers.", "multiply")

    def __call__(self, input):
        raise NotImplementedError


class ByKeyword(FunctionAgent):
    async def _call_tool(self, ctx, tool, tool_input):
        return await super()._call_tool(ctx=ctx, tool=tool, tool_input=tool_input)


LLAMA_INDEX = {
    "stateful": lambda: Counting.from_defaults(multiply),
    "overriding acall": lambda: Overriding.from_defaults(multiply),
    "return_direct": lambda: FunctionTool.from_defaults(multiply, return_direct=True),
    "callback": lambda: FunctionTool.from_defaults(
        multiply, callback=lambda n: ToolOutput("multiply", f"{n}!", raw_input={})
    ),
    "no function": Plain,
}


@pytest.mark.parametrize("agent_class", [FunctionAgent, ByKeyword])
@pytest.mark.parametrize("kind", LLAMA_INDEX)
def test_llama_index(kind, agent_class, caplog):
    async def converse():
        made = LLAMA_INDEX[kind]()
        agent = agent_class(tools=[made], llm=llama_index_agent.build().llm)
        output = await agent.run(QUESTION, ctx=(context := Context(agent)))
        messages = await (await context.store.get("memory")).aget_all()
        return output.response.content, str(messages), getattr(made, "state", None)

    class Workflow:
        async def run(self, user_msg):
            return str(await converse())

    with tracebus.session() as run:
        adapted = ECPLlamaIndexAdapter(Workflow()).step(QUESTION).public_output
    assert adapted == str(asyncio.run(converse()))
    assert len(calls_of(run)) == 1
    assert "does not fit" not in caplog.text
