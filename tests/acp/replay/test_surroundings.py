"""The clock, generated values and the guard, in a replay of an instrumented run."""

import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import openai
import pytest
import time_machine
from wire_server import WireServer, completion_events, event_stream, json_reply

import tracebus

LAST_YEAR = datetime(2025, 3, 4, 10, 30, 7, tzinfo=UTC)

echo = tracebus.tool("echo")(lambda text: {"echo": text})


def record(agent, *, instrument_late=False):
    if not instrument_late:
        tracebus.instrument()
    try:
        with tracebus.session() as run:
            tracebus.instrument()
            agent()
    finally:
        tracebus.uninstrument()
    return run


def record_last_year(agent):
    with time_machine.travel(LAST_YEAR):
        return record(agent)


def temporary_file():
    with tempfile.NamedTemporaryFile(prefix="report_2025_", suffix=".txt") as file:
        return file.name


GENERATED = {
    "uuid": lambda: str(uuid.uuid4()),
    "short id": lambda: f"case-{uuid.uuid4().hex[:8].upper()}",
    "uuid1": lambda: uuid.uuid1().hex,
    "iso": lambda: datetime.now(UTC).isoformat(),
    "other zone": lambda: str(datetime.now(timezone(timedelta(hours=9)))),
    "deadline": lambda: time.time() + 7200,
    "milliseconds": lambda: time.time_ns() // 1000,
    "words": lambda: time.strftime("%A, %d %B %Y, %I:%M %p"),
    "file": temporary_file,
}


@pytest.mark.parametrize("kind", GENERATED)
def test_a_generated_value_may_differ_and_takes_the_old_ones_place(kind):
    def agent():
        value = GENERATED[kind]()
        echoed = echo(value)["echo"]
        assert echoed == value or kind == "milliseconds"
        echo(f"again: {value}")

    with tracebus.replay(record_last_year(agent), strict=True):
        agent()


def test_a_temporary_folder_may_lie_elsewhere(tmp_path, monkeypatch):
    def agent():
        with tempfile.TemporaryDirectory() as folder:
            assert echo(f"Look in {folder}/a.txt") == {"echo": f"Look in {folder}/a.txt"}

    run = record(agent)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with tracebus.replay(run):
        agent()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (str(uuid.UUID(int=1)), str(uuid.UUID(int=2))),
        ("at 10:30", "at 10:45"),
        ("at 10:30:07", "at 11:30:07"),
        ("09:00:00", "10:00:00"),
        ("2025-03-03", "2025-03-04"),
        (1741084207, 1741084267),
        ("/tmp/tmpabcdefgh", "/tmp/tmpabcdefgi"),
    ],
)
def test_a_changed_constant_diverges(before, after):
    run = record_last_year(lambda: echo([before, str(uuid.uuid4())]))
    with pytest.raises(tracebus.ReplayDivergence), tracebus.replay(run):
        echo([after, str(uuid.uuid4())])


@pytest.mark.parametrize("recorded_ids", [1, 2])
def test_ids_stand_one_for_one(recorded_ids):
    def agent(count):
        ids = [uuid.uuid4() for _ in range(count)]
        echo(str(ids[0]))
        echo(ids[-1].hex)

    run = record(lambda: agent(recorded_ids))
    with pytest.raises(tracebus.ReplayDivergence), tracebus.replay(run):
        agent(3 - recorded_ids)


def test_an_id_from_a_result_may_not_be_replaced():
    create = tracebus.tool("create")(lambda: str(uuid.uuid4()))
    run = record(lambda: echo(create()))
    with pytest.raises(tracebus.ReplayDivergence), tracebus.replay(run):
        create()
        echo(str(uuid.uuid4()))


def test_a_streamed_reply_gets_the_new_id():
    def agent(server=None):
        made = str(uuid.uuid4())
        if server:
            server.play(event_stream(completion_events(["Case ", made[:5], made[5:30], made[30:]])))
        messages = [{"role": "user", "content": made}]
        chunks = client.chat.completions.create(model="m-1", messages=messages, stream=True)
        text = "".join(each.delta.content or "" for chunk in chunks for each in chunk.choices)
        assert text == f"Case {made}"

    with WireServer() as server, openai.OpenAI(api_key="dummy", base_url=server.url) as client:
        with tracebus.replay(record(lambda: agent(server))):
            agent()
        assert len(server.requests) == 1


def test_the_clock_follows_the_recording_but_our_own_times_stay_real():
    run = record_last_year(lambda: echo("a"))
    steps = run.path / "steps.jsonl"
    line = json.loads(steps.read_text()) | {"duration_ms": 600_000, "duration_us": 600_000_000}
    steps.write_text(json.dumps(line) + "\n")
    with tracebus.replay(run) as replay:
        before = datetime.now(UTC) - LAST_YEAR
        echo("a")
        after = datetime.now(UTC) - LAST_YEAR
    assert (before // timedelta(minutes=1), after // timedelta(minutes=1)) == (0, 10)
    (step,) = tracebus.load_run(replay.path).steps()
    assert timedelta(0) < datetime.now(UTC) - step.start_time < timedelta(minutes=2)


@pytest.fixture
def connect():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield lambda: socket.create_connection(server.getsockname()).close()


@pytest.mark.parametrize("instrument_late", [False, True])
def test_a_connection_outside_any_call_diverges_even_if_caught(connect, instrument_late):
    run = record(connect, instrument_late=instrument_late)
    with pytest.raises(tracebus.ReplayDivergence, match=r"test_surroundings.py:\d+.*--allow 127"):  # noqa: SIM117
        with tracebus.replay(run), pytest.raises(Exception, match="connection"):
            connect()
    with tracebus.replay(run, allow=["127.0.0.1"]):
        connect()
    connect()


def test_a_process_diverges_unless_it_is_harmless():
    run = record(lambda: None)
    with tracebus.replay(run):
        subprocess.run(["uname"], capture_output=True)
    for command in ([sys.executable, "-c", "open('ran', 'w')"], ["sh", "-c", "uname; touch ran"]):
        with pytest.raises(tracebus.ReplayDivergence, match="The process"), tracebus.replay(run):
            subprocess.run(command)
    assert not Path("ran").exists()


def test_the_programs_own_server_may_be_reached():
    with tracebus.replay(record(lambda: None)), socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()


def test_files_that_change_are_listed():
    Path("old.txt").write_text("old")
    with tracebus.replay(record(lambda: echo("a"))) as replay:
        echo("a")
        temporary_file()
        Path("new.txt").write_text("new")
        Path("old.txt").unlink()
    assert [Path(path).name for path in replay.files_written] == ["new.txt", "old.txt"]


def test_the_replay_turns_the_hooks_on_for_itself():
    def agent():
        with urllib.request.urlopen(server.url) as reply:
            return reply.read()

    with WireServer() as server:
        server.play(json_reply(1), json_reply(2))
        with tracebus.replay(record(agent)):
            assert agent() == b"1"
        with tracebus.session() as run:
            assert agent() == b"2"
    assert not list(tracebus.load_run(run.path).steps())


def test_other_replays_only_warn(connect, caplog):
    with tracebus.session() as run:
        pass
    with tracebus.replay(run):
        connect(), connect()
    empty, connection = caplog.messages
    assert "no call to replay" in empty and "is made for real" in connection
