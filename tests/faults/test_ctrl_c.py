"""Ctrl-C at every place of a session and of a flow, in a program that catches it and goes on."""

import os
import random
import shutil
import signal

import anyio
import pytest
from bundles import call, each, write_bundle
from ctrl_c import CtrlC
from recorded import eventually, folders
from soak import SOAKING, nothing_added_since, resources

import acp
import tracebus
from agent_runtime import Runtime
from tracebus.recorder import _process, _scope

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")

INPUTS = {"items": ["a", "b"]}
echo = acp.tool("echo")(lambda item: {"item": item})
runtime = Runtime()


@runtime.tool("work")
async def work(item):
    return echo(item)


def without_a_loop(ctrl_c, events):
    with ctrl_c, acp.session(sinks=[events.append]), acp.step("act"):
        echo("a")
        acp.update_memory(["a"])
        acp.flush()


def with_a_blocking_flow(ctrl_c, events):
    with acp.session(sinks=[events.append]), ctrl_c:
        runtime.run("test.agent", INPUTS, on_event=lambda event: None)


def on(backend):
    def program(ctrl_c, events):
        async def sink(event):
            events.append(event)

        async def main():
            with ctrl_c:
                async with acp.session(sinks=[sink], durability="step"), acp.step("act"):
                    await runtime.arun("test.agent", INPUTS, on_event=lambda event: None)

        anyio.run(main, backend=backend)

    return program


PROGRAMS = {
    "no loop": without_a_loop,
    "blocking flow": with_a_blocking_flow,
    "asyncio": on("asyncio"),
    "trio": on("trio"),
}


@pytest.fixture(autouse=True)
def usual_handler():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    write_bundle({"all": each("one", concurrency=2), "one": call("work", item="$.item")})
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.timeout(900 if SOAKING else 120)
# Like any program, this one may be interrupted between making a coroutine and awaiting it.
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_comes_out_as_itself_and_no_step_is_lost(name):
    program = PROGRAMS[name]
    program(CtrlC(), [])
    program(survey := CtrlC(), [])
    places = sorted(survey.places)
    if name in ("asyncio", "trio") and not SOAKING:
        places = random.Random(0).sample(places, 150)

    pressed, before = 0, resources()
    for place in places:
        shutil.rmtree("traces")
        ctrl_c, events, caught = CtrlC(place), [], None
        try:
            program(ctrl_c, events)
        except KeyboardInterrupt as error:
            caught = error  # Its traceback stays alive, as that of an uncaught one does.
        assert ctrl_c.pressed == bool(caught), place
        pressed += ctrl_c.pressed

        with acp.session() as later:
            echo("later")
        _process._finish_everything()  # As at exit.
        _scope.current.set(None)
        assert tracebus.flush(60), place
        assert [event.seq for event in events] == list(range(1, len(events) + 1)), place
        started = {event.step_id for event in events if type(event) is tracebus.StepStarted}
        for folder in folders():
            ids = sorted(folder.column("step_id"))
            assert folder.meta["status"] != "active" and len(set(ids)) == len(ids), place
            assert ids == [1] if folder.path.name == later.id else started <= set(ids), place
    assert pressed > len(places) / 2
    eventually(lambda: nothing_added_since(before))


def test_trio_interrupts_a_tool_and_a_callback_that_never_await():
    import trio

    protected = []
    own = Runtime()

    @own.tool("work")
    async def busy(item):
        protected.append(trio.lowlevel.currently_ki_protected())
        return {}

    def on_event(event):
        protected.append(trio.lowlevel.currently_ki_protected())

    trio.run(own.arun, "test.agent", INPUTS, on_event)
    assert len(protected) > 2 and not any(protected)
