"""Many runs at once, under a tight limit on open files."""

import os

import pytest
from recorded import folders, run_program
from soak import rounds

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs resource limits")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_thousand_sessions_beside_sixteen_threads(backend):
    calls = rounds(3, soak=50)
    source = f"""
        import collections, resource, threading, anyio, acp, tracebus
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        note = acp.tool("note")(lambda owner, number: None)
        seen, entered = collections.Counter(), []

        def work(thread):
            for number in range({calls} * 20):
                note(f"thread {{thread}}", number)

        async def count(event):
            seen[event.run_id] += 1

        async def request(name, all_open):
            async with acp.session(name, sinks=[count], drain_timeout=600):
                entered.append(name)
                if len(entered) == 1000:
                    for thread in threads:
                        thread.start()
                    all_open.set()
                await all_open.wait()
                for number in range({calls}):
                    note(name, number)
                    await anyio.sleep(0)

        async def main():
            all_open = anyio.Event()
            async with anyio.create_task_group() as tasks:
                for number in range(1000):
                    tasks.start_soon(request, f"request {{number}}", all_open)

        acp.init("threads")
        threads = [threading.Thread(target=work, args=[number]) for number in range(16)]
        anyio.run(main, backend={backend!r})
        for thread in threads:
            thread.join()
        assert list(seen.values()) == [2 + 2 * {calls}] * 1000
    """
    assert run_program(source, timeout=850).stderr == ""
    runs = {folder.meta["agent_version"]: folder for folder in folders()}
    assert len(runs) == 1001
    for name, folder in runs.items():
        owners = [f"thread {n}" for n in range(16)] if name == "threads" else [name]
        numbers = range(calls * 20 if name == "threads" else calls)
        steps = folder.steps
        made = sorted((step["input"]["owner"], step["input"]["number"]) for step in steps)
        assert made == sorted((owner, number) for owner in owners for number in numbers)
        assert sorted(step["step_id"] for step in steps) == list(range(1, len(steps) + 1))
        assert folder.meta["step_count"] == len(os.listdir(folder.path / "tools")) == len(steps)
