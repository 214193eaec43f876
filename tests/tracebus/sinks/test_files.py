"""The file writer: large values, slow steps, back-pressure and faults."""

import os
import shutil
import threading
from pathlib import Path

import anyio
import msgspec
import pytest
from recorded import Folder, eventually, only_folder

import acp
import tracebus
from tracebus.sinks import _files
from tracebus.store import _writer as _folder
from tracebus.store._following import RunFollower

MIB = 2**20
echo = acp.tool("echo")(lambda value: value)


def line_and_step(call):
    with acp.session() as run:
        call()
    assert (run.path / "steps.jsonl").stat().st_size < MIB
    (step,) = tracebus.load_run(run.path).steps()
    return Folder(run.path).steps[0], step


def test_a_huge_value_moves_to_a_side_file_and_its_neighbours_stay():
    value = {"url": "u", "page": {"body": "é" * 25 * MIB, "status": 200}, "note": "n" * 65_536}
    line, step = line_and_step(lambda: echo(value))
    for held in (line["input"]["value"], line["output"]):
        assert held["url"] == "u" and held["page"]["status"] == 200
        assert held["note"].keys() == held["page"]["body"].keys() == {"$shared"}
    assert step.input["value"] == step.output == value
    assert (only_folder().path / "shared.jsonl").stat().st_size < 51 * MIB


def test_huge_metadata_moves_to_a_side_file_with_a_preview():
    def annotate():
        with acp.step("act") as step:
            step.add_metadata("url", "u")
            step.add_metadata("body", "é" * MIB)

    line, step = line_and_step(annotate)
    assert line["metadata"]["url"] == "u" and line["metadata"]["body"]["preview"].startswith('"éé')
    assert step.metadata == {"url": "u", "body": "é" * MIB}


@pytest.mark.parametrize(
    "value",
    [
        list(range(300_000)),
        {"rows": ["r" * 2000] * 2000, "count": 2000},
        {f"part {n}": str(n) * 60_000 for n in range(30)},
        {"k" * 2 * MIB: "v" * 2 * MIB},
        [[["x" * 30_000] * 20] * 10] * 3,
        {"$blob": "meta.json", "big": "x" * 2 * MIB},
    ],
    ids=["numbers", "rows", "parts", "key", "nested", "look-alike"],
)
def test_any_large_shape_fits_a_line_and_reads_back_whole(value):
    _, step = line_and_step(lambda: echo(value))
    assert step.input["value"] == step.output == value


def test_a_huge_error_or_name_reads_back_whole():
    def fail():
        with pytest.raises(ValueError), acp.step("act", name="n" * 2 * MIB):
            raise ValueError("m" * 2 * MIB)

    _, step = line_and_step(fail)
    assert (step.name, step.error.message) == ("n" * 2 * MIB, "m" * 2 * MIB)


def test_a_name_is_kept_and_its_log_stays_inside_tools(finish):
    names = ["github:issues/list", "..", "../../up", "/abs", "a\\b\0", "-rf", "n" * 5000]
    for name in names:
        acp.tool(name)(int)()
    folder = finish()
    assert folder.column("name") == names
    assert {path.name for path in (folder.path / "tools").iterdir()} == {
        "github_issues_list_001.log",
        "_._002.log",
        "_._.._up_003.log",
        "_abs_004.log",
        "a_b__005.log",
        "_rf_006.log",
        "n" * 64 + "_007.log",
    }


def test_tool_logs_can_be_skipped():
    with acp.session(tool_logs=False):
        echo(1)
    assert len(only_folder().steps) == 1 and not list((only_folder().path / "tools").iterdir())


def test_a_stuck_step_shows_while_it_lasts_and_leaves_no_trace():
    with acp.session() as run, acp.step("act", {"goal": 1}):
        (stuck,) = eventually(lambda: tracebus.load_run(run.path).tree())
        assert (stuck.status, stuck.input, stuck.duration_ms) == ("running", {"goal": 1}, None)
    assert [step.status for step in tracebus.load_run(run.path).steps()] == ["success"]
    assert sorted(os.listdir(run.path)) == ["meta.json", "snapshots", "steps.jsonl", "tools"]


def test_a_stuck_step_shows_while_another_run_keeps_the_writer_busy():
    with acp.session() as stuck, acp.step("act"), acp.session():

        def shows():
            echo(1)
            return tracebus.load_run(stuck.path).tree()

        assert [step.status for step in eventually(shows)] == ["running"]


