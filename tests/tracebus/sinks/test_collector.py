"""The collector's side of the disk, fed with messages directly: repeats, crashes and bad input."""

import contextlib
import itertools
import json
import os
import shutil
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from long_chats import chat
from recorded import Folder, cli, folders, only_folder
from sample_agent import files_of, look_up, work

import acp
import tracebus
from tracebus.collector._store import PartitionStore, StreamMessage
from tracebus.sinks._nats import wire
from tracebus.sinks._origins import SeenRuns, origin_of
from tracebus.store import Sharer, _events as _stored

RUN_ID = "run_00000000"
PARTITION = wire.partition_of(RUN_ID)


@pytest.fixture(autouse=True)
def one_run_id(monkeypatch):
    monkeypatch.setattr("tracebus.store._writer.new_run_id", lambda: RUN_ID)


def record(task=work, trace_dir="traces"):
    """Return the run's folder and its events."""
    events = []
    with acp.session(sinks=[events.append], drain_timeout=60, trace_dir=trace_dir) as run:
        task()
    return run.path, events


def messages_of(events, most_bytes=2**18):
    """As a sink would send them, one event at a time."""
    runs, sharer = SeenRuns(), Sharer()
    return [
        message
        for event in events
        for run in runs.group([event])
        for message in wire.pack(wire.envelope_of(run, [event], sharer), most_bytes)
    ]


def export_of(path, events):
    run = tracebus.load_run(path)
    contents = wire.Contents([step.step_id for step in run.steps()], False, False)
    origin = origin_of(_stored.start_of(run))
    return list(wire.pack(wire.Envelope(1, origin, events, False, contents), 2**18))


def store(*batches, directory="fleet", now=None, tool_logs=True):
    """One life of a collector."""
    partition = PartitionStore(Path(directory).absolute(), PARTITION, tool_logs=tool_logs)
    with contextlib.closing(partition):
        for batch in batches:
            partition.store([StreamMessage(0, data, now or time.time()) for data in batch])
    return partition.counts


def collected(name=RUN_ID):
    return files_of(Path("fleet", name))


def test_any_redelivery_and_restart_gives_the_same_folder():
    path, events = record()
    messages = messages_of(events, most_bytes=700)
    assert any(map(wire.read_part, messages))

    @settings(max_examples=15, suppress_health_check=[HealthCheck.too_slow])
    @given(st.lists(st.tuples(*[st.integers(0, len(messages))] * 2), max_size=4))
    def check(lives):
        shutil.rmtree("fleet", ignore_errors=True)
        reached = 0
        for back, ahead in [*lives, (0, len(messages))]:
            batch = messages[max(0, reached - back) : reached + ahead]
            store(batch[:3], batch[3:], batch[::2])
            reached = min(len(messages), reached + ahead)
        assert collected() == files_of(path)

    check()


class Killed(BaseException):
    pass


