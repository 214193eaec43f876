import json
import re
import signal
from pathlib import Path

from recorded import cli, eventually
from viewer_runs import Puppet, book_trip, hostile_run
from viewer_terminal import on_a_terminal, running

import acp
from tracebus.cli import _watching
from tracebus.cli._watching import FolderWatcher


def words(line):
    """Without the time of day, and with any duration as TIME."""
    assert re.match(r"\d\d:\d\d:\d\d  ", line)
    return re.sub(r"[\d.]+ m?s\b", "TIME", line[10:].rstrip("\n"))


def test_runs_are_followed_live_past_a_damaged_one_until_ctrl_c():
    book_trip()  # It has ended, so it is no news.
    Path("traces/run_broken").mkdir()
    Path("traces/run_broken/meta.json").write_text("{")
    with running("tail") as tail:
        assert "run_broken/meta.json cannot be read" in tail.stderr.readline()
        assert tail.stderr.readline().startswith("Following ")
        with Puppet() as agent:

            def line():
                return words(tail.stdout.readline()).removeprefix(f"{agent.id}  ")

            assert line() == "started  puppet"
            agent.open("crawl")
            assert line() == "#1 tool crawl  running"
            agent.open("fetch")
            assert line() == "#2 tool fetch  in #1  running"
            agent.close()
            assert line() == "#2 tool fetch  in #1  success  TIME"
        assert line() == "#1 tool crawl  unfinished"
        assert line() == "ended  killed  1 step"

        tail.send_signal(signal.SIGINT)
        assert tail.communicate() == ("", "")
        assert tail.returncode == 0


def test_one_run_is_followed_to_its_end():
    with Puppet() as agent, running("tail", f"traces/{agent.id}", "--json") as tail:
        assert json.loads(tail.stdout.readline())["event"] == "run_started"
        agent.open("search")
        assert json.loads(tail.stdout.readline())["status"] == "running"
        agent.close()
        agent.finish()

        step, end = map(json.loads, tail.stdout)
        assert tail.wait() == 0
    assert (step["event"], step["run_id"], step["name"]) == ("step", agent.id, "search")
    assert (end["event"], end["status"], end["step_count"]) == ("run_ended", "success", 1)


def test_only_the_last_steps_of_a_run_are_repeated():
    run = book_trip()

    lines = cli("tail", run.path, "-n", 3).stdout.splitlines()

    declined = "PermissionError: the card was declined"
    assert [words(line).removeprefix(f"{run.id}  ") for line in lines] == [
        "started  trips-1",
        "#7 reason ask  in #1  success  TIME  gpt-4o-mini  1,000 tokens in, 100 out",
        f"#8 tool pay  in #1  failure  TIME  {declined}",
        f"#1 act plan  failure  TIME  {declined}",
        f"ended  failure  8 steps  TIME  2,000 tokens in, 200 out  {declined}",
    ]


def test_a_run_that_arrives_finished_is_shown_whole():
    watcher = FolderWatcher(Path("traces").resolve(), backlog=0)
    assert list(watcher.poll()) == []
    meta = book_trip().path / "meta.json"
    meta.rename("late.json")
    assert list(watcher.poll()) == []
    Path("late.json").rename(meta)

    kinds = [news.kind for news in watcher.poll()]

    assert kinds == ["run_started", *["step"] * 8, "run_ended"]
    assert list(watcher.poll()) == []


def test_a_step_that_outlives_its_run_is_still_shown(monkeypatch):
    monkeypatch.setattr(_watching, "_LINGER_SECONDS", 600)
    watcher = FolderWatcher(Path("traces").resolve(), backlog=0)
    list(watcher.poll())
    with acp.session():
        late = acp.bind(acp.tool(lambda: None, name="late"))
    assert [news.kind for news in watcher.poll()] == ["run_started", "run_ended"]

    late()

    assert eventually(lambda: [news.step.name for news in watcher.poll()]) == ["late"]


def test_recorded_text_cannot_drive_the_terminal_and_colour_is_optional():
    run = hostile_run()

    coloured = on_a_terminal("tail", run.path)
    plain = on_a_terminal("tail", run.path, NO_COLOR="1")

    assert coloured != plain == re.sub(r"\x1b\[\d+m", "", coloured)
    assert plain.replace("\r\n", "\n") == cli("tail", run.path).stdout
    assert [line.isprintable() for line in plain.splitlines()] == [True] * 4
    assert r"\x1b[2J" in plain


def test_a_closed_pipe_ends_it_quietly():
    with running("tail") as tail:
        tail.stderr.readline()
        tail.stdout.close()
        book_trip()

        assert tail.stderr.read() == ""


def test_a_wrong_folder_gets_a_remedy():
    done = cli("tail", "tarces", exit_code=2)

    assert done.stderr.endswith("does not exist. Name the folder that holds the runs.\n")
