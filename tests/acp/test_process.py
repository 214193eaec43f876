"""What exit, a crash, a kill and a fork leave on disk."""

import os
import signal

import pytest
from bundles import call, write_bundle
from recorded import folders, only_folder, run_program

import acp
import tracebus

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def test_importing_loads_little_and_starts_no_thread():
    run_program("""
        import sys, threading
        before = set(sys.modules)
        import acp
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        others = loaded - set(sys.stdlib_module_names) - {"typing_extensions", "sniffio"}
        assert others == {"acp", "tracebus", "anyio", "msgspec"}, others
        assert "asyncio" not in loaded and threading.active_count() == 1
    """)


def test_exit_without_stop_writes_everything_and_drains_the_sinks():
    done = run_program("""
        import asyncio, acp, tracebus

        class Forwarder:
            count = 0
            async def write(self, batch):
                await asyncio.sleep(0.05)
                await asyncio.get_running_loop().getaddrinfo("localhost", 80)
                self.count += len(batch)
            async def aclose(self):
                print("forwarded", self.count)

        tracebus.subscribe(Forwarder())
        acp.init()
        for number in range(1500):
            acp.tool(abs)(number)
    """)
    folder = only_folder()
    meta = folder.meta
    assert (meta["status"], meta["step_count"], meta["truncated"]) == ("success", 1500, False)
    assert meta["end_time"] and folder.column("output") == list(range(1500))
    assert len(list((folder.path / "tools").iterdir())) == 1500
    assert (done.stdout, done.stderr) == ("forwarded 3002\n", "")


def test_an_uncaught_exception_fails_the_run_and_prints_as_usual():
    source = "import acp\n{}\nacp.tool(abs)(1)\n1 / 0"
    usual = run_program(source.format("pass"), exit_code=1)
    recorded = run_program(source.format("acp.init()"), exit_code=1)
    assert recorded.stderr == usual.stderr
    meta = only_folder().meta
    assert (meta["status"], meta["step_count"]) == ("failure", 1)
    assert meta["error"]["type"] == "ZeroDivisionError"


def test_steps_after_the_main_thread_and_in_exit_handlers_are_kept():
    done = run_program("""
        import atexit, threading
        atexit.register(lambda: acp.tool("registered before the import")(int)())
        import acp
        atexit.register(lambda: acp.tool("registered after")(int)())

        def outlast():
            threading.main_thread().join()
            acp.tool("thread")(int)()

        acp.init()
        threading.Thread(target=outlast).start()
    """)
    folder = only_folder()
    assert folder.column("name") == ["thread", "registered after", "registered before the import"]
    assert (folder.meta["step_count"], done.stderr) == (3, "")


def test_a_hung_sink_delays_exit_only_by_its_timeout():
    done = run_program("""
        import asyncio, time, acp, tracebus

        async def hung(event):
            await asyncio.sleep(3600)

        tracebus.subscribe(hung, drain_timeout=0.1)
        acp.init(sinks=[lambda event: time.sleep(3600)], drain_timeout=0.1)
        acp.tool(int)()
    """)
    assert only_folder().meta["step_count"] == 1
    assert done.stderr.count("dropped 4 events") == 2


@posix
def test_a_kill_after_flush_loses_nothing_and_shows_the_stuck_step():
    run_program(
        """
        import os, time, acp
        acp.init()
        acp.update_memory(["fact"])

        @acp.tool
        def hang(url):
            acp.tool("done")(int)()
            time.sleep(0.15)
            acp.tool("also done")(int)()
            acp.flush()
            os.kill(os.getpid(), 9)

        hang("here")
        """,
        exit_code=-signal.SIGKILL,
    )
    folder = only_folder()
    assert folder.meta["status"] == "active" and folder.memory("snap_001") == ["fact"]
    run = tracebus.load_run(folder.path)
    (stuck,) = run.tree()
    assert (run.status, run.step_count) == ("killed", 2)
    assert (stuck.name, stuck.status, stuck.input) == ("hang", "unfinished", {"url": "here"})
    assert [child.name for child in stuck.children] == ["done", "also done"]


@posix
@pytest.mark.parametrize("durability", ["step", "fsync"])
@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_with_durability_every_step_that_returned_survives_a_kill(durability, loop):
    run_program(
        f"""
        import os, anyio, acp

        @acp.tool
        async def fetch():
            return 1

        async def main():
            async with acp.session(durability="{durability}") as run:
                def lines():
                    return (run.path / "steps.jsonl").read_text().count("\\n")

                for round in range(20):
                    acp.tool(int)()
                    assert lines() == 4 * round + 1
                    await fetch()
                    assert lines() == 4 * round + 2
                    async with acp.step("act"):
                        pass
                    assert lines() == 4 * round + 3
                    list(acp.tool(lambda: (n for n in "a"))())
                acp.update_memory("last")
                os.kill(os.getpid(), 9)

        anyio.run(main, backend="{loop}")
        """,
        exit_code=-signal.SIGKILL,
    )
    assert len(only_folder().steps) == 80 and only_folder().memory("snap_001") == "last"


