"""`tracebus record` and `tracebus replay` on programs that know nothing of tracebus."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from recorded import cli, folders, only_folder, program
from wire_server import WireServer, completion, json_reply

from tracebus.testing import expect

UV = str(Path(sys.executable).with_name("uv"))
ASKING = """
    import json, os, sys, urllib.request

    def ask(prompt, **more):
        body = {"model": "m-1", "messages": [{"role": "user", "content": prompt}], **more}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        request = urllib.request.Request(url, json.dumps(body).encode())
        request.add_header("Content-Type", "application/json")
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]
"""


@pytest.fixture
def model(monkeypatch):
    with WireServer() as server:
        server.play(*(json_reply(completion(f"answer {n}")) for n in range(9)))
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        yield server


def agent(source):
    return program(textwrap.dedent(ASKING) + textwrap.dedent(source))


def record(command, *flags, **options):
    return cli("record", *flags, "--", *command, **options)


def test_a_program_is_as_without_us_and_replays_offline(model, monkeypatch):
    source = "print(ask(input('Who? ')), sys.argv[1:]); print('note', file=sys.stderr); sys.exit(3)"
    command = [sys.executable, "-m", "tracebus", "record", "--", *agent(source), "--dir", "x"]
    done = subprocess.run(command, input="me\n", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "Who? answer 0 ['--dir', 'x']\n")
    assert done.stderr.startswith("note\ntracebus: Recorded run_")
    assert only_folder().column("name") == ["input", "openai.chat"]
    assert only_folder().meta["status"] == "failure"

    model.stop()
    monkeypatch.delenv("OPENAI_BASE_URL")
    for _ in range(2):  # The second time, the latest run is a replay.
        replay = cli("replay", exit_code=3)
        assert replay.stdout == done.stdout
        assert "The output and the exit code are as recorded." in replay.stderr


def test_a_replay_says_how_the_output_and_the_ending_differ(model):
    record(agent("print(ask('hi')); raise KeyError('total')"), exit_code=1)
    assert only_folder().meta["error"]["type"] == "KeyError"
    agent("print(ask('hi').upper())")
    report = cli("replay").stderr
    assert "-answer 0\n  +ANSWER 0" in report
    assert "ended with exit code 0, but the recording with exit code 1" in report


@pytest.mark.parametrize("how", ["module", "console script", "pytest", "uv run"])
def test_other_ways_to_start_python(model, how):
    agent("def test_it(): assert ask('hi')\nif __name__ == '__main__': test_it()")
    script = Path("agent")
    script.write_text(f"#!{sys.executable}\nimport program; program.test_it()")
    script.chmod(0o755)
    commands = {
        "module": [sys.executable, "-m", "program"],
        "console script": ["./agent"],
        "uv run": [UV, "run", "--no-project", "--python", sys.executable, "program.py"],
        "pytest": [Path(sys.executable).with_name("pytest"), "-q", "program.py"],
    }
    record(commands[how], "--dir", "runs")
    assert only_folder("runs").column("name") == ["openai.chat"]
    cli("replay", "--dir", "runs")
    assert len(model.requests) == 1


def test_python_children_are_recorded_linked_and_replayed(model):
    source = """
        import subprocess
        print(ask(f"hi {sys.argv[1:]}"), flush=True)
        if not sys.argv[1:]:
            subprocess.run([sys.executable, __file__, "child"], check=True)
    """
    done = record(agent(source))
    parent, child = folders()
    assert child.meta["metadata"]["parent_run"] == parent.path.name
    assert "no recorded call" not in done.stderr
    replay = cli("replay")
    assert replay.stdout == done.stdout == "answer 0\nanswer 1\n"
    diff = cli(*replay.stderr.partition("Compare: tracebus ")[2].split())
    Path("tests.yaml").write_text("tests: [{name: Fine, assertions: [{type: no_failures}]}]")
    for verdict in (diff, cli("check", child.path, "tests.yaml")):
        assert "holds the steps of one process" in verdict.stderr
    assert len(model.requests) == 2


def test_checks_of_a_program_see_what_its_workers_did(model):
    source = """
        import multiprocessing, tracebus

        @tracebus.tool("refund")
        def refund(order):
            raise ValueError(ask(order))

        if __name__ == "__main__":
            ask("Which order?")
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.apply_async(refund, ["A-1"]).wait()
    """
    record(agent(source))
    program_run, worker_run = folders()
    Path("tests.yaml").write_text("""
        tests:
          - {name: No refund, assertions: [{type: tool_not_called, params: {tool: refund}}]}
          - {name: No failure, assertions: [{type: no_failures}]}
          - {name: Short, assertions: [{type: max_steps, params: {count: 2}}]}
    """)
    check = cli("check", "tests.yaml", exit_code=1)
    assert f"but found #1 tool refund in {worker_run.path.name}" in check.stdout
    assert "0 passed, 3 failed" in check.stdout
    assert check.stderr == ""
    expect(program_run.path).tool_order("refund").min_steps(3)

    (case,) = json.loads(cli("rerun", "--check", "tests.yaml", "--json").stdout)["same"]
    assert case["pass_rate"] == {"a": 0, "b": 0}


WORKERS = """
    import multiprocessing, os, sys, time, tracebus

    @tracebus.tool
    def delete(ending):
        if ending == "is killed":
            time.sleep(0.2)
            tracebus.flush()
            os.kill(os.getpid(), 9)

    def work(ending):
        delete(ending)
        if ending == "raises":
            raise ValueError("boom")

    def start_workers(*endings):
        for ending in endings:
            worker = multiprocessing.get_context("fork").Process(target=work, args=[ending])
            worker.start()
            worker.join()
