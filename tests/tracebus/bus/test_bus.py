"""Delivery to sinks and listeners."""

import asyncio
import functools
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import msgspec
import pytest
from recorded import eventually, only_folder

import acp
import tracebus
from tracebus import Statistics
from tracebus.bus import Channel
from tracebus.bus._lock import may_wait
from tracebus.recorder import joined_run


def notice(number=0, size=0):
    data = msgspec.Raw(b'"%s"' % (b"x" * size))
    return tracebus.Notice("run_test", 0, 0.0, "flow", number, "tick", data)


def publish(count, size=0):
    channel = Channel()
    for number in range(count):
        channel.publish(notice(number, size))


class Batches:
    def __init__(self):
        self.events, self.threads, self.closings, self.busy = [], set(), 0, False

    async def write(self, batch):
        assert not self.busy, "calls overlap"
        self.busy = True
        self.threads.add(threading.current_thread())
        await anyio.sleep(0.001)
        self.events += batch
        self.busy = False

    async def aclose(self):
        self.closings += 1


def test_a_run_is_published_in_order_with_its_values():
    events = []
    with tracebus.subscribe(events.append), acp.session(agent_version="v1") as run:
        acp.update_memory(["fact"])
        acp.tool("add")(lambda a, b: a + b)(1, b=2)
    started, memory, opened, step, finished = events
    assert [(e.run_id, e.seq, e.source) for e in events] == [
        (run.id, n, "acp") for n in range(1, 6)
    ]
    assert (started.agent_version, memory.memory, finished.status) == ("v1", ["fact"], "success")
    assert (type(opened), opened.input) == (tracebus.StepStarted, {"a": 1, "b": 2})
    assert (step.name, step.output, step.snapshot_id) == ("add", 3, "snap_001")
    step.input["a"] = "changed by one sink"
    assert step.input == {"a": 1, "b": 2}


@pytest.mark.anyio
async def test_each_kind_of_sink_runs_where_it_should():
    threads = {}
    own, background, unbound = Batches(), Batches(), Batches()
    background.background = True

    def plain(event):
        threads["plain"] = threading.current_thread()

    async def record(name, event):
        threads[name] = threading.current_thread()

    with tracebus.subscribe(unbound):
        async with (
            tracebus.subscribe(plain),
            tracebus.subscribe(functools.partial(record, "async")),
            tracebus.subscribe(lambda event: record("lambda", event)),
            tracebus.subscribe(own),
            tracebus.subscribe(background),
        ):
            publish(3)
    here = threading.current_thread()
    assert own.threads == {threads["async"]} == {here}
    assert background.threads == unbound.threads == {threads["lambda"]} != {here}
    assert threads["plain"] not in (here, threads["lambda"])
    assert [(len(s.events), s.closings) for s in (own, background, unbound)] == [(3, 1)] * 3
    eventually(lambda: not threads["plain"].is_alive())


@pytest.mark.anyio
async def test_a_subscription_kept_inside_a_loop_delivers_until_closed():
    sink = Batches()
    subscription = tracebus.subscribe(sink)
    publish(2)
    with anyio.fail_after(20):
        while len(sink.events) < 2:
            await anyio.sleep(0.001)
    await subscription.aclose()
    subscription.close()
    publish(1)
    assert (subscription.statistics(), sink.closings) == (Statistics(2, 0, 0, 0), 1)


def test_filters_choose_by_event_type():
    steps, ends = [], []
    with (
        tracebus.subscribe(steps.append, types=tracebus.StepFinished) as subscription,
        tracebus.subscribe(ends.append, types=[tracebus.RunStarted, tracebus.RunFinished]),
        acp.session(),
    ):
        for number in range(200):
            acp.tool(abs)(number)
    assert [event.output for event in steps] == list(range(200))
    assert [event.seq for event in ends] == [1, 402]
    assert subscription.statistics() == Statistics(delivered=200, dropped=0, failed=0, queued=0)


def generator_sink(event):
    yield


