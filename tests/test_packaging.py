"""The distribution, installed with no extra into an empty environment outside the checkout."""

import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from recorded import only_folder, run_command
from requirements import require

ROOT = Path(__file__).resolve().parents[1]
UV = Path(sys.executable).with_name("uv")


def wheel_from_the_sdist():
    run_command([UV, "build", "--quiet", "--out-dir", "dist", ROOT])
    assert len(list(Path("dist").glob("*.tar.gz"))) == 1
    return next(Path("dist").glob("*.whl"))


def git_url():
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.timeout(300)
@pytest.mark.parametrize("source", [wheel_from_the_sdist, git_url])
def test_the_installed_commands_work(source):
    require(UV.exists(), "uv is missing: run make test")
    run_command([UV, "venv", "--quiet", "--python", sys.executable, "env"])
    pins = ROOT / "constraints.txt"
    run_command([UV, "pip", "install", "--quiet", "--python", "env", "-c", pins, source()])
    tracebus, python = "env/bin/tracebus", "env/bin/python"

    assert "#14 reason ask_model" in run_command([tracebus, "demo"]).stdout
    run_id = only_folder().path.name
    assert run_id in run_command([tracebus, "show"]).stdout
    assert "unknown" in run_command([tracebus, "analyze"]).stdout
    run_command([python, "-c", "import ecp.adaptors, ecp.testing, tracebus.testing"])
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
