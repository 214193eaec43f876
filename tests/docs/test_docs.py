"""The manual's code runs, and its links lead somewhere.

A page's Python blocks run in order as one program. What they take for granted is defined in the
file of the page's name in preludes/. Its `output` blocks are what that program prints.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import environments
import pytest
import transcripts
from api_reference import PAGE, sections
from receiver import Receiver
from recorded import run_command
from requirements import require

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEED_FRAMEWORKS = {"ecp-adaptors"}


def code_of(page, kind="python"):
    return re.findall(rf"^```{kind}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def case_of(page):
    marks = [pytest.mark.frameworks] if page.stem in NEED_FRAMEWORKS else []
    return pytest.param(page, id=page.stem, marks=marks)


@pytest.mark.parametrize("page", [case_of(page) for page in PAGES if code_of(page)])
def test_the_code_of_a_page_runs(page, model_server):
    prelude = Path(__file__).with_name("preludes") / f"{page.stem}.py"
    source = "\n".join([prelude.read_text() if prelude.exists() else "", *code_of(page)])
    Path("examples").symlink_to(ROOT / "examples")
    model_server.play([{"text": "The answer is 120."}] * 3)
    paths = [ROOT / "tests/support", ROOT / "tests/ecp/agents"]
    env = model_server.environment(["openai"]) | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    python = sys.executable
    if page.stem in NEED_FRAMEWORKS:
        require(environments.is_ready("frameworks"), "run tests/support/environments.py")
        python, env = environments.program("frameworks"), env | environments.OFFLINE

    with Receiver() as receiver:
        source = re.sub(r"http://localhost:\d+", receiver.url, source)
        Path("test_page.py").write_text(source, encoding="utf-8")
        if "\ndef test_" in source:
            for options in (["--tracebus-record"], []):
                done = run_command(
                    [python, "-m", "pytest", "-s", *options], env=env | {"CI": "true"}
                )
        else:
            done = run_command([python, "test_page.py"], env=env)
            assert "Traceback" not in done.stderr
    transcripts.assert_shows(done.stdout, "".join(code_of(page, "output")).splitlines())


def test_the_commands_on_many_runs_print_what_the_page_shows():
    shutil.copytree(ROOT / "examples/backtest", "examples/backtest")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    commands = transcripts.commands_of(ROOT / "docs/many-runs.md")
    transcripts.follow(commands, os.environ | {"PATH": path})


def test_the_api_reference_is_that_of_the_docstrings():
    assert PAGE.read_text(encoding="utf-8") == "\n".join(sections()), "run api_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_of_a_page_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