@pytest.mark.parametrize(
    ("sink", "options", "message"),
    [
        (None, {}, "NoneType is not callable"),
        (generator_sink, {}, "Remove its yield"),
        (Batches, {}, "Pass an instance"),
        (print, {"types": "StepFinished"}, "event classes"),
        (print, {"types": []}, "event classes"),
        (print, {"max_queue_bytes": 0}, "max_queue_bytes"),
        (print, {"drain_timeout": None}, "drain_timeout"),
    ],
)
def test_a_mistaken_subscription_is_refused(sink, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tracebus.subscribe(sink, **options)


def test_events_from_many_threads_arrive_in_seq_order():
    events, channel = [], Channel()
    with tracebus.subscribe(events.append, drain_timeout=60), ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: [channel.publish(notice()) for _ in range(1000)], range(8)))
    assert [event.seq for event in events] == list(range(1, 8001))


@pytest.mark.anyio
async def test_a_sink_shared_by_sessions_is_never_overlapped_and_closed_by_the_last():
    sink = Batches()

    async def request():
        async with acp.session(sinks=[sink], drain_timeout=60):
            await anyio.sleep(0)
            acp.tool(int)()

    def thread_request():
        with acp.session(sinks=[sink], drain_timeout=60):
            acp.tool(int)()

    async with acp.session(sinks=[sink]):
        async with anyio.create_task_group() as tasks:
            for _ in range(5):
                tasks.start_soon(request)
                tasks.start_soon(anyio.to_thread.run_sync, thread_request)
        assert sink.closings == 0
    assert (len(sink.events), sink.closings) == (42, 1)


@pytest.mark.anyio
@pytest.mark.parametrize("error", [ValueError, SystemExit, asyncio.CancelledError])
async def test_a_failing_sink_is_counted_and_harms_nobody(error, caplog):
    def plain(event):
        raise error

    async def awaited(event):
        raise error

    class Batch:
        write = staticmethod(awaited)

    seen = []
    sinks = [plain, awaited, Batch(), lambda event: awaited(event), seen.append]
    async with acp.session(sinks=sinks) as run:
        assert acp.tool(abs)(-1) == 1
    assert [s.statistics() for s in run.subscriptions] == [
        *[Statistics(delivered=0, dropped=0, failed=4, queued=0)] * 4,
        Statistics(delivered=4, dropped=0, failed=0, queued=0),
    ]
    assert only_folder().meta["step_count"] == 1
    assert [record.exc_info[0] for record in caplog.records] == [error] * 4


@pytest.mark.parametrize("expected", [True, False])
def test_only_an_unexpected_failure_is_logged_with_its_traceback(expected, caplog):
    def sink(event):
        raise type("Down", (Exception,), {"expected": expected})("The service is down.")

    with acp.session(sinks=[sink]):
        pass
    assert "The service is down." in caplog.text
    assert ("Traceback" in caplog.text) is not expected


def test_a_sink_that_fails_to_close_is_logged(caplog):
    class Stuck(Batches):
        async def aclose(self):
            raise OSError("cannot close")

    tracebus.subscribe(Stuck()).close()
    assert "could not close the sink" in caplog.text


def test_a_full_queue_drops_counts_and_warns_once(caplog):
    entered, release, seen, quick = threading.Event(), threading.Event(), [], []

    def slow(event):
        entered.set()
        release.wait(20)
        seen.append(event.step_id)

    with (
        tracebus.subscribe(slow, max_queue_bytes=10_000) as subscription,
        tracebus.subscribe(quick.append),
    ):
        publish(1, size=50_000)  # An empty queue admits any event.
        entered.wait(20)
        publish(100, size=598)
        assert subscription.statistics() == Statistics(delivered=0, dropped=90, failed=0, queued=11)
        release.set()
    assert (seen, len(quick)) == ([0, *range(10)], 101)
    assert subscription.statistics() == Statistics(delivered=11, dropped=90, failed=0, queued=0)
    (warning,) = caplog.messages
    assert "slow" in warning and "queue is full" in warning


@pytest.mark.anyio
async def test_a_hung_sink_holds_up_neither_steps_nor_files_and_is_given_up(caplog):
    release = threading.Event()

    class Hung(Batches):
        async def write(self, batch):
            await anyio.sleep_forever()

    hung = Hung()
    async with acp.session(sinks=[hung, lambda e: release.wait(20)], drain_timeout=0.05) as run:
        acp.tool(int)()
        assert await tracebus.aflush(timeout=0.01) is False
        assert len(only_folder().steps) == 1
    release.set()
    assert [s.statistics() for s in run.subscriptions] == [Statistics(0, 4, 0, 0)] * 2
    assert hung.closings == 1 and caplog.text.count("dropped 4 events") == 2


