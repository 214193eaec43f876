"""`load_run` on our folders, on damaged ones, and on those of the upstream ACP SDK."""

import json
import os
import random
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

import acp
import tracebus
from tracebus import RunFolderError, Usage
from tracebus.store import walk

UPSTREAM = Path(__file__).resolve().parents[4] / "shared" / "upstream-traces"
REPLY = {"model": "m", "choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}


@pytest.fixture
def path():
    with acp.session() as run:
        acp.update_memory(["fact"])
        with acp.step("act", name="plan"):
            acp.llm_wrapper("ask")(lambda: REPLY)()
            with acp.step("observe"):
                acp.tool("add")(lambda a: a + 1)(1)
        acp.llm_wrapper("again")(lambda: REPLY)()
    return run.path


def outline(run):
    return [(depth, step.name) for step, depth in walk(run.tree())]


OUTLINE = [(0, "plan"), (1, "ask"), (1, "observe"), (2, "add"), (0, "again")]


def test_a_finished_run(path):
    run = tracebus.load_run(str(path))
    assert (run.id, run.status, run.step_count) == (path.name, "success", 5)
    assert run.usage_by_model == {"m": Usage(6, 4)} and run.usage.total_tokens == 10
    assert outline(run) == OUTLINE
    add = next(step for step in run.steps() if step.name == "add")
    assert (add.input, add.output, run.memory(add.snapshot_id)) == ({"a": 1}, 2, ["fact"])
    assert run.start_time <= add.start_time <= run.end_time
    assert 0 < add.duration_ms < run.duration_ms


def test_a_live_run_is_read_afresh_each_time():
    with acp.session() as session:
        run = tracebus.load_run(session.path)
        assert (run.status, run.tree(), run.end_time) == ("active", [], None)
        acp.llm_wrapper(lambda: REPLY)()
        acp.flush()
        assert (len(run.tree()), run.step_count, run.usage) == (1, 1, Usage(3, 2))


def test_steps_are_streamed(path):
    run = tracebus.load_run(path)
    with (path / "steps.jsonl").open("a") as file:
        file.write("damaged\n")
    steps = run.steps()
    assert next(steps).name == "ask" and run.unreadable_lines == []
    assert len(list(steps)) == 4 and run.unreadable_lines == [6]


def test_files_as_an_editor_saves_them_read_the_same(path):
    for file in (path / "meta.json", path / "steps.jsonl", path / "snapshots/snap_001.json"):
        text = file.read_text().replace("\n", "\r\n\r\n").rstrip()
        file.write_text(text, encoding="utf-8-sig", newline="")
    run = tracebus.load_run(path)
    assert (outline(run), run.unreadable_lines, run.memory("snap_001")) == (OUTLINE, [], ["fact"])


def test_a_torn_last_line_is_expected_and_other_damage_is_reported(path):
    first, *rest = (path / "steps.jsonl").read_bytes().splitlines(keepends=True)
    damage = [b"[1]\n", b'{"step_id": "x"}\n', b"\xff\xfe\n", b"[" * 100_000 + b"\n"]
    (path / "steps.jsonl").write_bytes(b"".join([first, *damage, *rest, first[:40]]))
    run = tracebus.load_run(path)
    assert (outline(run), run.unreadable_lines) == (OUTLINE, [2, 3, 4, 5])


def test_any_subset_of_the_lines_in_any_order_gives_a_tree_of_them_all(path):
    lines, chance = (path / "steps.jsonl").read_text().splitlines(), random.Random(0)
    for _ in range(30):
        kept = chance.sample(lines, chance.randint(0, 5))
        (path / "steps.jsonl").write_text("\n".join(kept))
        steps = [step for step, _ in walk(tracebus.load_run(path).tree())]
        assert sorted(s.step_id for s in steps) == sorted(json.loads(k)["step_id"] for k in kept)
        assert all(child.parent_id == s.step_id for s in steps for child in s.children)


def test_parents_that_form_a_cycle_lose_no_step(path):
    line = {"phase": "act", "status": "success", "timestamp": None}
    ids = [(1, 2), (2, 1), (3, 3)]
    text = "\n".join(json.dumps(line | {"step_id": a, "parent_id": b}) for a, b in ids)
    (path / "steps.jsonl").write_text(text)
    assert [depth for depth, _ in outline(tracebus.load_run(path))] == [0, 1, 0]


@pytest.mark.parametrize(
    ("meta", "message"),
    [
        ('{"run_id": "r", "format_version": 3}', "format_version 3.*Upgrade tracebus"),
        ('{"name": "a package"}', "not a run folder: its meta.json has no run_id"),
        ('{"run_id": "r", "error": 3}', "meta.json is damaged"),
        ("[]", "does not hold a JSON object"),
        ("", "meta.json cannot be read"),
    ],
)
def test_a_bad_meta_file_names_the_cause(path, meta, message):
    (path / "meta.json").write_text(meta)
    with pytest.raises(RunFolderError, match=message):
        tracebus.load_run(path)


def test_a_path_that_is_no_run_names_the_remedy(path):
    for wrong, message in [
        ("missing", "does not exist"),
        (path / "steps.jsonl", "is a file. Pass the run's folder"),
        (path.parent, f"holds runs.*{path.name}"),
        (path / "tools", "has no meta.json"),
    ]:
        with pytest.raises(RunFolderError, match=message):
            tracebus.load_run(wrong)


def test_nothing_is_read_from_outside_the_folder(path):
    Path("outside.json").write_text('{"memory": "private"}')
    (path / "snapshots/snap_002.json").symlink_to(Path("outside.json").absolute())
    line = {"step_id": 1, "phase": "act", "status": "success", "timestamp": None}
    line |= {"output": {"$blob": "../../outside.json"}, "blobs": [["output"]]}
    (path / "steps.jsonl").write_text(json.dumps(line))
    run = tracebus.load_run(path)
    for read in (
        lambda: run.memory("../../outside.json"),
        lambda: run.memory("snap_002"),
        lambda: next(run.steps()).output,
    ):
        with pytest.raises(RunFolderError, match="leads out of the run folder"):
            read()


def test_a_missing_side_file_is_an_error_and_no_stand_in():
    with acp.session() as session:
        acp.tool(lambda: {"x" * 2**21: 1})()  # A long text would be shared instead.
    next((session.path / "blobs").iterdir()).unlink()
    (step,) = tracebus.load_run(session.path).steps()
    assert step.input == {}
    with pytest.raises(RunFolderError, match="large value at output"):
        _ = step.output


def test_the_quirks_of_upstream_folders(tmp_path):
    (tmp_path / "meta.json").write_text('{"run_id": "run_x", "created_at": 10, "step_count": 0}')
    (tmp_path / "steps.jsonl").write_text(
        '{"step_id": 7, "timestamp": 12.5, "phase": "tool", "status": "ok", "input": {"toolName":'
        ' "t", "args": "\\ud83d"}, "output": {"result": NaN, "duration": 0.5},'
        ' "state_ref": "a/b"}\n'
        "not json\n"
        '{"step_id": 7, "timestamp": 13, "phase": "act", "status": "error",'
        ' "output": {"error": "e"}}'
    )
    run = tracebus.load_run(tmp_path)
    tool, act = run.tree()
    assert (run.start_time.timestamp(), run.step_count, run.unreadable_lines) == (10, 2, [2])
    assert (tool.name, tool.status, tool.output["result"]) == ("t", "success", "NaN")
    assert (tool.start_time.timestamp(), tool.duration_ms) == (12, 500)
    assert run.memory(tool.snapshot_id) is None
    assert (act.status, str(act.error), act.duration_ms) == ("failure", "e", None)


@pytest.mark.skipif(not UPSTREAM.exists(), reason="the upstream samples are not distributed")
def test_the_upstream_samples():
    branch, recorded, sample = map(tracebus.load_run, sorted(UPSTREAM.glob("run_*")))
    assert [step.status for step in branch.steps()] == ["success", "retry"]
    names = ["reason", "search_web", "observe", "read_file", "reason"]
    assert (recorded.status, [step.name for step in recorded.tree()]) == ("success", names)
    first, *_, last = sample.steps()
    assert sample.memory(first.snapshot_id) == [{"role": "user", "content": "Find the weather"}]
    assert (last.name, last.status, last.error.message) == ("fail_tool", "failure", "Tool failed")


def test_a_snapshot_id_that_no_file_can_have_is_missing(path):
    assert tracebus.load_run(path).memory("9" * 5000) is None


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_run_is_killed_even_if_nobody_has_waited_for_its_process(path):
    meta = tracebus.load_run(path).meta | {"status": "active"}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        (path / "meta.json").write_text(json.dumps(meta | {"pid": process.pid}))
        assert tracebus.load_run(path).status == "active"
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert tracebus.load_run(path).status == "killed"


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        ("2026-01-31T12:00:00", datetime(2026, 1, 31, 12, tzinfo=UTC)),
        ("0001-01-01T00:00:00+14:00", None),
        ("9999-12-31T23:59:59-14:00", None),
    ],
)
def test_a_time_has_a_zone_and_fits_every_other(path, stored, read):
    line = {"step_id": 1, "phase": "act", "status": "success", "timestamp": stored}
    (path / "steps.jsonl").write_text(json.dumps(line))
    meta = tracebus.load_run(path).meta | {"start_time": stored}
    (path / "meta.json").write_text(json.dumps(meta))
    run = tracebus.load_run(path)
    assert run.start_time == next(run.steps()).start_time == read


def test_a_side_file_may_have_a_byte_order_mark():
    with acp.session() as session:
        acp.tool(lambda: {"é" * 2**20: 1})()
    (blob,) = (session.path / "blobs").iterdir()
    blob.write_text(blob.read_text(encoding="utf-8"), encoding="utf-8-sig")
    assert next(tracebus.load_run(session.path).steps()).output == {"é" * 2**20: 1}