def test_a_kill_in_the_middle_of_any_write_is_mended(monkeypatch):
    path, events = record()
    live = messages_of(events[:5] + events[7:])
    batches = [live[:4], live[4:], export_of(path, events)]
    write = os.write

    for fatal in itertools.count():
        shutil.rmtree("fleet", ignore_errors=True)
        calls, unacknowledged = itertools.count(), list(batches)

        def write_half_and_die(descriptor, data, calls=calls, fatal=fatal):
            if next(calls) == fatal:
                write(descriptor, data[: len(data) // 2])
                raise Killed
            return write(descriptor, data)

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(os, "write", write_half_and_die)
            while unacknowledged:
                store(unacknowledged[0])
                del unacknowledged[0]
        store(*unacknowledged)
        assert collected() == files_of(path), fatal
        if not unacknowledged:
            break
    assert fatal > 10


def test_all_that_a_message_brings_is_synced_before_it_counts_as_stored(monkeypatch):
    _, events = record()
    synced, fsync = {}, os.fsync

    def note(descriptor):
        fsync(descriptor)
        synced[os.fstat(descriptor).st_ino] = os.fstat(descriptor).st_size

    monkeypatch.setattr(os, "fsync", note)
    for message in messages_of(events):
        store([message], tool_logs=False)
        for path in Path("fleet", RUN_ID).rglob("*.json*"):
            assert synced[path.stat().st_ino] == path.stat().st_size, path
            assert path.parent.stat().st_ino in synced
    assert os.listdir(f"fleet/{RUN_ID}/tools") == []


def test_a_step_that_has_only_started_shows_after_a_restart():
    _, events = record()
    store(messages_of(events[:3]))
    store(messages_of(events[:5]))

    steps = tracebus.load_run(f"fleet/{RUN_ID}").steps()
    assert [(step.name, step.status) for step in steps] == [
        ("ask", "success"),
        ("quote", "running"),
    ]


@pytest.mark.parametrize("lives", [1, 6])
def test_the_record_of_open_steps_stays_small_across_restarts(lives):
    def task():
        with acp.step("act", name="long"):
            for _ in range(12):
                look_up({"x" * 60_000: 1})  # A key is never shared.

    path, events = record(task)
    *messages, long_ends, run_ends = messages_of(events)
    for life in range(lives):
        share = messages[len(messages) * life // lives : len(messages) * (life + 1) // lives]
        store(*[[message] for message in share])
    assert Path("fleet", RUN_ID, "open_steps.jsonl").stat().st_size < 2**18 + 61_000
    *_, last = tracebus.load_run(f"fleet/{RUN_ID}").steps()
    assert (last.name, last.status) == ("long", "running")

    store([long_ends, run_ends])
    assert collected() == files_of(path)


def test_a_step_after_the_end_of_its_run_is_added():
    events = []
    with tracebus.subscribe(events.append, drain_timeout=60):
        with acp.session() as run:
            late = acp.bind(look_up)
        late("A")
    tracebus.flush()
    store(*[[message] for message in messages_of(events)])

    assert collected() == files_of(run.path)
    assert only_folder("fleet").meta["step_count"] == 1


def test_runs_with_one_id_get_a_folder_each():
    (one, events_one), (two, events_two) = (record(lambda n=n: work(n), n) for n in ("one", "two"))
    mixed = list(itertools.chain(*zip(*map(messages_of, (events_one, events_two)), strict=True)))
    store(mixed[:9])
    store(mixed[9:], export_of(two, events_two))

    assert collected() == files_of(one)
    second = Folder(f"fleet/{RUN_ID}.2")
    assert second.steps == Folder(two).steps
    assert second.meta == Folder(two).meta | {"run_id": f"{RUN_ID}.2"}
    assert '"two"' in cli("show", f"{RUN_ID}.2", "--dir", "fleet", "--json").stdout
    assert _stored.start_of(tracebus.load_run(second.path)).run_id == RUN_ID


def test_a_run_keeps_its_folder_when_earlier_ones_with_its_id_are_deleted():
    *earlier, (path, events) = (record(trace_dir=name) for name in "abc")
    messages = messages_of(events)
    store(*[messages_of(each) for _, each in earlier], messages[:5])
    for name in (RUN_ID, f"{RUN_ID}.2"):
        shutil.rmtree(f"fleet/{name}")
    for message in messages[5:]:
        store([message])

    assert only_folder("fleet").steps == Folder(path).steps


def test_a_run_whose_start_was_lost_is_marked_until_an_export_completes_it():
    path, events = record()
    store(messages_of(events[6:]))
    assert only_folder("fleet").meta["truncated"]
    store(export_of(path, events))

    assert collected() == files_of(path)
    assert len(folders("fleet")) == 1


@pytest.mark.parametrize("most_bytes", [700, 1500])
def test_a_step_that_is_lost_after_it_left_the_worker_marks_its_run(most_bytes, caplog):
    path, events = record(lambda: [look_up(f"sku-{number}") for number in range(12)])
    (run,) = SeenRuns().group(events)
    messages = list(wire.pack(wire.envelope_of(run, events, Sharer()), most_bytes))
    assert store(*[[each] for each in messages], directory="whole").truncated_runs == 0

    left = [message for message in messages if b"sku-5" not in message]
    assert store(left[:2]).truncated_runs == 0
    assert store(left[2:], left).truncated_runs == 1
    assert only_folder("fleet").meta["truncated"]
    assert caplog.messages[-1].startswith(
        f"Part of {Path('fleet', RUN_ID).absolute()} never arrived"
    )
    assert caplog.text.count(f"`tracebus export {RUN_ID} --to nats` on {run.origin.host}") == 1

    assert store(export_of(path, events)).truncated_runs == 0
    assert collected() == files_of(path)


def test_a_workers_own_folder_is_left_alone(caplog):
    path, events = record()
    (path / "steps.jsonl").write_bytes(b"")  # Its writer has yet to get there.
    before = files_of(path)
    store(messages_of(events), directory="traces")

    assert files_of(only_folder().path) == before
    assert "worker's own folder" in caplog.text


def test_a_workers_own_folder_is_recognised_before_its_meta_is_written(monkeypatch):
    path, events = record()
    (path / "meta.json").rename("meta.json")
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", lambda _: os.rename("meta.json", path / "meta.json"))
        store(messages_of(events), directory="traces")

    assert sorted(os.listdir("traces")) == [".collector", RUN_ID]


def test_a_link_in_the_place_of_a_run_is_not_followed():
    _, events = record()
    for name in ("fleet", "elsewhere"):
        os.mkdir(name)
    os.symlink("../elsewhere", f"fleet/{RUN_ID}")
    store(messages_of(events))

    assert os.listdir("elsewhere") == []
    assert len(Folder(f"fleet/{RUN_ID}.2").steps) == 4


def test_a_folder_that_is_deleted_during_its_run_starts_again_as_truncated():
    _, events = record()
    messages = messages_of(events)

    def batches():
        yield messages[:5]
        shutil.rmtree(f"fleet/{RUN_ID}")
        yield messages[5:]

    with contextlib.closing(PartitionStore(Path("fleet"), PARTITION, tool_logs=True)) as partition:
        for batch in batches():
            partition.store([StreamMessage(0, data, 0) for data in batch])

    assert only_folder("fleet").meta["truncated"]
    assert only_folder("fleet").column("name") == ["look_up", "reserve", "quote"]


def envelope(run_id=RUN_ID, version=1, start_time=None, **event):
    step = {"type": "StepFinished", "step_id": 1, "parent_id": None, "phase": "tool", "name": "n"}
    event = {"run_id": run_id, "seq": 1, "time": 1.0, "source": "acp", **step, **event}
    run = {"run_id": run_id, "host": "h", "pid": 1, "start_time": start_time}
    return json.dumps({"version": version, "run": run, "events": [event]}).encode()


def nested(depth):
    return envelope(input="HERE").replace(b'"HERE"', b"[" * depth + b"]" * depth)


BAD_MESSAGES = {
    "no tracebus message": [
        b"",
        b"[]",
        b'{"version": 1}',
        envelope(type="Unknown"),
        envelope(step_id="../1"),
        envelope(input="HERE").replace(b"HERE", b"\xff"),
        envelope(input="HERE").replace(b"HERE", rb"\ud800"),
    ],
    "upgrade the collector": [envelope(version=3)],
    "not a plain name": [
        *map(envelope, ["../escaped", "/escaped", "", ".collector", "a\0b", "RUN_1", "x" * 300]),
        envelope(f"{RUN_ID}.2"),
        envelope(type="MemoryUpdated", snapshot_id="../../../escaped"),
        envelope(type="MemoryUpdated", snapshot_id="../meta"),
    ],
    "another partition": [envelope("run_00000001")],
    "several runs": [
        envelope().replace(RUN_ID.encode(), b"other").replace(b"other", RUN_ID.encode(), 1)
    ],
    "line break": [envelope(input=[1, 2]).replace(b"[1, 2]", b"[1,\n2]")],
    "out of range": [envelope(time=1e300), envelope(duration_ms=1e308)],
    "not a time in UTC": [envelope(start_time="2026-01-01T00:00:00")],
    "levels deep": [nested(700), nested(100_000)],
    "claims to be part": [b"part 1 %s %s 3 2\nx" % (b"0" * 16, b"0" * 64)],
    "over 1024 MiB": [b"part 1 %s %s 0 9999999\n" % (b"0" * 16, b"0" * 64) + b"x" * 1000],
    "checksum is wrong": [b"part 1 %s %s 0 1\nx" % (b"0" * 16, b"0" * 64)],
}


@pytest.mark.parametrize("why", BAD_MESSAGES)
def test_a_bad_message_is_set_aside_and_its_neighbours_are_stored(why):
    path, events = record()
    good, bad = messages_of(events), BAD_MESSAGES[why]
    counts = store(good[:4] + bad + good[4:], bad)

    assert counts.set_aside == len(bad)
    assert collected() == files_of(path)
    assert sorted(os.listdir()) == ["fleet", "traces"]
    assert sorted(os.listdir("fleet")) == [".collector", RUN_ID]
    aside = list(Path("fleet/.collector/set-aside").glob("*.msg"))
    assert sorted(each.read_bytes() for each in aside) == sorted(bad)
    assert all(why in each.with_suffix(".txt").read_text() for each in aside)


def test_a_tools_name_stays_inside_its_folder():
    assert store([envelope(name="../../../escaped")]).steps == 1
    assert os.listdir(f"fleet/{RUN_ID}/tools") == ["_._.._.._escaped_001.log"]


def test_the_strangest_values_that_are_recorded_are_collected():
    value = []
    for _ in range(1000):
        value = [value, {}]
    others = [10**30, 10**5000, float("nan"), "\ud800\n\r\0", b"\xff", {1: 2, "1": 3}, object()]

    def task():
        for each in (value, *others):
            look_up(each)
        with acp.step(7, name="\udfff/") as step:
            step.set_status(None)

    path, events = record(task)
    store(messages_of(events))

    assert collected() == files_of(path)


def test_a_damaged_folder_does_not_stop_the_stream():
    _, events = record()
    messages = messages_of(events)
    store(messages[:4])
    Path("fleet", RUN_ID, "meta.json").write_text("{")

    assert store(messages[4:]).set_aside == len(messages[4:])


def test_parts_whose_rest_never_comes_are_set_aside_after_a_day():
    _, events = record(lambda: look_up("x" * 2000))
    start, first_part, *_ = messages_of(events, most_bytes=1000)
    assert store([start, first_part], [start]).set_aside == 0
    assert store([start], now=time.time() + 25 * 3600).set_aside == 1


@given(st.lists(st.integers(0, 3000), max_size=8), st.integers(300, 2000))
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_no_message_is_over_the_limit(sizes, most_bytes):
    events = [tracebus.Notice(RUN_ID, 1, 1.0, "acp", 1, "x" * size) for size in sizes]
    origin = origin_of(tracebus.RunStarted(RUN_ID, 1, 1.0, "acp"))
    messages = list(wire.pack(wire.Envelope(1, origin, events), most_bytes))

    assert all(len(message) <= most_bytes for message in messages)
    received, pieces = [], b""
    for message in messages:
        part = wire.read_part(message)
        pieces += part.data if part else message
        if not part or part.index == part.count - 1:
            received += wire.read_envelope(pieces, PARTITION).events
            pieces = b""
    assert received == events


def inputs_of(path):
    return [step.input for step in tracebus.load_run(path).steps()]


def test_an_older_workers_whole_values_are_shared_by_the_collector():
    path, events = record(lambda: chat(20, 50_000))
    origin = origin_of(events[0])

    store([m for event in events for m in wire.pack(wire.Envelope(1, origin, [event]), 2**18)])

    assert inputs_of(Path("fleet", RUN_ID)) == inputs_of(path)
    assert sum(map(len, collected().values())) < 300_000


def test_a_lost_piece_truncates_the_run_until_it_is_sent_again():
    path, events = record(lambda: chat(20, 50_000))
    messages = messages_of(events)
    lost = [message for message in messages if b'"pieces"' in message][-6]

    store([message for message in messages if message is not lost])
    folder = Path("fleet", RUN_ID)
    assert Folder(folder).meta["truncated"]
    assert inputs_of(folder) == inputs_of(path)[:17]

    store(messages, export_of(path, []))
    assert not Folder(folder).meta["truncated"]
    assert inputs_of(folder) == inputs_of(path)


def test_an_altered_piece_is_set_aside():
    _, events = record(lambda: chat(3, 100_000))
    message = next(message for message in messages_of(events) if b'"pieces"' in message)

    assert store([message.replace(b"tool_3", b"tool_4")]).set_aside == 1
