"""SIGKILL at random moments, while threads record as fast as they can."""

import json
import sys
from pathlib import Path

import pytest
from recorded import run_program
from soak import SOAKING, rounds

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

# Each thread keeps, in memory shared with the killer, when each of its calls returned.
KILLER = """
    import json, mmap, os, random, shutil, threading, time
    import acp, tracebus

    THREADS, MOST = 2, 100_000
    clock = getattr(time, os.environ["CLOCK"])
    chance = random.Random(0)

    @acp.tool
    def work(thread, number):
        return "x" * (number % 300)

    def record(thread, ends):
        for number in range(MOST):
            if number % 500 == 0:
                acp.update_memory([number])
            work(thread, number)
            ends[thread * MOST + number] = clock()

    results = []
    for _ in range(int(os.environ["KILLS"])):
        ends = memoryview(mmap.mmap(-1, 8 * THREADS * MOST)).cast("d")
        child = os.fork()
        if child == 0:
            if clock is time.process_time:
                os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
            with acp.session(durability=os.environ["DURABILITY"]):
                for thread in range(1, THREADS):
                    threading.Thread(target=acp.bind(record), args=(thread, ends)).start()
                record(0, ends)
            os._exit(1)
        while not ends[0]:
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.4))
        os.kill(child, 9)
        os.waitpid(child, 0)

        (folder,) = os.listdir("traces")
        run = tracebus.load_run(f"traces/{folder}")
        steps = [step for step in run.steps() if step.status == "success"]
        stored = {step.input["thread"] * MOST + step.input["number"] for step in steps}
        missing = [end for place, end in enumerate(ends) if end and place not in stored]
        results.append({
            "status": run.status,
            "damaged": len(steps) - len(stored) + len(run.unreadable_lines),
            "memories": all(run.memory(id) for id in {step.snapshot_id for step in steps}),
            "missing": len(missing),
            "oldest_missing": max(ends) - min(missing, default=max(ends)),
        })
        shutil.rmtree("traces")
    print(json.dumps(results))
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize("durability", ["batch", "step"])
def test_every_folder_opens_with_what_its_durability_promises(durability):
    # Beside other tests, the wall clock would count the time that the victim gets no core.
    env = {
        "CLOCK": "monotonic" if SOAKING else "process_time",
        "KILLS": str(rounds(10, soak=200)),
        "DURABILITY": durability,
    }
    results = json.loads(run_program(KILLER, env=env, timeout=850).stdout)
    assert {(r["status"], r["damaged"], r["memories"]) for r in results} == {("killed", 0, True)}
    assert max(result["oldest_missing"] for result in results) <= 0.1
    assert durability == "batch" or not any(result["missing"] for result in results)


# The victim writes a byte for each turn that has returned.
CHAT_KILLER = """
    import json, os, random, shutil, sys, time
    sys.path.insert(0, os.environ["SUPPORT"])
    import long_chats, tracebus

    requests = []
    with tracebus.session(trace_dir="whole"):
        long_chats.chat(150, 50_000, each_turn=lambda request: requests.append(json.dumps(request)))
    chance = random.Random(0)
    for _ in range(int(os.environ["KILLS"])):
        reading, writing = os.pipe()
        child = os.fork()
        if child == 0:
            with tracebus.session(durability=os.environ["DURABILITY"]):
                long_chats.chat(150, 50_000, each_turn=lambda _: os.write(writing, b"."))
                time.sleep(60)
        os.close(writing)
        begun = 0
        for _ in range(chance.randint(5, 140)):
            begun += len(os.read(reading, 1))
        time.sleep(chance.uniform(0, 0.003))
        os.kill(child, 9)
        os.waitpid(child, 0)
        os.close(reading)

        (folder,) = os.listdir("traces")
        run = tracebus.load_run(f"traces/{folder}")
        steps = list(run.steps())
        assert [json.dumps(step.input) for step in steps] == requests[: len(steps)]
        for step in steps[1:]:
            assert run.memory(step.snapshot_id)["history"] == step.input["messages"][:-1]
        assert os.environ["DURABILITY"] == "batch" or len(steps) >= begun - 1
        shutil.rmtree("traces")
"""


@pytest.mark.parametrize("durability", ["batch", "step", "fsync"])
def test_a_killed_chat_has_every_stored_turn_whole(durability):
    support = Path(__file__).parents[1] / "support"
    env = {"KILLS": str(rounds(4, soak=50)), "DURABILITY": durability, "SUPPORT": str(support)}
    run_program(CHAT_KILLER, env=env)
