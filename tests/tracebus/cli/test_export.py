import json
import os
import subprocess
from pathlib import Path

import nats_servers
import pytest
import yaml
from receiver import Receiver
from recorded import cli, program, run_program
from viewer_runs import book_trip
from viewer_terminal import on_a_terminal

from tracebus.store import load_run
from tracebus.viewer import markdown_report


def test_html_goes_to_the_file_or_down_the_pipe():
    run = book_trip()

    done = cli("export", run.id[4:8], "--to", "html", "-o", "bug.html")
    piped = cli("export", "--to", "html")

    assert (done.stdout, done.stderr, piped.stderr) == ("", "Wrote bug.html.\n", "")
    for report in Path("bug.html").read_text(encoding="utf-8"), piped.stdout:
        assert report.startswith("<!doctype html>") and "the card was declined" in report


def test_a_terminal_gets_progress_and_a_file_rather_than_html():
    run = book_trip()

    shown = on_a_terminal("export", "--to", "html", NO_COLOR="1")

    assert f"Exporting {run.id}" in shown and "100%" in shown
    assert shown.endswith(f"Wrote {run.id}.html.\r\n")
    assert "\x1b[3" not in shown
    assert Path(f"{run.id}.html").exists()


def test_json_sums_up_what_was_done():
    run = book_trip()
    report = markdown_report(load_run(run.path))
    summary = {"run_id": run.id, "to": "markdown", "bytes": len(report.encode())}

    written = cli("export", "--to", "markdown", "-o", "run.md", "--json")
    printed = cli("export", "--to", "markdown", "--json")

    assert json.loads(written.stdout) == summary | {"path": str(Path("run.md").absolute())}
    assert Path("run.md").read_text() == report
    assert json.loads(printed.stdout) == summary | {"path": None, "content": report}


def test_an_ecp_scenario_becomes_a_manifest():
    agent = program("""
        import ecp

        class Echo:
            @ecp.on_step
            def step(self, text):
                return text.upper()

        ecp.serve(Echo())
    """)
    request = {"jsonrpc": "2.0", "id": 1, "method": "agent/step", "params": {"input": "hello"}}
    environment = os.environ | {"TRACEBUS_DIR": "traces"}
    subprocess.run(agent, input=json.dumps(request) + "\n", text=True, env=environment, check=True)

    manifest = yaml.safe_load(cli("export", "--to", "ecp-manifest", "--target", "./agent").stdout)

    assert manifest["target"] == "./agent"
    assert [step["input"] for step in manifest["scenarios"][0]["steps"]] == ["hello"]


def test_a_run_is_sent_to_an_otlp_receiver():
    run = book_trip()
    with Receiver() as receiver:
        done = cli("export", "--to", "otlp", "--url", receiver.url, "--no-content", "--json")
        assert len(receiver.spans()) == 9  # The run itself is one.
        assert not any(b"Oslo" in request.content for request in receiver.requests)
        receiver.default = 401
        refused = cli("export", "--to", "otlp", "--url", receiver.url, exit_code=2)

    assert json.loads(done.stdout) == {"run_id": run.id, "to": "otlp", "steps": 8}
    assert refused.stderr.startswith("error: ") and "401" in refused.stderr


def test_a_run_is_sent_to_nats():
    run = book_trip()
    with nats_servers.Server("nats") as server:
        done = cli("export", "--to", "nats", "--url", server.url)
        assert nats_servers.stream_info(server.url).state.messages > 0

    assert done.stderr == f"Sent 8 steps of {run.id} to nats.\n"


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["--to", "pdf"], "markdown"),
        (["--to", "html", "--no-content"], "--no-content is for --to otlp"),
        (["--to", "html", "-o", "missing/bug.html"], "Name another file with -o"),
        (["zzz", "--to", "html"], "tracebus ls"),
    ],
)
def test_a_mistake_gets_a_remedy_and_no_traceback(arguments, remedy):
    book_trip()

    done = cli("export", *arguments, exit_code=2)

    assert remedy in done.stderr and "Traceback" not in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("absent", "arguments", "words"),
    [
        ("nats", ["export", "--to", "otlp", "--url", "nowhere"], "must start with http://"),
        (
            "opentelemetry",
            ["export", "--to", "nats", "--url", "nowhere"],
            "must start with nats://",
        ),
        ("nats", ["export", "--to", "nats", "--url", "nowhere"], 'pip install ".[nats]"'),
        ("opentelemetry", ["export", "--to", "otlp", "--url", "nowhere"], 'pip install ".[otlp]"'),
        ("nats", ["collect", "nowhere"], 'pip install ".[nats]"'),
    ],
)
def test_a_destination_needs_its_own_extra_and_no_other(absent, arguments, words):
    book_trip()
    source = f"""
        import sys
        from tracebus.cli import main
        sys.modules[{absent!r}] = None
        sys.argv[1:] = {arguments}
        main()
    """

    assert words in run_program(source, exit_code=2).stderr
