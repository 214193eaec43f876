"""The distribution, installed with no extra into an empty environment outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import environments
import pytest
import transcripts
from recorded import only_folder, run_command
from requirements import require

ROOT = Path(__file__).resolve().parents[1]
UV = Path(sys.executable).with_name("uv")
PYTHON = "env/bin/python"
ACTIVE = {"VIRTUAL_ENV": "env"}
INSTALLERS = {"uv": [UV, "pip"], "pip": [sys.executable, "-m", "pip", "--python", PYTHON]}
THEIRS = "agent-client-protocol"

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, so that it lacks whatever the sdist lacks."""
    require(UV.exists(), "uv is missing: run make test")
    dist = tmp_path_factory.mktemp("dist")
    run_command([UV, "build", "--quiet", "--out-dir", dist, ROOT])
    assert len(list(dist.glob("*.tar.gz"))) == 1
    return next(dist.glob("*.whl"))


@pytest.fixture
def git_url():
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.fixture(autouse=True)
def environment(scratch_directory):
    require(UV.exists(), "uv is missing: run make test")
    run_command([UV, "venv", "--quiet", "--python", sys.executable, "env"])


def install(*arguments, installer="uv"):
    pins = ROOT / "constraints.txt"
    run_command([*INSTALLERS[installer], "install", "--quiet", "-c", pins, *arguments], env=ACTIVE)


def uninstall(name, installer="uv"):
    confirm = ["--yes"] if installer == "pip" else []
    run_command([*INSTALLERS[installer], "uninstall", *confirm, name], env=ACTIVE)