"""


def first_run_with_workers(source):
    done = record(program(textwrap.dedent(WORKERS) + source))
    return Path("traces", re.search(r"Recorded (run_\w+)", done.stderr)[1])


@pytest.mark.parametrize("start", ["start_workers", "tracebus.tool(start_workers)"])
def test_checks_see_every_worker_whoever_started_it(start):
    run = first_run_with_workers(f"{start}('ends', 'ends')")
    expect(run).tool_called("delete", min_times=2).no_failures()

    shutil.rmtree(next(path for path in Path("traces").iterdir() if path != run))
    with pytest.raises(AssertionError, match=r"its worker's run \w+ is missing or damaged"):
        expect(run)


@pytest.mark.parametrize(
    ("ending", "failure"),
    [("is killed", r"#1 tool delete in \w+ never ended"), ("raises", r"the run run_\w+ failed")],
)
def test_a_worker_that_ends_badly_fails_its_programs_check(ending, failure):
    run = first_run_with_workers(f"start_workers('ends', {ending!r})")
    with pytest.raises(AssertionError, match=failure):
        expect(run).no_failures()


def test_the_replies_of_an_ecp_agent_are_its_output():
    source = """
        import ecp

        @ecp.agent(name="Echo")
        class Echo:
            @ecp.on_step
            def step(self, text):
                return f"Right {text}"

        ecp.serve(Echo())
    """
    request = '{"jsonrpc": "2.0", "id": 1, "method": "agent/step", "params": {"input": "x"}}\n'

    def served(*arguments):
        command = [sys.executable, "-m", "tracebus", *arguments]
        return subprocess.run(command, input=request, capture_output=True, text=True).stderr

    served("record", "--", *program(source))
    assert "The output and the exit code are as recorded." in served("replay")
    program(source.replace("Right", "Wrong"))
    assert "The output differs from the recording" in served("replay")


def test_output_that_was_not_seen_is_not_called_the_same():
    record(program("import os; os.write(1, os.urandom(8).hex().encode())"))
    assert "no output is compared" in cli("replay").stderr


def test_a_programs_own_sessions_are_its_runs(model):
    source = """
        import tracebus
        for name in "ab":
            with tracebus.session(tags=[name]):
                print(ask(name))
    """
    done = record(agent(source))
    assert [folder.meta["tags"] for folder in folders()] == [["a"], ["b"]]
    replay = cli("replay")
    assert replay.stdout == done.stdout
    a, b, *again = folders()
    assert [each.meta["metadata"]["replay_of"] for each in again] == [a.path.name, b.path.name]
    cli(*replay.stderr.partition("Compare: tracebus ")[2].split())


def test_a_signal_reaches_the_program_and_ends_us_too():
    command = program("import time; print('ready', flush=True); time.sleep(60)")
    ours = [sys.executable, "-m", "tracebus", "record", "--", *command]
    with subprocess.Popen(ours, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == b"ready\n"
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert only_folder().meta["status"] == "failure"


def test_the_program_keeps_the_terminal():
    ours = [sys.executable, "-m", "tracebus", "record", "--"]
    leader, follower = os.openpty()
    command = program("import sys; print(sys.stdout.isatty(), sys.stdin.isatty())")
    subprocess.run([*ours, *command], stdin=follower, stdout=follower, stderr=subprocess.DEVNULL)
    assert os.read(leader, 100) == b"True True\r\n"
    os.close(leader), os.close(follower)


def test_no_secret_of_the_command_or_the_output_is_stored():
    secret = "sk-" + "aB3x" * 10
    done = record([*program("import sys; print(sys.argv[1:3])"), "--key", secret, "--password=hu2"])
    assert secret in done.stdout
    assert secret not in only_folder().everything() and "hu2" not in only_folder().everything()


def test_a_command_that_another_user_recorded_is_only_shown(monkeypatch, tmp_path):
    record(program("open('ran', 'w').close()"))
    Path("ran").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other"))
    refusal = cli("replay", exit_code=2).stderr
    assert "signature" in refusal and f"-- {sys.executable} program.py" in refusal
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["sh", "-c", "echo ran"], "started no Python program"),
        ([sys.executable, "-I", "-c", "print('ran')"], "-I keeps tracebus from loading"),
        ([sys._base_executable, "-s", "-c", "print('ran')"], "-m pip install .`"),
    ],
)
def test_what_cannot_be_recorded_still_runs(command, cause):
    done = record(command)
    assert done.stdout == "ran\n" and cause in done.stderr


def test_chance_and_generated_values_in_a_prompt_replay(model):
    source = """
        import datetime, random, tempfile, time, uuid

        def roll():
            return [random.random() for _ in range(1000)][0]

        with tempfile.TemporaryDirectory() as folder:
            for _ in range(2):
                made = f"{uuid.uuid4()} {datetime.datetime.now()} {time.time()} {folder}"
                drawn = f"{roll()} {random.choice(range(10**9))} {set('abcdefgh')}"
                print(made, "|", drawn, ask(made + drawn))
    """
    done = record(agent(source), "--tool", "program:roll")
    replay = cli("replay")
    assert "The output and the exit code are as recorded." in replay.stderr
    again = record(agent(source), "--tool", "program:roll")
    first, replayed, second = (
        each.stdout.split("\n")[0].split("|") for each in (done, replay, again)
    )
    assert replayed[0] != first[0] and replayed[1] == first[1]
    assert second[1].split()[:2] != first[1].split()[:2]


def test_examples_sampled_with_numpy_and_pandas_replay(model):
    source = """
        import numpy, pandas

        def shuffle():
            return [numpy.random.rand(1000)[0].item(), numpy.random.default_rng().random()]

        examples = pandas.DataFrame({"id": range(10_000)})
        for _ in range(2):
            drawn = f"{examples.sample(3).id.tolist()}|{numpy.random.default_rng().random()}|"
            print(drawn, shuffle(), ask(drawn))
    """
    done = record(agent(source), "--tool", "program:shuffle")
    assert cli("replay").stdout == done.stdout
    again = record(agent(source), "--tool", "program:shuffle")
    lines = (done.stdout + again.stdout).splitlines()
    assert len({part for line in lines for part in line.split("|")[:2]}) == 8


def test_a_seed_of_the_programs_own_draws_the_same_as_without_recording():
    command = program("""
        import numpy
        numpy.random.seed(7)
        print(numpy.random.rand(), numpy.random.default_rng(7).random())
    """)
    bare = subprocess.run(command, capture_output=True, text=True, check=True)
    assert record(command).stdout == bare.stdout


@pytest.mark.parametrize("imports", ["import random", "from numpy import random"])
def test_another_seed_in_the_code_shows(model, imports):
    source = imports + "\ndef roll(): random.random()"
    source += "\nrandom.seed({}); ask('hi'); roll(); ask(str(random.random()))"
    record(agent(source.format(1)), "--tool", "program:roll")
    cli("replay")
    agent(source.format(2))
    assert "has no recording" in cli("replay", exit_code=1).stderr


def test_a_replay_is_safe_and_the_recording_says_so_beforehand():
    with socket.create_server(("127.0.0.1", 0)) as database:
        port = database.getsockname()[1]
        source = f"""\
            import pathlib, platform, socket, subprocess
            platform.processor()
            pathlib.Path("report.txt").write_text("done")
            socket.create_connection(("127.0.0.1", {port})).close()
            subprocess.run(["touch", "touched"])
        """
        notes = record(program(source)).stderr
        assert f"--allow 127.0.0.1:{port}" in notes and "--allow touch" in notes
        Path("touched").unlink()

        report = cli("replay", exit_code=1).stderr
        assert "program.py:4" in report and f"--allow 127.0.0.1:{port}" in report
        assert "wrote for real to report.txt" in report
        report = cli("replay", "--allow", f"localhost:{port}", exit_code=1).stderr
        assert "program.py:5" in report and not Path("touched").exists()
        done = cli("replay", "--allow", "127.0.0.1", "--allow", "touch", "--json")
    assert json.loads(done.stdout)["files_written"] == [os.path.abspath("report.txt")]
    assert Path("touched").exists()


def test_the_recording_names_a_tool_that_a_replay_would_run(model):
    reply = completion(None)
    function = {"name": "refund", "arguments": '{"order": "A-17"}'}
    reply["choices"][0]["message"]["tool_calls"] = [{"id": "1", "function": function}]
    model.replies.appendleft(json_reply(reply))
    source = "ask('hi', tools=[{'type': 'function', 'function': {'name': 'refund'}}])"
    assert "The model called refund once with no step" in record(agent(source)).stderr
