"""The plugin, in a project of its own."""

import sys
from pathlib import Path

import pytest
from recorded import run_command

TESTS = """
import contextlib, os, pathlib
import pytest
import acp

PROMPT = os.environ.get("PROMPT", "hello")

@acp.tool
def search(query):
    with open("calls.txt", "a") as file:
        file.write("x")
    return ("hit", query)

@acp.tool
async def fetch(url):
    return search(url)

@pytest.fixture
def account():
    yield search("create")
    search("delete")

@pytest.mark.tracebus
@pytest.mark.parametrize("query", ["a/b", "A/B"])
def test_marked(account, query):
    with contextlib.suppress(Exception):
        assert search(query + PROMPT) == ("hit", query + PROMPT)

def test_fixture(tracebus_run):
    for _ in range(2):
        with acp.session():
            search("own session")
    assert [step.name for step in tracebus_run.load().steps()] == ["search"]

@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.tracebus(ignore=["url"])
async def test_async(anyio_backend):
    assert (await fetch(PROMPT))[0] == "hit"
"""


def run_pytest(*arguments, exit_code=0, **env):
    plugins = ["-p", "tracebus.pytest_plugin", "-p", "anyio.pytest_plugin"]
    command = [sys.executable, "-m", "pytest", "-q", "-rs", *plugins, *arguments]
    env = {"CI": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TMPDIR": str(Path.cwd()), **env}
    return run_command(command, exit_code=exit_code, env=env).stdout


@pytest.fixture(autouse=True)
def project(scratch_directory):
    Path("test_agent.py").write_text(TESTS)


def test_a_missing_recording_skips_locally_and_fails_in_ci():
    output = run_pytest()
    assert "5 skipped" in output and "--tracebus-record" in output
    assert "5 errors" in run_pytest(CI="true", exit_code=1)
    assert not Path("calls.txt").exists()


def test_tests_are_recorded_on_request_and_replayed_afterwards():
    assert "5 passed" in run_pytest("--tracebus-record")
    recordings = {path.name.lower() for path in Path("recordings/test_agent").iterdir()}
    assert len(recordings) == 5 and "test_fixture" in recordings
    assert "5 passed" in run_pytest(CI="true")
    output = run_pytest(PROMPT="changed", exit_code=1)
    assert "2 failed, 3 passed" in output and "ReplayDivergence" in output
    assert Path("calls.txt").read_text() == "x" * 10 and not Path("traces").exists()


def test_a_failing_test_keeps_its_old_recording_and_unused_calls_warn():
    run_pytest("--tracebus-record", "-k", "fixture")
    Path("test_agent.py").write_text(
        "def test_fixture(tracebus_run):\n    assert not tracebus_run.recording"
    )
    run_pytest("--tracebus-record", exit_code=1)
    assert "did not make 2 of the recorded calls" in run_pytest()


def test_other_projects_load_nothing_but_the_plugin():
    Path("test_agent.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    loaded = [m for m in sys.modules if m.startswith(('tracebus', 'msgspec', 'acp'))]\n"
        "    assert sorted(loaded) == ['tracebus', 'tracebus.pytest_plugin']\n"
    )
    assert "1 passed" in run_command([sys.executable, "-m", "pytest", "-q"]).stdout


def test_a_misspelt_option_is_an_error():
    Path("test_agent.py").write_text(TESTS.replace("ignore=", "ingore="))
    assert "takes only the keywords" in run_pytest("--tracebus-record", "-k", "async", exit_code=1)


OTHER_KINDS = """
import random, unittest
import pytest
import acp

pytestmark = pytest.mark.tracebus(ignore=["now"])
clock = acp.tool("clock")(lambda now: 1)

@pytest.mark.tracebus(on_miss="raise")
def test_options_add_up():
    clock(random.random())

@pytest.mark.skipif(True, reason="not here")
def test_skipped():
    pass

class TestCase(unittest.TestCase):
    def test_passes(self):
        clock(1)

    def test_broken(self):
        self.fail("no")

def test_broken_subtest(subtests):
    with subtests.test():
        assert False
"""


def test_only_passing_tests_are_stored_and_skipped_ones_need_no_recording():
    Path("test_agent.py").write_text(OTHER_KINDS)
    assert "tracebus show --dir" in run_pytest("--tracebus-record", exit_code=1)
    recordings = {path.name for path in Path("recordings/test_agent").iterdir()}
    assert recordings == {"test_options_add_up", "TestCase.test_passes"}
    assert "2 passed, 1 skipped" in run_pytest("-k", "not broken", CI="true")


TWO_SESSIONS = """
import os, pytest, tracebus

@tracebus.tool
def stock(sku):
    return f"{sku} is {os.environ['STOCK']}"

@pytest.mark.tracebus(**eval(os.environ["OPTIONS"]))
def test_two():
    for sku in "ab":
        with tracebus.session():
            print(f"<{stock(sku)}>")
"""


@pytest.mark.parametrize(
    ("options", "printed", "warns"),
    [
        ({"overrides": {1: "new"}}, "<new>\n<b is recorded>", True),
        ({"overrides": {(1, 1): "new"}}, "<new>\n<b is recorded>", False),
        ({"overrides": {(2, 1): "new"}}, "<a is recorded>\n<new>", False),
        ({"live_from": 1}, "<a is live>\n<b is live>", True),
        ({"live_from": (2, 1)}, "<a is recorded>\n<b is live>", False),
    ],
)
def test_a_step_is_chosen_in_the_first_session_or_in_the_one_named(options, printed, warns):
    Path("test_agent.py").write_text(TWO_SESSIONS)
    run_pytest("--tracebus-record", OPTIONS="{}", STOCK="recorded")
    output = run_pytest("-rP", OPTIONS=repr(options), STOCK="live")
    assert printed in output and ("(1, 1) or (2, 1)" in output) == warns


def test_the_summary_names_arguments_that_a_replay_could_not_compare():
    chosen, masked = ("-k", "marked", "-W", "error"), " sk-" + "aB3x" * 10
    assert "compared" not in run_pytest(*chosen, "--tracebus-record", PROMPT=masked)
    output = run_pytest(*chosen, PROMPT=masked + "other")
    assert "test_marked[a/b] passed, but 1 value could not be compared:" in output
    assert "tool search, input.query: part of it is masked" in output


CHANGING = """
import os, pytest, tracebus

model = tracebus.llm_wrapper(lambda prompt: os.environ["NOW"])
search = tracebus.tool("search")(lambda query: os.environ["NOW"])
recording = os.environ["NOW"] == "recorded"

@pytest.fixture
def account():
    yield
    search("delete")

@pytest.mark.tracebus(on_miss="nearest")
def test_nearest():
    assert model("old" if recording else "new") == "recorded"

@pytest.mark.tracebus(live="models")
def test_live():
    assert (model("hi"), search("x")) == (os.environ["NOW"], "recorded")

@pytest.mark.tracebus(strict=True)
def test_strict_with_tear_down(account):
    search("x")

@pytest.mark.tracebus(strict=True)
def test_strict(tmp_path):
    if recording:
        search("x")
"""


def test_the_marker_takes_nearest_live_and_strict():
    Path("test_agent.py").write_text(CHANGING)
    run_pytest("--tracebus-record", NOW="recorded")
    output = run_pytest("-rf", NOW="later", exit_code=1)
    assert "1 failed, 3 passed" in output and "FAILED test_agent.py::test_strict - " in output
    assert '"old" -> "new"' in output and "did not make 1 of the recorded calls" in output
