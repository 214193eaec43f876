"""The `agent-runtime` command. What must match the Go binary is run on that too."""

import json
import signal
import subprocess
import time
from pathlib import Path

import anyio
import pytest
from bundles import call, each, node, write_bundle
from starlette.responses import PlainTextResponse

from tracebus.web import BackgroundServer

STUB = ["--tool", 'echo@v1={"ok":true}']
GATE = node("router", {"x": "$.inputs.x"}, branches=[{"default": True, "goto": "a"}])


def invoke(program, *arguments):
    return subprocess.run([program, *arguments], capture_output=True, text=True, timeout=60)


@pytest.fixture(params=["ours", "go"])
def command(request):
    program = request.getfixturevalue("warm" if request.param == "ours" else "go_binary")
    write_bundle({"gate": GATE, "a": call("echo")}, outputs={"x": "$.inputs.x", "a": "$.a.output"})
    return lambda *arguments: invoke(program, *arguments)


def write(name, value):
    Path(name).write_text(json.dumps(value))
    return name


def read(name):
    return json.loads(Path(name).read_text())


def test_validate_and_version(command):
    assert command("validate", "test.agent").stdout == 'bundle "test" is valid\n'
    assert {command(word).stdout[:3] for word in ("version", "--version", "-v")} == {"v0."}


def test_plain_mode(command):
    result = command("run", "test.agent", *STUB, "--input", "x=-é=1", "--trace", "t.jsonl")
    assert result.stdout == '{\n  "a": {\n    "ok": true\n  },\n  "x": "-é=1"\n}\n'
    tags = {line.split()[0] for line in result.stderr.splitlines()}
    assert (result.returncode, tags) == (0, {"[FLOW]", "[NODE]", "[ROUTE]", "[TOOL]"})
    assert len(Path("t.jsonl").read_text().splitlines()) == 9


def test_which_input_wins(command):
    files = [("--inputs-file", write(f"{n}.json", {"inputs": {"x": n}})) for n in (1, 2)]
    run = ["run", "test.agent", "--tool", "echo@v1"]
    assert json.loads(command(*run, *files[0], *files[1]).stdout) == {"a": {}, "x": 1}
    assert json.loads(command(*run, "--input", "x=3", *files[0]).stdout)["x"] == "3"


def test_partial_runs(command):
    seed = write("seed.json", {"seed_outputs": {"old": {"n": 1}}})
    flags = ["--from", "gate", "--from", "a", "--to", "a", "--seed", seed]
    output = json.loads(command("run", "test.agent", *STUB, *flags).stdout)
    assert output == {"a": {"ok": True}, "old": {"n": 1}}


