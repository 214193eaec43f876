"""`bind` carries the run and the step to code whose body runs later, and elsewhere."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from recorded import Folder

import tracebus

ran = []


@tracebus.tool
def fetch(page):
    ran.append(page)
    return page


def pages():
    with tracebus.step("act", name="paging"):
        yield fetch(1)
        yield fetch(2)


async def async_pages():
    with tracebus.step("act", name="paging"):
        yield fetch(1)
        yield fetch(2)


def read(stream):
    """On a thread of its own. The reader's own calls between items belong to no run."""

    async def async_read():
        return [fetch(-item) async for item in stream]

    def on_thread():
        return anyio.run(async_read) if hasattr(stream, "asend") else [fetch(-n) for n in stream]

    with ThreadPoolExecutor() as pool:
        return pool.submit(on_thread).result()


@pytest.mark.parametrize("function", [pages, async_pages, lambda: pages(), lambda: async_pages()])
def test_a_generator_records_under_the_step_that_bound_it(function):
    with tracebus.session() as run, tracebus.step("act", name="outer"):
        bound = tracebus.bind(function)
        assert read(bound()) == [-1, -2]
    assert Folder(run.path).column("name", "parent_id") == [
        ("fetch", 2),
        ("fetch", 2),
        ("paging", 1),
        ("outer", None),
    ]
    for is_kind in (inspect.isgeneratorfunction, inspect.isasyncgenfunction):
        assert is_kind(bound) == is_kind(function)


def test_a_coroutine_that_a_plain_function_returns_is_bound_too():
    async def work():
        return fetch(1)

    with tracebus.session() as run, ThreadPoolExecutor() as pool:
        assert pool.submit(anyio.run, tracebus.bind(lambda: work())).result() == 1
    assert Folder(run.path).column("name") == ["fetch"]


def test_a_bound_generator_keeps_its_replay_among_several():
    with tracebus.session() as run:
        list(pages())
    ran.clear()
    with tracebus.replay(run):
        bound = tracebus.bind(pages)
        with tracebus.replay(run), ThreadPoolExecutor() as pool:
            assert pool.submit(list, bound()).result() == [1, 2]
    assert ran == []


def test_a_bound_generator_is_sent_thrown_and_closed_like_its_own():
    def talk():
        try:
            try:
                yield (yield "ready")
            except KeyError:
                yield "caught"
        finally:
            fetch("closed")

    with tracebus.session() as run:
        stream = tracebus.bind(talk)()
    assert [next(stream), stream.send("echo"), stream.throw(KeyError())] == [
        "ready",
        "echo",
        "caught",
    ]
    stream.close()
    tracebus.flush()
    assert Folder(run.path).column("output") == ["closed"]


@pytest.mark.anyio
async def test_a_bound_async_generator_is_sent_thrown_and_closed_like_its_own():
    async def talk():
        try:
            try:
                yield (yield "ready")
            except KeyError:
                yield "caught"
        finally:
            fetch("closed")

    with tracebus.session() as run:
        stream = tracebus.bind(talk)()
    items = [await anext(stream), await stream.asend("echo"), await stream.athrow(KeyError())]
    assert items == ["ready", "echo", "caught"]
    await stream.aclose()
    await tracebus.aflush()
    assert Folder(run.path).column("output") == ["closed"]
