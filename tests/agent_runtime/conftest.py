import os
import sys
from pathlib import Path

import pytest
from peer_environment import CACHE
from warm_executable import warm_executable

from agent_runtime import Runtime


@pytest.fixture(scope="package", autouse=True)
def keep_bytecode():
    """Where bytecode is turned off, each child process would compile every import again."""
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("PYTHONDONTWRITEBYTECODE"):
            patch.delenv("PYTHONDONTWRITEBYTECODE")
            patch.setenv("PYTHONPYCACHEPREFIX", str(CACHE / "bytecode"))
        yield


@pytest.fixture
def executable():
    return str(Path(sys.executable).with_name("agent-runtime"))


@pytest.fixture(scope="package")
def warm(keep_bytecode):
    """The same command, quicker to start."""
    with warm_executable() as path:
        yield path


@pytest.fixture(params=["in-process", "go"])
def engine(request):
    """Arguments for `Runtime`. A test can also ask, indirectly, for "isolated"."""
    if request.param == "go":
        return {"binary": request.getfixturevalue("go_binary")}
    return {"isolated": request.param == "isolated"}


@pytest.fixture
def runtime(engine, model_server):
    """A runtime on each engine, with a tool `echo`, that records to ./traces."""
    return with_echo(Runtime(**engine, env=model_server.environment(), trace_dir="traces"))


@pytest.fixture
def bundled(model_server):
    """The same, on the in-process engine alone."""
    return with_echo(Runtime(env=model_server.environment(), trace_dir="traces"))


def with_echo(runtime):
    runtime.tool("echo")(lambda **args: args)
    return runtime
