import gc
import os
import signal

import go_binary as go
import pytest
from hypothesis import settings
from model_server import ModelServer
from recorded import only_folder
from requirements import require

import acp
from tracebus.recorder import _process, _scope

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# A shell starts a background job with Ctrl-C ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No test may find a real key, a real destination or a telemetry service.
for name in list(os.environ):
    if name.startswith(("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "TRACEBUS_", "OTEL_")):
        del os.environ[name]
os.environ.pop("AGENT_RUNTIME_BIN", None)
os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", DO_NOT_TRACK="1")
os.environ.update(NO_PROXY="127.0.0.1,localhost", no_proxy="127.0.0.1,localhost")
# For the pytest that a test starts, as in pyproject.toml.
os.environ["PYTEST_ADDOPTS"] = "-p no:langsmith_plugin"


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left alone with them at the end."""
    items.sort(key=lambda item: item.path.name != "test_packaging.py")


def pytest_collection_finish():
    """Each full collection would otherwise walk all that the tests have imported."""
    gc.freeze()


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    """Every test starts in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)
    # For the key with which `tracebus record` signs.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path.parent / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.with_name(f"{tmp_path.name}-cache")))


@pytest.fixture(autouse=True)
def process_without_a_run():
    """`acp.init` and strict mode are process-wide, and must not reach the next test."""
    yield
    if _process._default:
        _process._stop(_process._default.recording, "stopped")
    _process._strict = _process._warned_of_stray_step = False
    _scope.current.set(None)


@pytest.fixture
def finish(scratch_directory):
    """Starts a run. Calling the result stops it and gives its folder."""

    def stop_and_read():
        acp.stop()
        return only_folder()

    acp.init()
    return stop_and_read


@pytest.fixture
def go_binary():
    require(go.PATH.exists(), "the Go agent-runtime is missing: run tests/support/go_binary.py")
    return str(go.PATH)


@pytest.fixture
def model_server():
    with ModelServer() as server:
        yield server