def test_sdk_mode(command):
    run = ["run", "test.agent", *STUB, "--data-dir", "d", "--trace", "unused", "--run-id"]
    done, failed = command(*run, "good", "--input", "x=1"), command(*run, "bad")

    assert done.stdout == Path("d/runs/good/trace.jsonl").read_text()
    assert read("d/runs/good/output.json") == {"a": {"ok": True}, "x": "1"}
    meta = read("d/runs/good/meta.json")
    assert meta.pop("started_at") <= meta.pop("finished_at")
    assert meta == {"run_id": "good", "bundle": "test.agent", "status": "done"}

    meta, last = read("d/runs/bad/meta.json"), json.loads(failed.stdout.splitlines()[-1])
    assert (failed.returncode, meta["status"], last["error"]) == (1, "error", meta["error"])
    assert failed.stderr.endswith(f"error running flow: {meta['error']}\n")
    assert not Path("d/runs/bad/output.json").exists() and not Path("unused").exists()


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        (["run", "test.agent", "--nope"], "error parsing flags: "),
        (["run", "test.agent", "--input"], "error parsing flags: "),
        (["run", "test.agent", "--input=x=1"], "error parsing flags: "),
        (["run", "test.agent", "--input", "x"], "error parsing flags: "),
        (["run", "test.agent", "--tool", "echo@v1=[1]"], "error parsing flags: "),
        (["run", "test.agent", "--data-dir", "d", *STUB], "error"),
        (["run", "test.agent", "--inputs-file", "absent", *STUB], "error"),
        (["run", "absent.agent"], "error loading bundle: "),
        (["run", "test.agent"], "error: 1 required tool(s) not registered:\n  - echo@v1\n"),
        (["run", "test.agent", *STUB, "--to", "ghost"], "error: "),
        (["run", "test.agent", *STUB, "--advisory", "x"], "error: "),
        (["run", "test.agent", *STUB, "--resume", "c", "--input", "x=1"], "error: "),
        (["validate", "invalid.agent"], "1 validation error(s):\n  - "),
        (["frobnicate"], ""),
        ([], ""),
    ],
)
def test_refusals(command, arguments, start):
    write_bundle({"a": call("echo")}, outputs={"x": "$.ghost.output"}, path="invalid.agent")
    result = command(*arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr and result.stderr.startswith(start)


@pytest.mark.parametrize(("pool", "warned"), [("{", True), ('{"v": 2}', True), ("{}", False)])
def test_pools(command, pool, warned):
    Path("pool").write_text(pool)
    run = ["run", "test.agent", *STUB, "--advisory", "x", "--prior-outputs-out", "out"]
    first = command(*run, "--input", "x=1", "--prior-outputs", "pool")
    assert first.stderr.count("prior-outputs: ") == 1 + warned
    assert (read("out")["v"], list(read("out")["entries"].values())) == (1, [{"_goto": "a"}])

    command(*run, "--input", "x=2", "--prior-outputs", "out", "--trace", "t")
    assert '"reused":true' in Path("t").read_text() and not read("out")["entries"]


@pytest.mark.parametrize(("status", "body"), [(200, "[]"), (502, "Bad Gateway")])
def test_a_bad_reply_from_a_tool_fails_the_flow(command, status, body):
    with BackgroundServer(PlainTextResponse(body, status)) as server:
        result = command("run", "test.agent", "--input", "x=1", "--tool", f"echo@v1={server.url}")
    assert result.returncode == 1 and "echo@v1" in result.stderr.splitlines()[-1]
    assert status == 200 or "502: Bad Gateway" in result.stderr


def test_help(executable):
    top, run = invoke(executable, "--help"), invoke(executable, "run", "--help")
    assert (top.returncode, run.returncode) == (0, 0)
    assert "validate" in top.stdout and "--prior-outputs-out FILE" in run.stdout


def test_events_keep_empty_values_and_the_given_run_id(warm):
    bundle = write_bundle({"all": each("a"), "a": call("echo")})
    flags = ["--inputs-file", write("i", {"inputs": {"items": []}}), "--data-dir", "d"]
    lines = invoke(warm, "run", bundle, *STUB, *flags, "--run-id", "r1").stdout.splitlines()
    events = {event["event"]: event for event in map(json.loads, lines)}

    assert {event["run_id"] for event in events.values()} == {"r1"}
    assert (events["map_start"]["item_count"], events["node_start"]["inputs"]) == (0, {})


def test_resuming_under_the_first_runs_id(warm):
    bundle = write_bundle({"a": call("echo"), "b": call("echo")}, ["a", "b"])
    run = ["run", bundle, *STUB, "--data-dir", "d", "--run-id"]
    invoke(warm, *run, "r1", "--to", "a", "--checkpoint", "c")

    assert "'r1'" in invoke(warm, *run, "r2", "--resume", "c").stderr
    assert invoke(warm, *run, "r1", "--resume", "c").returncode == 0
    assert read("d/runs/r1/output.json") == {"result": {"ok": True}}
    assert Path("d/runs/r1/trace.jsonl").read_text().count("flow_start") == 2
    assert [path.name for path in Path("d/runs").iterdir()] == ["r1"]


@pytest.mark.parametrize("run_id", ["../out", "..", "a/b"])
def test_a_run_id_cannot_leave_the_data_folder(warm, run_id):
    bundle = write_bundle({"a": call("echo")})
    result = invoke(warm, "run", bundle, *STUB, "--data-dir", "d", "--run-id", run_id)
    assert result.stderr.startswith("error parsing flags: --run-id") and not Path("d").exists()


def test_a_bundles_text_cannot_steer_the_terminal(warm):
    bundle = write_bundle({"a\x1b[2J": call("echo", "\x1b]0;title\x07")})
    stderr = invoke(warm, "run", bundle, *STUB).stderr
    assert "a\\x1b[2J" in stderr and "\x1b" not in stderr


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGTERM, "error"), (signal.SIGKILL, "running")]
)
def test_banked_outputs_survive_a_signal(executable, sent, status):
    async def hang(scope, receive, send):
        while (await receive())["type"] != "http.disconnect":
            await anyio.sleep(0)

    bundle = write_bundle({"gate": GATE, "a": call("echo")})
    flags = ["--input", "x=1", "--prior-outputs-out", "out", "--data-dir", "d", "--run-id", "r"]
    with BackgroundServer(hang) as server:
        arguments = [executable, "run", bundle, *flags, "--tool", f"echo@v1={server.url}"]
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
            deadline = time.monotonic() + 60
            while not Path("out").exists() and time.monotonic() < deadline:
                time.sleep(0.01)
            process.send_signal(sent)

    assert list(read("out")["entries"].values()) == [{"_goto": "a"}]
    assert read("d/runs/r/meta.json")["status"] == status
