"""These checks run in the environment that has the frameworks: `make test-frameworks`."""

import importlib
import os

import environments
import pytest
from calculator import ANSWER, ASKED, CALL
from witnesses import ran

import ecp.adaptors

# The frameworks read their telemetry settings as they are imported.
os.environ.update(environments.OFFLINE)

CLASSES = {
    "crewai": "ECPCrewAIAdapter",
    "langchain": "ECPLangChainAdapter",
    "llama_index": "ECPLlamaIndexAdapter",
    "pydantic_ai": "ECPPydanticAIAdapter",
}


class Framework:
    def __init__(self, key, ask_for):
        self.key = key
        self.ask_for = ask_for
        self.build = importlib.import_module(f"{key}_agent").build

    def adaptor(self, *args):
        return getattr(ecp.adaptors, CLASSES[self.key])(self.build(*args))


@pytest.fixture(autouse=True)
def nothing_has_run():
    ran.clear()


@pytest.fixture
def ask_for(model_server, monkeypatch):
    """Scripts every framework's model to call the tool with each of the given arguments."""

    def script(*arguments):
        ASKED[:] = arguments
        calls = [{"id": f"c{n}", "name": "multiply", "args": a} for n, a in enumerate(arguments)]
        model_server.play([{"tool_calls": calls}, {"text": ANSWER}] * 4)

    for name, value in model_server.environment(["openai"]).items():
        monkeypatch.setenv(name, value)
    script(CALL["arguments"])
    yield script
    ASKED[:] = [CALL["arguments"]]


@pytest.fixture(params=CLASSES)
def framework(request, ask_for):
    return Framework(request.param, ask_for)