def test_the_installed_commands_work(wheel):
    install(wheel)
    tracebus = "env/bin/tracebus"

    assert "#14 reason ask_model" in run_command([tracebus, "demo"]).stdout
    run_id = only_folder().path.name
    assert run_id in run_command([tracebus, "show"]).stdout
    assert "unknown" in run_command([tracebus, "analyze"]).stdout
    run_command([PYTHON, "-c", "import ecp.adaptors, ecp.testing, tracebus.testing"])
    installed = next(Path("env").glob("lib/*/site-packages"))
    for package in ("agent_runtime", "ecp", "tracebus"):
        assert (installed / package / "py.typed").exists()

    flow = [
        "run",
        installed / "tracebus_demo/quote.agent",
        "--input",
        "sku=A",
        "--input",
        "quantity=1",
    ]
    stub = ["--tool", 'pricing.get_quote@v1={"unit_price": 2, "currency": "EUR"}']
    assert '"EUR"' in run_command(["env/bin/agent-runtime", *flow, *stub]).stdout

    view = [tracebus, "view", "--port", "0", "--no-browser"]
    with subprocess.Popen(view, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            for path, expected in [
                ("/", "<script"),
                ("/static/style.css", "{"),
                ("/api/runs", run_id),
            ]:
                with urllib.request.urlopen(url + path, timeout=30) as answer:
                    assert expected in answer.read().decode()
        finally:
            server.kill()


@pytest.mark.frameworks
@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_getting_started_works_as_written(source, request):
    built = request.getfixturevalue(source)
    address = built.as_uri() if source == "wheel" else built
    Path("tracebus").symlink_to(ROOT)
    commands = [
        (command.replace("./tracebus[langchain]", f"tracebus[langchain] @ {address}"), shown)
        for command, shown in transcripts.commands_of(ROOT / "docs/getting-started.md")
    ]
    # uv stands in for pip and for venv, which would take a minute more.
    setup = (
        f'pip() {{ "{UV}" pip "$@" -q -c "{ROOT}/constraints.txt"; }}\n'
        f'python3() {{ "{UV}" venv -q --python "{sys.executable}" "$3"; }}'
    )
    transcripts.follow(commands, os.environ | environments.OFFLINE, setup)


# Each line that ends in a comment must be a type error, and no other.
USES_TRACEBUS = """\
import tracebus

@tracebus.tool
def double(number: int) -> int:
    return number * 2

def mistakes() -> None:
    double("one")  # The signature is kept.
    tracebus.sesion()  # No such name.

with tracebus.session() as run:
    assert double(1) == 2
with tracebus.replay(run.path or "") as replay:
    assert double(1) == 2
assert not replay.unused
"""
USES_OUR_ACP = USES_TRACEBUS.replace("tracebus", "acp")
USES_THEIR_ACP = """\
import acp
from acp.schema import TextContentBlock

def mistakes() -> None:
    acp.RequestError("one", "two")  # The code is a number.
    TextContentBlock(type="text", text=1)  # It takes text.

assert acp.RequestError(1, TextContentBlock(type="text", text="hi").text).code == 1
"""


def runs(source):
    Path("program.py").write_text(source, encoding="utf-8")
    run_command([PYTHON, "program.py"])


def are_typed(checker, *sources):
    files = [f"program_{number}.py" for number in range(len(sources))]
    marked = set()
    for file, source in zip(files, sources, strict=True):
        Path(file).write_text(source, encoding="utf-8")
        lines = enumerate(source.splitlines(), 1)
        marked |= {(file, str(number)) for number, line in lines if "  # " in line}
    if checker == "mypy":
        command = [sys.executable, "-m", "mypy", "--strict", "--python-executable", PYTHON]
    else:
        require(shutil.which("npx"), "npm is missing")
        Path("pyrightconfig.json").write_text('{"typeCheckingMode": "strict"}')
        command = ["npx", "--yes", "pyright@1.1.414", "--pythonpath", PYTHON]
    said = run_command([*command, *files], exit_code=1, timeout=250).stdout
    assert set(re.findall(r"(program_\d\.py):(\d+):.* error:", said)) == marked, said


@pytest.mark.parametrize("installer", INSTALLERS)
@pytest.mark.parametrize("first", ["tracebus", THEIRS])
def test_two_owners_of_acp_come_and_go_in_any_order(wheel, first, installer):
    sources = {"tracebus": wheel, THEIRS: THEIRS}
    install(*sources.values())  # uv brings what they depend on far sooner than pip.
    for name in sources:
        uninstall(name)
    for name in sorted(sources, key=lambda name: name != first):
        install(sources[name], "--no-deps", "--no-compile", installer=installer)
    runs(USES_THEIR_ACP)
    runs(USES_TRACEBUS)

    uninstall(first, installer)
    runs(USES_OUR_ACP if first == THEIRS else USES_THEIR_ACP)


@pytest.mark.parametrize("editable", [False, True])
def test_acp_has_the_types_of_whichever_package_python_imports(wheel, editable):
    install(*(["--editable", ROOT] if editable else [wheel]))
    runs(USES_OUR_ACP)
    for checker in ("mypy", "pyright"):
        are_typed(checker, USES_OUR_ACP)

    install(THEIRS)
    for source in (USES_THEIR_ACP, USES_TRACEBUS):
        runs(source)
    for checker in ("mypy", "pyright"):
        are_typed(checker, USES_THEIR_ACP, USES_TRACEBUS)


def test_all_of_tracebus_works_beside_the_other_acp(wheel):
    install(wheel, THEIRS, "pytest")
    tracebus, examples = "env/bin/tracebus", ROOT / "examples"

    assert "#14 reason ask_model" in run_command([tracebus, "demo"]).stdout
    demo = only_folder().path
    replay = [tracebus, "replay", demo, "--", PYTHON, examples / "quote_agent.py"]
    assert "Recorded as" in run_command(replay).stdout

    step = {"jsonrpc": "2.0", "id": 1, "method": "agent/step", "params": {"input": "A-1"}}
    agent = [PYTHON, examples / "async_python_demo/agent.py"]
    answer = subprocess.check_output(agent, input=json.dumps(step) + "\n", text=True)
    assert [call["name"] for call in json.loads(answer)["result"]["tool_calls"]] == ["check_stock"]

    test = """\
import os, pytest, tracebus

@tracebus.tool
def look_up():
    return os.environ["ANSWER"]

@pytest.mark.tracebus
def test_it():
    assert look_up() == "live"
"""
    Path("test_it.py").write_text(test, encoding="utf-8")
    run_command(["env/bin/pytest", "test_it.py", "--tracebus-record"], env={"ANSWER": "live"})
    run_command(["env/bin/pytest", "test_it.py"], env={"ANSWER": "changed"})