@posix
@pytest.mark.parametrize("opening", ["acp.init() is None and acp.step('act')", "acp.session()"])
def test_forked_workers_record_runs_of_their_own(opening):
    done = run_program(f"""
        import multiprocessing, warnings, acp, tracebus
        from concurrent.futures import ProcessPoolExecutor
        warnings.simplefilter("ignore", DeprecationWarning)

        @acp.tool
        def square(number):
            return number * number

        def sink(event):
            with open("seen.txt", "a") as file:
                file.write(f"{{event.run_id}} {{event.seq}}\\n")

        tracebus.subscribe(sink)
        with {opening}:
            for number in range(100):
                square(-1)
            with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("fork")) as pool:
                assert sum(pool.map(square, range(10))) == 285
            square(-1)
    """)
    parent, *children = folders()
    assert [s["input"] for s in parent.steps if s["phase"] == "tool"] == [{"number": -1}] * 101
    assert sorted(s["input"]["number"] for child in children for s in child.steps) == [*range(10)]
    for child in children:
        assert child.meta["metadata"] == {"forked_from": parent.path.name}
        assert (child.meta["status"], child.meta["step_count"]) == ("success", len(child.steps))
    with open("seen.txt") as file:
        seen = file.read().splitlines()
    assert len(seen) == len(set(seen)) == sum(2 + 2 * len(f.steps) for f in folders())
    assert done.stderr == ""


@posix
def test_a_child_that_leaves_its_parents_blocks_does_not_close_them():
    run_program("""
        import os, sys, warnings, acp
        warnings.simplefilter("ignore", DeprecationWarning)
        with acp.session() as run, acp.step("act"):
            if os.fork() == 0:
                acp.tool("child")(int)()
                sys.exit()
            assert os.wait()[1] == 0
            assert '"active"' in (run.path / "meta.json").read_text()
    """)
    assert [folder.column("name") for folder in folders()] == [["act"], ["child"]]


@posix
def test_forking_while_threads_record_never_deadlocks():
    run_program("""
        import os, threading, warnings, acp
        warnings.simplefilter("ignore", DeprecationWarning)
        acp.init(tool_logs=False, sinks=[lambda event: None])
        tool = acp.tool(int)
        threads = [threading.Thread(target=lambda: [tool() for _ in range(3000)]) for _ in "ab"]
        for thread in threads:
            thread.start()
        for _ in range(10):
            if os.fork() == 0:
                tool()
                os._exit(0)
            assert os.wait()[1] == 0
    """)
    assert sorted(len(folder.steps) for folder in folders()) == [1] * 10 + [6000]


@posix
def test_a_disk_that_fills_warns_once_and_leaves_whole_lines():
    done = run_program("""
        import resource, acp
        calls = []
        tool = acp.tool(retry_policy=2)(lambda text: calls.append(1))
        acp.init(durability="step")
        tool("fits")
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, -1))
        for _ in range(3):
            tool("x" * 6000)
            acp.update_memory("x" * 6000)
        tool("fits again")
        acp.stop()
        assert len(calls) == 5
    """)
    folder = only_folder()
    assert folder.column("input") == [{"text": "fits"}, {"text": "fits again"}]
    assert (folder.meta["truncated"], folder.meta["step_count"]) == (True, 2)
    assert done.stderr.count("\n") == 1 and "File too large" in done.stderr


def test_text_survives_a_locale_that_is_not_utf8():
    run_program(
        """
        import acp
        acp.init(agent_version="\\xe9")
        acp.tool("\\u691c\\u7d22")(str)("\\U0001f600")
        """,
        env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    )
    folder = only_folder()
    assert folder.column("name", "output") == [("検索", "😀")]
    assert folder.meta["agent_version"] == "é"
    assert [log.read_bytes().decode() for log in (folder.path / "tools").iterdir()] == ["😀"]


def test_nothing_is_left_unclosed_in_development_mode():
    done = run_program(
        "import acp\nacp.init(sinks=[id])\nacp.tool(int)()", env={"PYTHONDEVMODE": "1"}
    )
    assert done.stderr == ""


SPAWNING = """
    import multiprocessing, sys, acp
    from concurrent.futures import ProcessPoolExecutor

    @acp.tool
    def work():
        print("ran", flush=True)

    def agent():
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
            return [pool.submit(work).exception() for _ in range(2)]

    if __name__ == "__main__":
"""


def test_a_spawned_worker_says_once_that_it_is_not_recorded():
    done = run_program(SPAWNING + "        with acp.session(): agent()\n        agent()")
    assert done.stdout == "ran\n" * 4
    assert done.stderr.count("\n") == 1 and "tracebus.init in the pool's initializer" in done.stderr


def test_a_new_process_runs_no_flow_for_real_during_a_replay():
    write_bundle({"step": call("pay")})
    flow = """
        import agent_runtime
        runtime = agent_runtime.Runtime()
        runtime.tool("pay")(lambda: print("paid"))
        runtime.run("test.agent")
    """
    with acp.session() as run:
        pass
    with pytest.raises(acp.ReplayDivergence, match="'pay@v1' was called"), acp.replay(run):
        done = run_program(flow, exit_code=1)
    assert done.stdout == ""


def test_a_spawned_worker_runs_no_call_for_real_during_a_replay():
    replay = "        with acp.session() as run: pass\n        with acp.replay(run): agent()"
    done = run_program(SPAWNING + replay, exit_code=1)
    assert (
        done.stdout == "" and "ReplayDivergence: 'work' was called in a new process" in done.stderr
    )


@posix
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_whose_target_raises_has_failed(method):
    run_program(f"""
        import multiprocessing, sys, tracebus

        def work(ending):
            tracebus.init(agent_version=ending)
            eval(ending)

        if __name__ == "__main__":
            for ending in ("None", "sys.exit(0)", "1 / 0", "sys.exit(3)"):
                worker = multiprocessing.get_context({method!r}).Process(target=work, args=[ending])
                worker.start()
                worker.join()
    """)
    assert {each.meta["agent_version"]: each.meta["status"] for each in folders()} == {
        "None": "success",
        "sys.exit(0)": "success",
        "1 / 0": "failure",
        "sys.exit(3)": "failure",
    }
