"""A host that forks, runs out of descriptors, or uses a process id again."""

import json
import os
import sys
import textwrap
from datetime import UTC, datetime

import pytest
from recorded import folders, only_folder, run_program

import tracebus

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and resource limits")

# Between 3.12 and 3.14, some releases count the threads only after they have been started again.
counts_at_once = pytest.mark.skipif(
    sys.version_info < (3, 14, 1), reason="this Python counts threads late, or not at all"
)


@pytest.mark.parametrize(
    "sinks",
    [
        "[]",
        "[print]",
        pytest.param("[awaited]", marks=counts_at_once),
        pytest.param("[] if tracebus.subscribe(Forwarder()) else []", marks=counts_at_once),
    ],
)
def test_a_fork_after_a_session_draws_no_warning_and_recording_goes_on(sinks):
    done = run_program(f"""
        import asyncio, os, warnings, tracebus
        warnings.simplefilter("always")

        async def awaited(event):
            print(await asyncio.to_thread(str, event))

        class Forwarder:
            background = True

            async def write(self, batch):
                for event in batch:
                    await awaited(event)

        sinks = {sinks}
        for number in range(10):
            with tracebus.session(sinks=sinks, drain_timeout=60):
                tracebus.tool(abs)(number)
            assert tracebus.flush(60)
            if os.fork() == 0:
                os._exit(0)
            os.wait()
    """)
    assert done.stderr == ""
    assert done.stdout.count("\n") == (0 if sinks == "[]" else 40)
    assert [folder.column("output") for folder in folders()] == [[n] for n in range(10)]


def test_a_step_that_forks_and_then_hangs_still_shows():
    run_program("""
        import os, time, tracebus
        with tracebus.session() as run, tracebus.step("act"):
            if os.fork() == 0:
                os._exit(0)
            while not tracebus.load_run(run.path).tree():
                time.sleep(0.01)
    """)


SHORTAGE = """
    import contextlib, os, resource, threading, time, tracebus
    echo = tracebus.tool("echo")(lambda value: value)
    held = []

    def use_up_descriptors():
        tracebus.flush()
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with contextlib.suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))

    def free_descriptors():
        while held:
            os.close(held.pop())

    with tracebus.session() as run:
        echo(1)
        use_up_descriptors()
"""


def in_shortage(rest):
    return run_program(textwrap.dedent(SHORTAGE + rest))


@pytest.mark.parametrize(
    "afterwards",
    [
        "assert tracebus.flush(); os._exit(0)",
        "while tracebus.load_run(run.path).status == 'active': time.sleep(0.01)",
        "pass",
    ],
    ids=["flush", "by itself", "exit"],
)
def test_what_a_shortage_of_descriptors_held_up_is_written_later(afterwards):
    done = in_shortage(f"""
        tracebus.update_memory("kept")
        echo(2)
        assert not tracebus.flush()
        echo(3)
    free_descriptors()
    {afterwards}
    """)
    folder = only_folder()
    assert [folder.meta[key] for key in ("status", "step_count", "truncated")] == [
        "success",
        3,
        False,
    ]
    assert (folder.column("output"), folder.memory("snap_001")) == ([1, 2, 3], "kept")
    assert [log.read_text() for log in sorted(folder.path.glob("tools/*"))] == ["1", "2", "3"]
    assert done.stderr.count("\n") == 1 and "too many files are open" in done.stderr


def test_a_session_waits_out_a_moment_without_descriptors():
    done = in_shortage("""
        tracebus.sinks._files._PATIENCE_SECONDS = 60  # A busy machine must not use it up.
        echo(2)
        threading.Timer(0.1, free_descriptors).start()
    assert tracebus.load_run(run.path).status == "success"
    """)
    assert (only_folder().column("output"), done.stderr) == ([1, 2], "")


def test_a_long_shortage_holds_only_so_much_and_marks_the_run():
    in_shortage("""
        tracebus.store._backlog._MOST_BYTES = 10_000
        for _ in range(3):
            echo("x" * 10_000)
            tracebus.flush()
    free_descriptors()
    """)
    folder = only_folder()
    assert (folder.meta["status"], folder.meta["truncated"]) == ("success", True)
    assert folder.meta["step_count"] == len(folder.steps) < 4


def status_with(folder, **changes):
    meta = {key: value for key, value in (folder.meta | changes).items() if value is not None}
    (folder.path / "meta.json").write_text(json.dumps(meta))
    run = tracebus.load_run(folder.path)
    return run.status, [step.status for step in run.steps()]


def test_a_killed_run_stays_killed_when_its_process_id_is_used_again():
    source = """
        import os, time, tracebus
        with tracebus.session() as run, tracebus.step("act"):
            while not tracebus.load_run(run.path).tree():
                time.sleep(0.01)
            os.kill(os.getpid(), 9)
    """
    run_program(source, exit_code=-9)
    assert status_with(only_folder(), pid=os.getpid()) == ("killed", ["unfinished"])


def test_a_live_run_is_active_whatever_the_clock_said_at_its_start():
    tracebus.init()
    assert status_with(only_folder(), start_time="2001-01-01T00:00:00Z") == ("active", [])


def test_in_an_older_folder_a_process_younger_than_the_run_is_not_its_writer():
    tracebus.init()
    folder, now = only_folder(), datetime.now(UTC).isoformat()
    assert status_with(folder, process_start=None, start_time=now) == ("active", [])
    assert status_with(folder, start_time="2001-01-01T00:00:00Z") == ("killed", [])