def test_the_writer_outlives_a_fault_of_its_own(monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(_folder.FolderWriter, "write_tool_logs", lambda *args: 1 / 0)
        with acp.session():
            echo(1)
    with acp.session() as run:
        echo(2)
    assert (run.path / "tools/echo_001.log").read_text() == "2"
    assert "ZeroDivisionError" in caplog.text


def test_the_record_of_open_steps_stays_small_under_one_long_step(tmp_path):
    """A follower sees each step open and end, however often the record is rewritten."""

    def event(kind, step_id):
        value = msgspec.Raw(b'"%s"' % (b"x" * 20_000))
        return kind("run_1", 0, 1.0, "acp", step_id, None, "act", "a", None, value)

    writer = _folder.FolderWriter(tmp_path)
    writer.write([tracebus.RunStarted("run_1", 1, 1.0, "acp")])
    writer.write([event(tracebus.StepStarted, 1), event(tracebus.StepStarted, 2)])
    follower = RunFollower(tracebus.load_run(tmp_path))
    for step_id in range(3, 60):
        writer.write(
            [event(tracebus.StepStarted, step_id), event(tracebus.StepFinished, step_id - 1)]
        )
        list(follower.poll())
        assert list(follower.open_steps) == [1, step_id]
        assert (tmp_path / "open_steps.jsonl").stat().st_size < MIB / 3

    steps = tracebus.load_run(tmp_path).steps()
    assert [step.step_id for step in steps] == [*range(2, 59), 1, 59]
    assert writer.error is None


@pytest.mark.anyio
async def test_files_are_written_while_the_agent_and_a_sink_block_their_loops():
    release = threading.Event()

    class Blocking:
        background = True

        async def write(self, batch):
            release.wait(20)

    async with acp.session(sinks=[Blocking()]) as run:
        echo(1)
        eventually((run.path / "steps.jsonl").read_text)
        release.set()


def test_a_full_queue_makes_the_producer_wait_and_loses_nothing(monkeypatch):
    release, write, done = threading.Event(), _folder.FolderWriter.write, []
    acp.init(tool_logs=False)
    queue = _files._deliveries()[0].queue
    monkeypatch.setattr(queue, "_max_bytes", 20_000)
    monkeypatch.setattr(
        _folder.FolderWriter, "write", lambda *args: release.wait(20) and write(*args)
    )
    producer = threading.Thread(target=lambda: done.extend(echo(n) for n in range(500)))
    producer.start()
    eventually(lambda: queue._vacancy)
    assert len(done) < 100
    release.set()
    producer.join()
    acp.stop()
    assert only_folder().column("output") == list(range(500))


def test_fsync_reaches_the_device_before_the_step_returns(monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), synced.append(os.fstat(fd))))
    with acp.session(durability="step"):
        echo(1)
    assert not synced
    with acp.session(durability="fsync") as run:
        echo(1)
        steps = (run.path / "steps.jsonl").stat()
        assert (steps.st_ino, steps.st_size) in [(s.st_ino, s.st_size) for s in synced]
        assert run.path.stat().st_ino in [s.st_ino for s in synced]


@pytest.mark.anyio
async def test_an_async_step_waits_for_its_line_without_blocking_the_loop(monkeypatch):
    release, write = threading.Event(), _folder.FolderWriter.write

    async def bystander():
        release.set()

    async with acp.session(durability="step"), anyio.create_task_group() as tasks:
        monkeypatch.setattr(
            _folder.FolderWriter, "write", lambda *args: release.wait(20) and write(*args)
        )
        async with acp.step("act"):
            tasks.start_soon(bystander)
        assert release.is_set() and len(only_folder().steps) == 1


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_folder_that_cannot_be_written_warns_once_and_sinks_go_on(from_the_start, caplog):
    calls, events = [], []
    tool = acp.tool(retry_policy=2)(calls.append)
    if from_the_start:
        Path("traces").write_text("a file")
    acp.init(sinks=[events.append], durability="step")
    if not from_the_start:
        shutil.rmtree("traces")
    for number in range(3):
        tool(number)
        acp.update_memory(number)
    acp.stop()
    assert (calls, len(events)) == ([0, 1, 2], 11)
    (warning,) = caplog.messages
    assert "cannot write to" in warning and "trace_dir=" in warning


def test_strict_mode_raises_when_the_folder_cannot_be_written():
    Path("file").write_text("")
    with pytest.raises(RuntimeError, match="cannot be written"):
        acp.init(strict=True, trace_dir="file")
    with pytest.raises(RuntimeError, match="cannot be written"), acp.session(strict=True) as run:
        shutil.rmtree(run.path)
        assert echo(1) == 1
        acp.flush()
        with pytest.raises(RuntimeError, match="cannot be written"):
            echo(2)


def test_a_taken_run_id_is_never_reused(monkeypatch):
    ids = iter(["run_00000001", "run_00000001", "run_00000002"])
    monkeypatch.setattr("tracebus.store._writer.new_run_id", lambda: next(ids))
    with acp.session() as first, acp.session() as second:
        pass
    assert (first.id, second.id) == ("run_00000001", "run_00000002")


def test_a_tool_log_may_be_written_before_the_start_of_its_run(tmp_path):
    writer = _folder.FolderWriter(tmp_path)
    writer.write_tool_logs([tracebus.StepFinished("run_1", 3, 0.0, "acp", 1, None, "tool", "a")])
    assert writer.error is None and (tmp_path / "tools/a_001.log").read_text() == "null"
