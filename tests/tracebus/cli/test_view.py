import pkgutil
import signal
import socket
import sys
from pathlib import Path

import httpx2
import pytest
from recorded import cli, eventually
from typer.testing import CliRunner
from viewer_runs import book_trip
from viewer_terminal import running

from tracebus.cli import commands
from tracebus.cli._app import build_app
from tracebus.cli._terminal import UserError
from tracebus.cli.commands import view
from tracebus.viewer.app import create_app


def get(url, **headers):
    return httpx2.get(url, headers=headers, trust_env=False, timeout=60)


def test_it_serves_on_loopback_opens_the_browser_and_stops_at_ctrl_c():
    run = book_trip()
    Path("browser.py").write_text("import sys; open('opened', 'w').write(sys.argv[1])")
    with running("view", "--port", 0, env={"BROWSER": f"{sys.executable} browser.py %s"}) as viewer:
        url = viewer.stdout.readline().strip()

        assert url.startswith("http://127.0.0.1:")
        assert eventually(lambda: Path("opened").exists() and Path("opened").read_text()) == url
        assert run.id in get(f"{url}api/runs").text
        viewer.send_signal(signal.SIGINT)
        assert viewer.communicate() == ("", f"Showing {Path('traces').resolve()}. Ctrl-C stops.\n")
        assert viewer.returncode == 0


@pytest.mark.parametrize(("flags", "status"), [((), 200), (("--read-only",), 403)])
def test_read_only_turns_labelling_off(flags, status):
    label = {"run": book_trip().id, "good": True}
    with running("view", "--port", 0, "--no-browser", *flags) as viewer:
        url = viewer.stdout.readline().strip()

        answer = httpx2.post(f"{url}api/label", json=label, trust_env=False, timeout=60)

        assert answer.status_code == status


def test_the_address_carries_the_token_and_a_single_run():
    run = book_trip()
    arguments = "view", run.path, "--port", 0, "--no-browser"
    with running(*arguments, env={"TRACEBUS_VIEW_TOKEN": "s3cret"}) as viewer:
        url, _, fragment = viewer.stdout.readline().strip().partition("#")

        assert fragment == f"token=s3cret?/runs/{run.id}"
        assert get(f"{url}api/runs").status_code == 401
        assert get(f"{url}api/runs", Authorization="Bearer s3cret").status_code == 200


def test_a_taken_port_is_an_error_only_if_it_was_asked_for(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(view, "_USUAL_PORT", port)
        with view._listen(create_app(Path("traces")), "127.0.0.1", None) as server:
            assert server.port != port

        done = cli("view", "--port", port, "--no-browser", exit_code=2)

    assert done.stderr.startswith("error: ") and "Choose another --port" in done.stderr


def test_it_does_not_listen_beyond_loopback_without_a_token(monkeypatch):
    monkeypatch.setattr(view, "_listen", lambda *arguments: pytest.fail("it would have listened"))

    with pytest.raises(UserError, match="Set TRACEBUS_VIEW_TOKEN"):
        view.command(host="0.0.0.0")


def test_beyond_loopback_it_names_its_address_and_takes_a_host_with_a_port(monkeypatch, capsys):
    listen, statuses = view._listen, []

    def listen_on_loopback(app, host, port):
        server = listen(app, "127.0.0.1", 0)

        def ask():
            for name in ("proxy.example:8443", "other.example"):
                answer = get(f"{server.url}/api/runs", Host=name, Authorization="Bearer s3cret")
                statuses.append(answer.is_success)

        monkeypatch.setattr(type(server), "wait", lambda self: ask())
        return server

    book_trip()
    monkeypatch.setattr(view, "_listen", listen_on_loopback)
    view.command(host="0.0.0.0", token="s3cret", allow_host=["proxy.example:8443"], browser=False)
    assert statuses == [True, False]
    assert f"From another machine: http://{socket.gethostname()}:" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["--token", "two words"], "letters, digits"),
        (["--token", ""], "The token is empty"),
        ([__file__], "is a file"),
    ],
)
def test_a_mistake_gets_a_remedy_and_no_traceback(arguments, remedy):
    done = cli("view", "--no-browser", *arguments, exit_code=2)

    assert remedy in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    "name", [module.name for module in pkgutil.iter_modules(commands.__path__)]
)
def test_every_command_s_help_has_examples(name):
    examples = CliRunner().invoke(build_app(), [name, "--help"]).output.partition("Examples:")[2]

    assert f"tracebus {name}" in examples