@pytest.mark.anyio
async def test_plain_flush_never_waits_for_a_sink_on_its_own_loop():
    sink, plain = Batches(), []
    async with tracebus.subscribe(sink), tracebus.subscribe(plain.append):
        publish(3)
        assert tracebus.flush(timeout=None) is False
        assert (len(plain), len(sink.events)) == (3, 0)
        assert await tracebus.aflush(timeout=None) is True
        assert len(sink.events) == 3


def test_leaving_a_session_does_not_wait_for_process_wide_sinks():
    release, seen = threading.Event(), []
    with tracebus.subscribe(lambda event: seen.append(release.wait(20))):
        with acp.session():
            pass
        assert seen == []
        release.set()
        assert tracebus.flush(timeout=None) and seen == [True, True]


@pytest.mark.anyio
async def test_code_inside_a_sink_is_not_recorded_and_may_flush():
    tool = acp.tool(int)

    def plain(event):
        with acp.session():
            tool()
        acp.flush()

    async def awaited(event):
        tool()
        await anyio.to_thread.run_sync(tool)
        await tracebus.aflush()

    acp.init(strict=True)
    async with tracebus.subscribe(plain) as first, tracebus.subscribe(awaited) as second:
        tool()
    acp.stop()
    assert first.statistics() == second.statistics() == Statistics(2, 0, 0, 0)
    assert len(only_folder().steps) == 1


def test_a_finalizer_can_publish_from_inside_publish():
    @acp.tool
    def stream():
        yield 1

    class Collecting(tracebus.Notice, frozen=True):
        def _queued_bytes(self):
            assert not may_wait()
            gc.collect()
            return 1

    events = []
    gc.disable()
    try:
        with acp.session(sinks=[events.append], durability="step"):
            cycle = [stream()]
            cycle.append(cycle)
            next(cycle[0])
            del cycle
            Channel().publish(Collecting("run_test", 0, 0.0, "flow", 1, "collect"))
    finally:
        gc.enable()
    assert [event.seq for event in events] == [1, 2, 3, 4]
    assert only_folder().column("output") == [{"items": [1]}]


def test_with_nobody_listening_nothing_is_encoded():
    class Watched:
        dumps = 0

        def model_dump(self):
            self.dumps += 1

    value = Watched()
    acp.tool(id)(value)
    with joined_run("flow"):
        acp.tool(id)(value)
        assert value.dumps == 0
        with tracebus.subscribe(id):
            acp.tool(id)(value)
    assert value.dumps == 1


@pytest.mark.anyio
async def test_the_users_exception_leaves_each_block_as_itself():
    error = KeyError()
    with pytest.raises(KeyError) as raised:
        async with tracebus.subscribe(Batches()), tracebus.listen(), acp.session(sinks=[Batches()]):
            raise error
    assert raised.value is error


@pytest.mark.anyio
async def test_a_listener_pulls_events_from_any_thread():
    async with tracebus.listen() as events, anyio.create_task_group() as tasks:
        tasks.start_soon(anyio.to_thread.run_sync, publish, 500)
        numbers = [(await anext(events)).step_id for _ in range(500)]
        publish(2)
        assert await tracebus.aflush(timeout=None)
    publish(1)
    assert numbers == list(range(500))
    assert [event.step_id async for event in events] == [0, 1]
    assert events.statistics() == Statistics(502, 0, 0, 0)


@pytest.mark.anyio
async def test_a_listener_filters_is_bounded_and_wakes_its_reader_on_exit():
    seen = []

    async def read():
        async for event in events:
            seen.append(event.step_id)

    listener = tracebus.listen(types=tracebus.Notice, max_queue_bytes=3000)
    async with anyio.create_task_group() as tasks, listener as events:
        with acp.session():
            publish(5, size=598)
        tasks.start_soon(read)
        await anyio.wait_all_tasks_blocked()
    assert (seen, events.statistics().dropped) == ([0, 1, 2], 2)


def test_a_listener_says_how_to_use_it():
    with pytest.raises(RuntimeError, match="async with"):
        aiter(tracebus.listen())
