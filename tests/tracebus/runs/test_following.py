import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st
from recorded import eventually
from viewer_runs import Puppet, book_trip

from tracebus.store import RunFolderError, RunFollower, RunRewritten, load_run, step_record


def news(follower):
    return [(step.name, step.status) for step in follower.poll()]


def test_a_file_that_grows_in_any_pieces_reads_as_it_does_whole():
    run = load_run(book_trip().path)
    lines = (run.path / "steps.jsonl").read_bytes().splitlines()
    lines[3:3] = [b"", b"not a step"]
    content = b"\xef\xbb\xbf" + b"\r\n".join(lines)
    expected = [step_record(step) for step in run.steps()]
    line_ends = [at for at, byte in enumerate(content) if byte in b"\r\n"]

    @settings(max_examples=40)
    @given(st.lists(st.integers(0, len(content)) | st.sampled_from(line_ends), max_size=8))
    def check(cuts):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "meta.json").write_bytes((run.path / "meta.json").read_bytes())
            follower, found = RunFollower(load_run(folder)), []
            for end in [*sorted(cuts), len(content)]:
                Path(folder, "steps.jsonl").write_bytes(content[:end])
                found += map(step_record, follower.poll())
            assert found == expected
            assert [step_record(follower.step(step["step_id"])) for step in found] == expected
            assert follower.run.unreadable_lines == [5]
            assert (follower.run.step_count, follower.run.usage) == (8, run.usage)

    check()


def test_each_change_of_a_live_step_is_reported_once():
    with Puppet() as agent:
        follower = RunFollower(load_run(f"traces/{agent.id}"))
        agent.open("one")
        assert eventually(lambda: news(follower)) == [("one", "running")]
        assert news(follower) == []
        assert follower.step(1).input == {"asked": "one"}

        # Unseen, the file of open steps is removed and comes back just as long.
        opened = follower.run.path / "open_steps.jsonl"
        agent.close()
        eventually(lambda: not opened.exists())
        agent.open("two")
        eventually(lambda: opened.exists() and opened.read_bytes())
        assert news(follower) == [("one", "success"), ("two", "running")]

    assert news(follower) == [("two", "unfinished")]
    assert (follower.run.status, follower.run.step_count) == ("killed", 1)
    assert news(follower) == []
    assert follower.step(3) is None


def test_a_rewritten_file_is_noticed():
    run = load_run(book_trip().path)
    follower = RunFollower(run)
    assert len(news(follower)) == 8
    steps = run.path / "steps.jsonl"
    steps.write_text("".join(reversed(steps.read_text().splitlines(keepends=True))))

    with pytest.raises(RunRewritten):
        news(follower)


def test_a_named_pipe_is_refused_rather_than_waited_for():
    run = load_run(book_trip().path)
    os.mkfifo(run.path / "open_steps.jsonl")

    with pytest.raises(RunFolderError, match="named pipe"):
        news(RunFollower(run))
